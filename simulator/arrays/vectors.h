// Explicit vectors of float32, for the kernels that have to keep their sums in registers.
#pragma once

#include <bit>

#include "simulator/arrays/numeric.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace sim {

template <int Lanes>
struct Vector {
  typedef float Type __attribute__((vector_size(4 * Lanes), aligned(4), may_alias));
};

using Eight = Vector<8>::Type;

enum class Bfloat16Bits : uint16_t {};
enum class Float16Bits : uint16_t {};

// Whether Load can read a type on this processor.
inline bool IsLoadable(aclDataType type) {
#if defined(__x86_64__)
  if (type == ACL_FLOAT16) return HasAvx2();
#endif
  return kFloats.Has(type);
}

// Calls `body` with `data` as a pointer that Load takes.
template <class Body>
void WithElements(const void* data, aclDataType type, Body body) {
  if (type == ACL_FLOAT) return body(static_cast<const float*>(data));
  if (type == ACL_BF16) return body(static_cast<const Bfloat16Bits*>(data));
  body(static_cast<const Float16Bits*>(data));
}

// Vectors go by reference, since how they are passed by value depends on the processor.
inline void Load(float& to, const float* from) { to = *from; }
inline void Load(Eight& to, const float* from) { to = *reinterpret_cast<const Eight*>(from); }

inline void Load(float& to, const Bfloat16Bits* from) {
  to = std::bit_cast<float>(static_cast<uint32_t>(*from) << 16);
}

inline void Load(Eight& to, const Bfloat16Bits* from) {
  typedef uint16_t Halves __attribute__((vector_size(16), aligned(2), may_alias));
  const Halves x = *reinterpret_cast<const Halves*>(from);
  to = reinterpret_cast<Eight>(
      __builtin_shufflevector(Halves{}, x, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
}

#if defined(__x86_64__)
[[gnu::target("avx2,f16c")]] inline void Load(float& to, const Float16Bits* from) {
  to = _cvtsh_ss(static_cast<uint16_t>(*from));
}

[[gnu::target("avx2,f16c")]] inline void Load(Eight& to, const Float16Bits* from) {
  to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
#else
inline void Load(float& to, const Float16Bits* from) { to = std::bit_cast<__fp16>(*from); }

inline void Load(Eight& to, const Float16Bits* from) {
  for (int i = 0; i < 8; ++i) to[i] = std::bit_cast<__fp16>(from[i]);
}
#endif

inline void Transpose(Eight (&v)[8]) {
  Eight t[8];
  for (int i = 0; i < 8; i += 2) {
    t[i] = __builtin_shufflevector(v[i], v[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    t[i + 1] = __builtin_shufflevector(v[i], v[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  Eight u[8];
  for (int i = 0; i < 4; ++i) {
    const Eight &x = t[i / 2 * 4 + i % 2], &y = t[i / 2 * 4 + i % 2 + 2];
    u[2 * i] = __builtin_shufflevector(x, y, 0, 1, 8, 9, 4, 5, 12, 13);
    u[2 * i + 1] = __builtin_shufflevector(x, y, 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i = 0; i < 4; ++i) {
    v[i] = __builtin_shufflevector(u[i], u[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    v[i + 4] = __builtin_shufflevector(u[i], u[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

}  // namespace sim

// From CANN's data types to C++ types, and from portable loops to this processor's vectors.
#pragma once

#include <complex>
#include <initializer_list>
#include <type_traits>

#include "simulator/abi/exports.h"

namespace sim {

// A set of data types. It can be a template argument.
struct Types {
  constexpr Types(std::initializer_list<aclDataType> types) {
    for (aclDataType type : types) bits |= uint64_t{1} << type;
  }
  constexpr bool Has(aclDataType type) const { return bits >> type & 1; }
  constexpr Types operator|(Types other) const { return other.bits |= bits, other; }
  constexpr Types operator-(Types other) const { return other.bits = bits & ~other.bits, other; }

  uint64_t bits = 0;
};

inline constexpr Types kBool{ACL_BOOL};
inline constexpr Types kDouble{ACL_DOUBLE};
inline constexpr Types kHalves{ACL_FLOAT16, ACL_BF16};
inline constexpr Types kFloats = kHalves | Types{ACL_FLOAT};
inline constexpr Types kReals = kFloats | kDouble;
inline constexpr Types kComplex{ACL_COMPLEX64, ACL_COMPLEX128};
inline constexpr Types kIndices{ACL_INT32, ACL_INT64};
// The integers that torch has always had, and so most operators.
inline constexpr Types kIntegers = kIndices | Types{ACL_INT8, ACL_INT16, ACL_UINT8};
inline constexpr Types kWideUnsigned{ACL_UINT16, ACL_UINT32, ACL_UINT64};
inline constexpr Types kNumbers = kIntegers | kReals;
inline constexpr Types kAllTypes = kBool | kNumbers | kWideUnsigned | kComplex;

// The type that arithmetic on `type` is done in: float32 for the two 16-bit floats.
constexpr aclDataType Widened(aclDataType type) { return kHalves.Has(type) ? ACL_FLOAT : type; }

// Calls `body(T{})`, where T is the C++ type of Widened(type), and uint8_t for bool.
// Only the members of `Allowed` are instantiated.
template <Types Allowed, class Body>
void WithType(aclDataType type, Body&& body) {
#define SIM_CASE(name, ...)                                \
  if constexpr (Allowed.Has(name)) {                       \
    if (Widened(type) == name) return body(__VA_ARGS__{}); \
  }
  SIM_CASE(ACL_FLOAT, float)
  SIM_CASE(ACL_DOUBLE, double)
  SIM_CASE(ACL_BOOL, uint8_t)
  SIM_CASE(ACL_INT8, int8_t)
  SIM_CASE(ACL_INT16, int16_t)
  SIM_CASE(ACL_INT32, int32_t)
  SIM_CASE(ACL_INT64, int64_t)
  SIM_CASE(ACL_UINT8, uint8_t)
  SIM_CASE(ACL_UINT16, uint16_t)
  SIM_CASE(ACL_UINT32, uint32_t)
  SIM_CASE(ACL_UINT64, uint64_t)
  SIM_CASE(ACL_COMPLEX64, std::complex<float>)
  SIM_CASE(ACL_COMPLEX128, std::complex<double>)
#undef SIM_CASE
  throw Failure(ACLNN_ERR_PARAM_INVALID, "unsupported data type");
}

struct Bits128 {
  uint64_t halves[2];
};

// Calls `body(T{})` with a T of the same size as `type`, for code that only moves elements.
template <class Body>
void WithBits(aclDataType type, Body&& body) {
  switch (SizeOf(type)) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(uint32_t{});
    case 8:
      return body(uint64_t{});
    default:
      return body(Bits128{});
  }
}

#if defined(__x86_64__)
inline bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

template <class Loop>
[[gnu::target("avx2,fma,f16c"), gnu::flatten]] void WithAvx2(Loop loop) {
  loop();
}

inline bool HasAvx512() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}

template <class Loop>
[[gnu::target("avx512bw,avx512vl,fma,f16c"), gnu::flatten]] void WithAvx512(Loop loop) {
  loop();
}
#endif

// Runs a copy of `loop` that was compiled for this processor. Capture by value: the compiler must
// assume that stores change whatever is captured by reference.
template <class Loop>
void Vectorised(Loop loop) {
#if defined(__x86_64__)
  if (HasAvx2()) return WithAvx2(loop);
#endif
  loop();
}

// The same with one more copy, for loops that work in the cache, where wider vectors pay.
template <class Loop>
void WidelyVectorised(Loop loop) {
#if defined(__x86_64__)
  if (HasAvx512()) return WithAvx512(loop);
#endif
  Vectorised(loop);
}

}  // namespace sim

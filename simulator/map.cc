#include "simulator/map.h"

#include <bit>

#include "simulator/pool.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace sim {
namespace {

constexpr int64_t kTile = 1024;

#if defined(__aarch64__)
using Float16 = __fp16;  // GCC 12 has no _Float16 in C++ here.
#else
using Float16 = _Float16;
#endif

#if defined(__x86_64__)
// These two return how many elements they did: the whole vectors.
[[gnu::target("avx2,f16c")]] int64_t WidenF16c(float* to, const uint16_t* from, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
  return i;
}

[[gnu::target("avx2,f16c")]] int64_t NarrowF16c(uint16_t* to, const float* from, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  return i;
}
#endif

void Widen(aclDataType type, float* to, const uint16_t* from, int64_t count) {
  if (type == ACL_BF16) {
    return Vectorised([=] {
      for (int64_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(uint32_t{from[i]} << 16);
    });
  }
  int64_t i = 0;
#if defined(__x86_64__)
  if (HasAvx2()) i = WidenF16c(to, from, count);
#endif
  for (; i < count; ++i) to[i] = std::bit_cast<Float16>(from[i]);
}

void Narrow(aclDataType type, uint16_t* to, const float* from, int64_t count) {
  if (type == ACL_BF16) {
    return Vectorised([=] {
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t bits = std::bit_cast<uint32_t>(from[i]);
        to[i] = (from[i] != from[i] ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
      }
    });
  }
  int64_t i = 0;
#if defined(__x86_64__)
  if (HasAvx2()) i = NarrowF16c(to, from, count);
#endif
  for (; i < count; ++i) to[i] = std::bit_cast<uint16_t>(static_cast<Float16>(from[i]));
}

struct alignas(64) Tile {
  char raw[kTile * 16];
  float wide[kTile];
};

}  // namespace

void MapTiles(TileLoop loop, const void* context, const View& out, std::span<const View> in,
              bool widen) {
  std::array<View, 3> inputs;
  for (size_t i = 0; i < in.size(); ++i) inputs[i] = in[i].BroadcastTo(out).Collapse();
  const bool dense = out.contiguous(), narrow = widen && kHalves.Has(out.type);

  ParallelFor(out.size(), kGrain, [&](int64_t begin, int64_t end) {
    Tile tiles[3], result;
    const void* operands[3];
    for (int64_t start = begin; start < end; start += kTile) {
      const int64_t count = std::min(kTile, end - start);
      for (size_t i = 0; i < in.size(); ++i) {
        const View& input = inputs[i];
        if (start > begin && input.rank == 1 && input.strides[0] == 0) continue;  // A scalar.
        operands[i] = input.rank == 1 && input.strides[0] == 1
                          ? input.data + start * SizeOf(input.type)
                          : ReadRange(input, start, count, tiles[i].raw);
        if (widen && kHalves.Has(input.type)) {
          Widen(input.type, tiles[i].wide, static_cast<const uint16_t*>(operands[i]), count);
          operands[i] = tiles[i].wide;
        }
      }
      void* to = dense ? out.data + start * SizeOf(out.type) : result.raw;
      loop(count, narrow ? result.wide : to, operands, context);
      if (narrow) Narrow(out.type, static_cast<uint16_t*>(to), result.wide, count);
      if (!dense) WriteRange(out, start, count, to);
    }
  });
}

}  // namespace sim

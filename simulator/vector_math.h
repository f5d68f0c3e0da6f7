// float32 functions without branches or calls, so that loops over them vectorise.
// Each is within a few units in the last place.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace sim::math {

// c0 + x * (c1 + x * (...))
template <class... Rest>
float Polynomial(float x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return c0 + x * Polynomial(x, rest...);
  }
}

inline float PowerOfTwo(int32_t n) { return std::bit_cast<float>((n + 127) << 23); }

// (e^r - 1) for |r| <= ln(2) / 2, by Taylor's series.
inline float Expm1Near0(float r) {
  return r + r * r * Polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f);
}

inline float Exp(float x) {
  const float bounded = x > 89.f ? 89.f : x > -104.f ? x : -104.f;
  const float whole = (bounded * 1.44269504f + 0x1.8p23f) - 0x1.8p23f;
  const float r = (bounded - whole * 0.693359375f) + whole * 2.12194440e-4f;
  const int32_t n = whole;  // Scaling in two steps reaches both the subnormals and infinity.
  const float y = (1 + Expm1Near0(r)) * PowerOfTwo(n >> 1) * PowerOfTwo(n - (n >> 1));
  return x != x ? x : y;
}

inline float Log(float x) {
  const bool subnormal = x < 0x1p-126f;
  const uint32_t bits = std::bit_cast<uint32_t>(subnormal ? x * 0x1p23f : x);
  const int32_t n = static_cast<int32_t>(bits - 0x3F3504F3) >> 23;  // x = m * 2^n, m near 1.
  const float f = std::bit_cast<float>(bits - (static_cast<uint32_t>(n) << 23)) - 1;
  const float s = f / (2 + f), z = s * s;  // log(m) = 2 atanh(s)
  const float log_m = f - s * (f - z * Polynomial(z, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f));
  const float e = subnormal ? n - 23 : n;
  const float y = e * 0.693359375f + (log_m - e * 2.12194440e-4f);
  return x == 0 ? -INFINITY : x < 0 ? NAN : x < INFINITY ? y : x;
}

inline float Sigmoid(float x) { return 1 / (1 + Exp(-x)); }

inline float Tanh(float x) {
  const float z = x * x;
  const float near = x * Polynomial(z, 1, -1 / 3.f, 2 / 15.f, -17 / 315.f, 62 / 2835.f,
                                    -1382 / 155925.f, 21844 / 6081075.f);
  const float far = std::copysign(1 - 2 / (Exp(2 * std::fabs(x)) + 1), x);
  return z < 0.25f ? near : far;
}

}  // namespace sim::math

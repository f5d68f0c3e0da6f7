// float32 functions without branches or calls, so that loops over them vectorise.
// Each is within a few units in the last place.
#pragma once

#include <algorithm>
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

// (e^r - 1) for |r| <= ln(2) / 2, by Taylor's series.
inline float Expm1Near0(float r) {
  return r + r * r * Polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f);
}

inline float Exp(float x) {
  const float bounded = std::min(std::max(x, -104.f), 89.f);  // NaN stays NaN.
  const float shifted = bounded * 1.44269504f + 0x1.8p23f, whole = shifted - 0x1.8p23f;
  const float r = (bounded - whole * 0.693359375f) + whole * 2.12194440e-4f;
  // The low bits of `shifted` are `whole`. Scaling in two steps reaches subnormals and infinity.
  const uint32_t exponents = std::bit_cast<uint32_t>(shifted) + 2 * 127, first = exponents / 2;
  return (1 + Expm1Near0(r)) * std::bit_cast<float>(first << 23) *
         std::bit_cast<float>((exponents - first) << 23);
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

inline float Expm1(float x) {
  const float near = x + x * x *
                             Polynomial(x, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f,
                                        1 / 5040.f, 1 / 40320.f, 1 / 362880.f);
  return x == 0 ? x : std::fabs(x) < 0.7f ? near : Exp(x) - 1;
}

inline float Log1p(float x) {
  const float u = 1 + x, log_u = Log(u);
  const float mended = log_u + (x - (u - 1)) / u;  // The slope times what rounding took from u.
  return u == 1 ? x : u > 0 && u < 0x1p24f ? mended : log_u;
}

// The two polynomials below are least-squares fits of the relative error, at Chebyshev's nodes.
inline float Erfc(float x) {
  const float a = std::fabs(x) > 10.4f ? 10.4f : std::fabs(x), t = 2 / (2 + a);
  const float scaled =
      t * Polynomial(t - 0.5f, 0.510791356f, 0.687160953f, 0.55894318f, 0.145741618f, -0.172026784f,
                     -0.102925584f, 0.09740151f, 0.0462420336f, -0.0677174808f, 0.0123433144f);
  const float tail = scaled * Exp(-a * a);
  return x < 0 ? 2 - tail : tail;
}

inline float Erf(float x) {
  const float near = x * Polynomial(x * x, 1.12837917f, -0.376126256f, 0.112835822f, -0.0268536911f,
                                    0.00518809889f, -0.000800818934f, 7.84725918e-05f);
  return std::fabs(x) < 1 ? near : std::copysign(1 - Erfc(std::fabs(x)), x);
}

// sin(x + quarters * pi / 2), for |x| up to about 1e7.
inline float Sine(float x, int quarters) {
  const double whole = (x * 0.6366197723675814 + 0x1.8p52) - 0x1.8p52;
  const float r = (x - whole * 0x1.921FB54p0) - whole * 0x1.10B4611A62633p-30, z = r * r;
  const float sine = r + r * z * Polynomial(z, -1 / 6.f, 1 / 120.f, -1 / 5040.f, 1 / 362880.f);
  const float cosine =
      Polynomial(z, 1, -1 / 2.f, 1 / 24.f, -1 / 720.f, 1 / 40320.f, -1 / 3628800.f);
  const int32_t quadrant = static_cast<int32_t>(whole == whole ? whole : 0) + quarters;
  const float y = quadrant & 1 ? cosine : x == 0 ? x : sine;
  return quadrant & 2 ? -y : y;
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

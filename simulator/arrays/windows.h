// The arithmetic of pooling, on dense float32.
#pragma once

#include <array>
#include <cstdint>

namespace sim {

using Triple = std::array<int64_t, 3>;

// Rows that are short or strided fill vectors badly. So this many planes are transposed into the
// channels of one.
inline constexpr int64_t kBundle = 16;

// Windows over arrays of the shape [planes, depth, height, width, channels].
struct Windows {
  int64_t in_plane() const { return in[0] * in[1] * in[2]; }
  int64_t out_plane() const { return out[0] * out[1] * out[2]; }

  int64_t planes, channels;
  Triple kernel, stride, padding, in, out;
};

// x is the whole array, and y the pooled one.
void Average(const Windows& windows, const float* x, float divisor, float* y);
void PullBackAverage(const Windows& windows, const float* dy, float divisor, float* dx);

// `at` is the position of each maximum in its plane. The first of equals is kept and NaN loses. A
// window of only NaN and -inf has the position -1, which is a fault in the gradient.
void Maximise(const Windows& windows, const float* x, float* y, int32_t* at);
void PullBackMaximum(const Windows& windows, const float* dy, const int32_t* at, float* dx);

}  // namespace sim

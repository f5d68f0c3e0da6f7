#include "simulator/arrays/windows.h"

#include <cmath>

#include "simulator/arrays/dense.h"
#include "simulator/arrays/numeric.h"
#include "simulator/arrays/transpose.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

constexpr int64_t kLargestBundled = 1 << 16;  // The bundle of larger planes would leave the cache.

bool AreBundled(const Windows& w) {
  const bool long_rows = w.stride[2] == 1 && w.out[2] >= 4 * kBundle;
  return w.channels == 1 && w.planes >= kBundle / 2 && w.in_plane() <= kLargestBundled &&
         !long_rows;
}

// Visits the elements of windows, a row of the pooled array at a time.
class Sweeper {
 public:
  explicit Sweeper(const Windows& windows) : w_(windows) {
    const int64_t step = w_.stride[2];
    for (int64_t shift = -w_.padding[2]; shift < w_.kernel[2] - w_.padding[2]; ++shift) {
      const int64_t begin = shift < 0 ? (step - 1 - shift) / step : 0;
      taps_.push_back({shift, begin, std::min(w_.out[2], (w_.in[2] - shift + step - 1) / step)});
    }
  }

  int64_t rows_per_plane() const { return w_.out[0] * w_.out[1]; }
  int64_t row_size() const { return w_.out[2] * w_.channels; }

  // Calls `visit(pooled index, whole index, position in the plane)` for each element of the
  // windows of a row. Each window is visited in row-major order.
  template <class Visit>
  void Sweep(int64_t row, Visit visit) const {
    const int64_t plane = row / rows_per_plane(), start = plane * w_.in_plane();
    const int64_t front = row / w_.out[1] % w_.out[0] * w_.stride[0] - w_.padding[0];
    const int64_t top = row % w_.out[1] * w_.stride[1] - w_.padding[1];
    const int64_t back = std::min(front + w_.kernel[0], w_.in[0]);
    const int64_t bottom = std::min(top + w_.kernel[1], w_.in[1]);
    for (int64_t d = std::max<int64_t>(front, 0); d < back; ++d) {
      for (int64_t h = std::max<int64_t>(top, 0); h < bottom; ++h) {
        for (const Tap tap : taps_) {
          const int64_t position = (d * w_.in[1] + h) * w_.in[2] + tap.shift;
          SweepTap(tap, row * row_size(), (start + position) * w_.channels, position, visit);
        }
      }
    }
  }

 private:
  // A column of the kernel, and the windows in which it lies inside the row.
  struct Tap {
    int64_t shift, begin, end;
  };

  template <class Visit>
  void SweepTap(Tap tap, int64_t to, int64_t from, int32_t position, Visit visit) const {
    const int64_t stride = w_.stride[2];
    const auto along_row = [=](auto step) {
#pragma GCC ivdep
      for (int32_t i = tap.begin; i < tap.end; ++i) {
        visit(to + i, from + int64_t{i} * step, position + i * static_cast<int32_t>(step));
      }
    };
    const auto along_channels = [=](auto channels) {
      const int64_t lanes = channels;
      for (int64_t i = tap.begin; i < tap.end; ++i) {
#pragma GCC ivdep
#pragma GCC unroll 2  // If it were unrolled whole, it would not be vectorised.
        for (int64_t c = 0; c < lanes; ++c) {
          visit(to + i * lanes + c, from + i * stride * lanes + c, position + i * stride);
        }
      }
    };
    if (w_.channels == kBundle) return along_channels(std::integral_constant<int, kBundle>{});
    if (w_.channels > 1) return along_channels(w_.channels);
    stride == 2 ? along_row(std::integral_constant<int, 2>{}) : along_row(stride);
  }

  const Windows w_;
  std::vector<Tap> taps_;
};

// Some planes as the channels of one.
class Bundle {
 public:
  explicit Bundle(int64_t positions) : positions_(positions), memory_(positions * kBundle * 4) {}

  template <class T>
  T* as() const {
    return memory_.as<T>();
  }

  void Load(const float* planes, int64_t first, int64_t count) const {
    if (count < kBundle) std::fill_n(as<float>(), positions_ * kBundle, 0);
    Transpose(as<float>(), kBundle, planes + first * positions_, positions_, positions_, count);
  }

  template <class T>
  void Store(T* planes, int64_t first, int64_t count) const {
    Transpose(planes + first * positions_, positions_, as<T>(), kBundle, count, positions_);
  }

 private:
  const int64_t positions_;
  const Scratch memory_;
};

// Calls `body(sweeper, from, to, at)` on each bundle of planes. `at` is of the size of `to`, or
// null.
template <class Body>
void ForEachBundle(const Windows& windows, const float* from, int64_t from_size, float* to,
                   int64_t to_size, int32_t* at, Body body) {
  Windows bundled = windows;
  bundled.channels = kBundle;
  const Sweeper sweeper(bundled);
  const int64_t bundles = (windows.planes + kBundle - 1) / kBundle;
  ParallelFor(bundles, kGrain / (kBundle * windows.in_plane()), [&](int64_t begin, int64_t end) {
    const Bundle input(from_size), output(to_size), positions(at ? to_size : 0);
    for (int64_t first = begin * kBundle; first < end * kBundle; first += kBundle) {
      const int64_t count = std::min(kBundle, windows.planes - first);
      input.Load(from, first, count);
      Vectorised(
          [&] { body(sweeper, input.as<float>(), output.as<float>(), positions.as<int32_t>()); });
      output.Store(to, first, count);
      if (at) positions.Store(reinterpret_cast<uint32_t*>(at), first, count);
    }
  });
}

// Calls `pool(sweeper, row, x, y, at)` for each row of the pooled array, or of a bundle of it.
template <class PoolRow>
void ForEachPooledRow(const Windows& w, const float* x, float* y, int32_t* at, PoolRow pool) {
  if (AreBundled(w)) {
    return ForEachBundle(w, x, w.in_plane(), y, w.out_plane(), at,
                         [=](const Sweeper& sweeper, auto... arrays) {
                           for (int64_t row = 0; row < sweeper.rows_per_plane(); ++row)
                             pool(sweeper, row, arrays...);
                         });
  }
  const Sweeper sweeper(w);
  const int64_t work = sweeper.row_size() * w.kernel[0] * w.kernel[1] * w.kernel[2];
  ParallelFor(w.planes * sweeper.rows_per_plane(), 2 * kGrain / work,
              [&](int64_t begin, int64_t end) {
                Vectorised([=, &sweeper] {
                  for (int64_t row = begin; row < end; ++row) pool(sweeper, row, x, y, at);
                });
              });
}

// Calls `body(plane)` for each plane, after clearing it in `whole`.
template <class Body>
void ForEachClearedPlane(const Windows& windows, float* whole, Body body) {
  const int64_t size = windows.in_plane() * windows.channels;
  ParallelFor(windows.planes, kGrain / size, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      std::fill_n(whole + plane * size, size, 0);
      Vectorised([=] { body(plane); });
    }
  });
}

}  // namespace

void Average(const Windows& windows, const float* whole, float divisor, float* pooled) {
  const auto pool = [=](const Sweeper& sweeper, int64_t row, const float* x, float* y, int32_t*) {
    const std::span sums(y + row * sweeper.row_size(), sweeper.row_size());
    std::ranges::fill(sums, 0);
    sweeper.Sweep(row, [=](int64_t to, int64_t from, int32_t) { y[to] += x[from]; });
    if (divisor == 1) return;
    for (float& sum : sums) sum /= divisor;
  };
  ForEachPooledRow(windows, whole, pooled, nullptr, pool);
}

void PullBackAverage(const Windows& windows, const float* dy, float divisor, float* dx) {
  const auto spread = [share = 1 / divisor](const Sweeper& sweeper, int64_t plane, const float* y,
                                            float* x) {
    for (int64_t row = 0; row < sweeper.rows_per_plane(); ++row) {
      sweeper.Sweep(plane * sweeper.rows_per_plane() + row,
                    [=](int64_t to, int64_t from, int32_t) { x[from] += y[to] * share; });
    }
  };
  if (AreBundled(windows)) {
    return ForEachBundle(windows, dy, windows.out_plane(), dx, windows.in_plane(), nullptr,
                         [&](const Sweeper& sweeper, const float* y, float* x, int32_t*) {
                           std::fill_n(x, windows.in_plane() * kBundle, 0);
                           spread(sweeper, 0, y, x);
                         });
  }
  const Sweeper sweeper(windows);
  ForEachClearedPlane(windows, dx, [&](int64_t plane) { spread(sweeper, plane, dy, dx); });
}

void Maximise(const Windows& windows, const float* whole, float* pooled, int32_t* positions) {
  const auto pool = [](const Sweeper& sweeper, int64_t row, const float* x, float* y, int32_t* at) {
    std::fill_n(y + row * sweeper.row_size(), sweeper.row_size(), -INFINITY);
    std::fill_n(at + row * sweeper.row_size(), sweeper.row_size(), -1);
    sweeper.Sweep(row, [=](int64_t to, int64_t from, int32_t position) {
      const float value = x[from], best = y[to];
      // Positions rise. A maximum spares the masked store, which is slow on some processors.
      at[to] = std::max(at[to], position | (int32_t{value > best} - 1));
      y[to] = std::max(best, value);
    });
  };
  ForEachPooledRow(windows, whole, pooled, positions, pool);
}

void PullBackMaximum(const Windows& windows, const float* dy, const int32_t* at, float* dx) {
  const int64_t lanes = windows.channels, size = windows.in_plane();
  const int64_t count = windows.out_plane() * lanes;
  ForEachClearedPlane(windows, dx, [=](int64_t plane) {
    const int32_t* const positions = at + plane * count;
    const float* const y = dy + plane * count;
    float* const x = dx + plane * size * lanes;
    uint32_t last = 0;
    for (int64_t i = 0; i < count; ++i) last = std::max<uint32_t>(last, positions[i]);
    if (last >= size) Fault("an index is out of range");
    if (lanes == 1) {
      for (int64_t i = 0; i < count; ++i) x[positions[i]] += y[i];
      return;
    }
    for (int64_t i = 0; i < count; i += lanes) {
      for (int64_t c = 0; c < lanes; ++c) x[positions[i + c] * lanes + c] += y[i + c];
    }
  });
}

}  // namespace sim

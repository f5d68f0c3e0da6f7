#include "simulator/products/correlation.h"

#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

#include "simulator/arrays/dense.h"
#include "simulator/arrays/numeric.h"
#include "simulator/products/contraction.h"
#include "simulator/products/tiles.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

using Order = std::array<int, 5>;  // The axes, from the outermost in memory.
constexpr Order kChannelsFirst{0, 1, 2, 3, 4}, kChannelsLast{0, 2, 3, 4, 1};
constexpr Order kOutputsLast{2, 3, 4, 1, 0};

constexpr int64_t kPieceElements = 1 << 17;  // Of padded input, which then stays in a core's cache.
constexpr int64_t kFewestLanes = 8;
constexpr int64_t kFewestPixels = 256;  // In a piece, since each packs the kernel anew.

float* Floats(const View& view) { return reinterpret_cast<float*>(view.data); }

bool IsChannelsLast(const View& view) { return view.strides[1] == 1 && view.dims[1] > 1; }

// Memory for float32 in the shape of a tensor.
class Repacked {
 public:
  Repacked(const View& like, const Order& order)
      : scratch_(like.size() * sizeof(float)), view(like) {
    view.data = scratch_.as<char>();
    view.type = ACL_FLOAT;
    for (int64_t i = 4, stride = 1; i >= 0; stride *= view.dims[order[i--]]) {
      view.strides[order[i]] = stride;
    }
  }

  void Clear() const { std::memset(view.data, 0, view.size() * sizeof(float)); }

 private:
  Scratch scratch_;

 public:
  View view;
};

// Whether a tensor can be used in place. `lanes` asks for its innermost axis to be dense.
bool Serves(const View& view, const Order& order, bool lanes) {
  return view.type == ACL_FLOAT && (!lanes || view.strides[order[4]] == 1);
}

View AsFloats(const View& view, const Order& order, bool lanes, std::optional<Repacked>& copy) {
  if (Serves(view, order, lanes)) return view;
  CopyRounding(copy.emplace(view, order).view, view);
  return copy->view;
}

// How much of the padded input the windows cover along a spatial axis.
int64_t Reach(const Correlation& job, int axis) {
  const Slide& slide = job.slides[axis - 2];
  return (job.y.dims[axis] - 1) * slide.stride + (job.kernel.dims[axis] - 1) * slide.dilation + 1;
}

int64_t Pixels(const Correlation& job) { return job.y.size() / job.y.dims[1]; }

int64_t PaddedSize(const Correlation& job) {
  return job.x.size(0, 2) * Reach(job, 2) * Reach(job, 3) * Reach(job, 4);
}

// That part of the padded input: in place if it holds no padding.
View Padded(const Correlation& job, const Order& order, bool lanes, std::optional<Repacked>& copy) {
  View whole = job.x, inside = job.x;
  for (int axis = 2; axis < 5; ++axis) {
    const int64_t low = job.slides[axis - 2].low, extent = job.x.dims[axis];
    whole.dims[axis] = Reach(job, axis);
    const int64_t first = std::clamp<int64_t>(-low, 0, extent);
    inside = inside.Slice(axis, first, std::clamp(whole.dims[axis] - low, first, extent) - first);
  }
  if (inside.size() == whole.size()) return AsFloats(inside, order, lanes, copy);
  copy.emplace(whole, order).Clear();
  View to = copy->view;
  for (int axis = 2; axis < 5; ++axis) {
    to = to.Slice(axis, std::max<int64_t>(job.slides[axis - 2].low, 0), inside.dims[axis]);
  }
  if (inside.size() > 0) CopyRounding(to, inside);
  return copy->view;
}

// Halves the batch, and then space, until each piece reads `most` elements or cannot get smaller.
void Split(const Correlation& job, int64_t most, std::vector<Correlation>& pieces) {
  if (PaddedSize(job) > most) {
    for (int axis : {0, 2, 3, 4}) {
      const int64_t count = job.y.dims[axis], half = count / 2;
      const bool mostly_halo = axis && Reach(job, axis) > 3 * half * job.slides[axis - 2].stride;
      if (half == 0 || mostly_halo) continue;
      for (const auto& [first, length] : {std::pair{int64_t{0}, half}, {half, count - half}}) {
        Correlation piece = job;
        piece.y = job.y.Slice(axis, first, length);
        if (axis == 0) piece.x = job.x.Slice(0, first, length);
        if (axis > 0) piece.slides[axis - 2].low -= first * job.slides[axis - 2].stride;
        Split(piece, most, pieces);
      }
      return;
    }
  }
  pieces.push_back(job);
}

// The loops of a correlation, in which a is the padded input, b the kernel and c the output.
struct Nest {
  Nest(const Correlation& job, const View& x, const View& kernel, int64_t group_step,
       const View& y) {
    const int64_t inputs = x.dims[1] / job.groups, outputs = y.dims[1] / job.groups;
    groups = {job.groups, inputs * x.strides[1], group_step, outputs * y.strides[1]};
    channels = {outputs, 0, kernel.strides[0], y.strides[1]};
    pixels = {{y.dims[0], x.strides[0], 0, y.strides[0]}};
    for (int axis = 2; axis < 5; ++axis) {
      const Slide& slide = job.slides[axis - 2];
      pixels.push_back({y.dims[axis], slide.stride * x.strides[axis], 0, y.strides[axis]});
      taps.push_back(
          {kernel.dims[axis], slide.dilation * x.strides[axis], kernel.strides[axis], 0});
    }
    taps.push_back({inputs, x.strides[1], kernel.strides[1], 0});
    // The kernel is what comes from memory, so it is read in the order that it lies in.
    std::ranges::stable_sort(taps, std::greater(), [](const Loop& tap) { return std::abs(tap.b); });
  }

  Loop groups, channels;
  Loops pixels, taps;
};

// The same sum, with two of its arrays in each other's roles.
void Exchange(Contraction& sum, int64_t Loop::* one, int64_t Loop::* other) {
  for (Loops* loops : {&sum.batch, &sum.rows, &sum.columns, &sum.depth}) {
    for (Loop& loop : *loops) std::swap(loop.*one, loop.*other);
  }
}

bool IsDepthwise(const Correlation& job) {
  return job.groups >= kFewestLanes && job.x.dims[1] == job.groups && job.y.dims[1] == job.groups;
}

// What lies in the lanes of the vectors.
enum class Lanes { kChannels, kPixels, kGroups, kOneRow };

// For an output that is channels-first. With pixels in the lanes, each window of the input is
// copied. With channels there, the input and the output are transposed, but only once.
bool RepaysTransposing(const Correlation& job) {
  const double outputs = job.y.dims[1] / job.groups, pixels = Pixels(job);
  const double depth = job.kernel.size(1, 5), inputs = job.kernel.dims[1];
  const bool outputs_last = job.kernel.strides[0] == 1;
  if (pixels < kFewestLanes) return outputs > pixels && outputs_last;
  if (outputs < std::min(kTileWidth, 2 * kTileLanes) || (job.groups > 1 && !outputs_last))
    return false;
  const double windows = depth * pixels + (outputs_last ? depth * outputs : 0);
  const double transposes = (inputs + outputs) * pixels + (outputs_last ? 0 : 2 * depth * outputs);
  return transposes < windows;
}

Lanes ChooseLanes(const Correlation& job) {
  const int64_t outputs = job.y.dims[1] / job.groups;
  const bool last = IsChannelsLast(job.y);
  const bool long_rows = job.slides[2].stride == 1 && job.y.dims[4] >= 3 * kFewestLanes;
  if (IsDepthwise(job) && (last || !long_rows)) return Lanes::kGroups;
  if (outputs <= 2 && long_rows) return Lanes::kOneRow;
  const bool channels =
      last ? outputs >= std::min(Pixels(job), kFewestLanes) : RepaysTransposing(job);
  return channels ? Lanes::kChannels : Lanes::kPixels;
}

void CorrelatePiece(const Correlation& job, int64_t group_step, Lanes lanes, bool parallel) {
  const bool dense = lanes == Lanes::kGroups || lanes == Lanes::kOneRow;
  const Order& order =
      lanes == Lanes::kGroups || lanes == Lanes::kChannels ? kChannelsLast : kChannelsFirst;
  std::optional<Repacked> input, output;
  const View x =
      Padded(job, order, lanes != Lanes::kChannels || job.kernel.dims[1] >= kFewestLanes, input);
  const View y =
      Serves(job.y, order, lanes != Lanes::kPixels) ? job.y : output.emplace(job.y, order).view;
  Nest nest(job, x, job.kernel, group_step, y);

  Contraction sum{.a = Floats(x),
                  .b = Floats(job.kernel),
                  .c = Floats(y),
                  .rows = nest.pixels,
                  .depth = nest.taps,
                  .parallel = parallel};
  if (lanes == Lanes::kGroups) {
    sum.columns = {nest.groups};
  } else if (lanes == Lanes::kOneRow) {
    sum.columns = {nest.pixels.back()};
    sum.rows.back() = nest.channels;
    sum.rows.insert(sum.rows.begin(), nest.groups);
  } else {
    sum.batch = {nest.groups};
    sum.columns = {nest.channels};
  }
  if (lanes == Lanes::kPixels) {
    sum.a = Floats(job.kernel), sum.b = Floats(x);
    std::swap(sum.rows, sum.columns);
    Exchange(sum, &Loop::a, &Loop::b);
  }
  dense ? ContractLanes(sum) : Contract(sum);
  if (output) CopyRounding(job.y, y);
}

// The kernel is float32. Those of two neighbouring groups lie `group_step` apart.
void CorrelateGroups(Correlation job, int64_t group_step) {
  const Lanes lanes = ChooseLanes(job);
  std::optional<Repacked> kernel;
  if (lanes == Lanes::kChannels && job.groups == 1 && Pixels(job) >= kFewestPixels) {
    job.kernel = AsFloats(job.kernel, kOutputsLast, true, kernel);
  }
  // Threads that each have pieces of their own never wait for one another.
  const int64_t shares = std::min<int64_t>(4 * ThreadCount(), Pixels(job) / kFewestPixels);
  const bool shared = shares >= 2 * ThreadCount() && Pixels(job) * job.kernel.size() >= 16 * kGrain;
  const int64_t most = std::max(kPieceElements, job.kernel.size() / 4);
  std::vector<Correlation> pieces;
  Split(job, shared ? std::min(most, 3 * PaddedSize(job) / (2 * shares)) : most, pieces);
  if (std::ssize(pieces) >= 2 * ThreadCount()) {
    return ParallelEach(pieces.size(),
                        [&](int64_t i) { CorrelatePiece(pieces[i], group_step, lanes, false); });
  }
  for (const Correlation& piece : pieces) CorrelatePiece(piece, group_step, lanes, true);
}

void Clear(const View& view) {
  static float zero = 0;
  CopyRounding(view, View::Dense(&zero, ACL_FLOAT, {}).BroadcastTo(view));
}

// Along each axis in turn, the positions that are alike modulo the stride meet the same taps. Each
// such phase is a correlation with stride 1, which visits none of the holes of a dilated input.
void CorrelatePhases(const Correlation& job, int axis, int64_t group_step) {
  if (axis == 5) return CorrelateGroups(job, group_step);
  const auto [stride, dilation, low] = job.slides[axis - 2];
  const int64_t common = std::gcd(stride, dilation), tap_step = stride / common;
  for (int64_t first = 0; first < std::min(stride, job.y.dims[axis]); ++first) {
    Correlation phase = job;
    phase.y = job.y.Slice(axis, first, (job.y.dims[axis] - first + stride - 1) / stride);
    phase.y.strides[axis] *= stride;
    int64_t tap = job.kernel.dims[axis] - 1;
    while (tap >= 0 && (first + low - tap * dilation) % stride != 0) --tap;
    if (tap < 0) {
      Clear(phase.y);
      continue;
    }
    phase.kernel = job.kernel.Slice(axis, tap, tap / tap_step + 1);
    phase.kernel.strides[axis] *= -tap_step;
    phase.slides[axis - 2] = {1, dilation / common, (tap * dilation - first - low) / stride};
    CorrelatePhases(phase, axis + 1, group_step);
  }
}

View KernelAsFloats(const Correlation& job, std::optional<Repacked>& copy) {
  const bool depthwise = IsDepthwise(job);
  const bool outputs_last = depthwise || job.kernel.strides[0] == 1;
  return AsFloats(job.kernel, outputs_last ? kOutputsLast : kChannelsFirst, depthwise, copy);
}

void AddKernelGradient(const Correlation& job, const View& total, bool accumulate, bool parallel) {
  const bool depthwise = IsDepthwise(job);
  const Order& order = depthwise || IsChannelsLast(job.x) ? kChannelsLast : kChannelsFirst;
  std::optional<Repacked> input, output;
  const View x = Padded(job, order, depthwise, input);
  const View y = AsFloats(job.y, kChannelsLast, depthwise, output);
  const Nest nest(job, x, total, total.dims[0] / job.groups * total.strides[0], y);
  Contraction sum{Floats(x),     Floats(y),   Floats(total), {},      nest.taps,
                  {nest.groups}, nest.pixels, accumulate,    parallel};
  if (!depthwise) sum.batch = std::exchange(sum.columns, {nest.channels});
  Exchange(sum, &Loop::b, &Loop::c);
  depthwise ? ContractLanes(sum) : Contract(sum);
}

}  // namespace

void Correlate(const Correlation& given) {
  Correlation job = given;
  std::optional<Repacked> copy;
  job.kernel = KernelAsFloats(job, copy);
  CorrelateGroups(job, job.kernel.dims[0] / job.groups * job.kernel.strides[0]);
}

void InputGradient(const Correlation& forward) {
  std::optional<Repacked> copy;
  const View kernel = KernelAsFloats(forward, copy);
  const int64_t outputs = kernel.dims[0] / forward.groups;
  const View swapped = kernel.Slice(0, 0, outputs).Permute(Order{1, 0, 2, 3, 4});
  CorrelatePhases({forward.y, swapped, forward.x, forward.slides, forward.groups}, 2,
                  outputs * kernel.strides[0]);
}

void KernelGradient(const Correlation& job) {
  // A small kernel has too few elements to share out, so each thread sums a share of the pixels.
  const int64_t size = job.kernel.size(), products = size * Pixels(job);
  const int64_t threads = size <= kPieceElements && products >= 16 * kGrain ? ThreadCount() : 1;
  std::vector<Correlation> pieces;
  const int64_t even_share = (PaddedSize(job) + threads - 1) / threads;
  Split(job, std::min(std::max(kPieceElements, size / 4), even_share), pieces);
  const int64_t shares = std::min<int64_t>(threads, pieces.size());
  std::vector<std::optional<Repacked>> totals(shares);
  ParallelEach(shares, [&](int64_t share) {
    const View& total = totals[share].emplace(job.kernel, kOutputsLast).view;
    for (int64_t i = share; i < std::ssize(pieces); i += shares) {
      AddKernelGradient(pieces[i], total, i > share, shares == 1);
    }
  });
  float* const total = Floats(totals[0]->view);
  for (int64_t share = 1; share < shares; ++share) {
    std::transform(total, total + size, Floats(totals[share]->view), total, std::plus());
  }
  CopyRounding(job.kernel, totals[0]->view);
}

}  // namespace sim

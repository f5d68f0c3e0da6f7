#include <numeric>

#include "simulator/abi/operator.h"
#include "simulator/arrays/dense.h"
#include "simulator/arrays/fold.h"
#include "simulator/arrays/vector_math.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

View WithLast(const View& view, int axis) {
  std::array<int, kMaxRank> order;
  std::iota(order.begin(), order.end(), 0);
  if (view.rank > 0) std::rotate(&order[axis], &order[axis] + 1, order.data() + view.rank);
  return view.Permute(order);
}

// Calls `row(length, out, in...)` for each line along `axis`.
template <class Row, class... Inputs>
void EachRow(Row row, int axis, const View& out, const Inputs&... inputs) {
  const int64_t length = out.rank ? out.dims[axis] : 1;
  const DenseOutput result(WithLast(out, axis));
  [&](const auto&... dense) {
    ParallelFor(out.size() / length, kGrain / kRowCost / length, [&](int64_t begin, int64_t end) {
      WidelyVectorised([=, to = result.as<float>(), ... from = dense.template as<float>()] {
        for (int64_t i = begin; i < end; ++i) row(length, to + i * length, from + i * length...);
      });
    });
  }(DenseInput(WithLast(inputs, axis))...);
}

// Fills `y` with exp(x - max(x)), and returns max(x). A NaN that loses here spoils the sum later.
float Exponentials(int64_t length, float* __restrict y, const float* x) {
  const float greatest = Fold<Greatest>(length, [=](int64_t i) { return x[i]; });
  AlongRow(x, length, [=](int64_t i) { y[i] = math::Exp(x[i] - greatest); });
  return greatest;
}

constexpr auto kSoftmax = [](int64_t length, float* __restrict y, const float* x) {
  Exponentials(length, y, x);
  const float scale = 1 / Total(length, [=](int64_t i) { return y[i]; });
  for (int64_t i = 0; i < length; ++i) y[i] *= scale;
};

constexpr auto kLogSoftmax = [](int64_t length, float* __restrict y, const float* x) {
  const float greatest = Exponentials(length, y, x);
  const float log_total = math::Log(Total(length, [=](int64_t i) { return y[i]; }));
  for (int64_t i = 0; i < length; ++i) y[i] = (x[i] - greatest) - log_total;
};

constexpr auto kSoftmaxBackward = [](int64_t length, float* __restrict dx, const float* dy,
                                     const float* y) {
  const float mean = Total(length, [=](int64_t i) { return dy[i] * y[i]; });
  for (int64_t i = 0; i < length; ++i) dx[i] = (dy[i] - mean) * y[i];
};

constexpr auto kLogSoftmaxBackward = [](int64_t length, float* __restrict dx, const float* dy,
                                        const float* y) {
  const float total = Total(length, [=](int64_t i) { return dy[i]; });
  for (int64_t i = 0; i < length; ++i) dx[i] = dy[i] - math::Exp(y[i]) * total;
};

template <class Row>
aclnnStatus Forward(const char* call, const char* kernel, Row row, In self, int64_t dim, Out out,
                    uint64_t* size, aclOpExecutor** executor) {
  const auto check = [&] {
    RequireAlike({self, out}, kFloats);
    return [=, axis = Axis(dim, self->rank)](Views t) { EachRow(row, axis, t[1], t[0]); };
  };
  return Prepare(call, {self, out}, size, executor, check, {.kernel = kernel});
}

template <class Row>
aclnnStatus Backward(const char* call, const char* kernel, Row row, In cotangent, In output,
                     int64_t dim, Out out, uint64_t* size, aclOpExecutor** executor) {
  const auto check = [&] {
    RequireAlike({cotangent, output, out}, kFloats);
    return [=, axis = Axis(dim, out->rank)](Views t) { EachRow(row, axis, t[2], t[0], t[1]); };
  };
  return Prepare(call, {cotangent, output, out}, size, executor, check, {.kernel = kernel});
}

}  // namespace

aclnnStatus aclnnSoftmaxGetWorkspaceSize(In self, int64_t dim, Out out, uint64_t* size,
                                         aclOpExecutor** executor) {
  return Forward(__func__, "SoftmaxV2", kSoftmax, self, dim, out, size, executor);
}

aclnnStatus aclnnLogSoftmaxGetWorkspaceSize(In self, int64_t dim, Out out, uint64_t* size,
                                            aclOpExecutor** executor) {
  return Forward(__func__, "LogSoftmaxV2", kLogSoftmax, self, dim, out, size, executor);
}

aclnnStatus aclnnSoftmaxBackwardGetWorkspaceSize(In cotangent, In output, int64_t dim, Out out,
                                                 uint64_t* size, aclOpExecutor** executor) {
  return Backward(__func__, "SoftmaxGrad", kSoftmaxBackward, cotangent, output, dim, out, size,
                  executor);
}

aclnnStatus aclnnLogSoftmaxBackwardGetWorkspaceSize(In cotangent, In output, int64_t dim, Out out,
                                                    uint64_t* size, aclOpExecutor** executor) {
  return Backward(__func__, "LogSoftmaxGrad", kLogSoftmaxBackward, cotangent, output, dim, out,
                  size, executor);
}

}  // namespace sim

// Layer norm, and RMS norm, which is the same without a mean or a bias.
#include <cmath>

#include "simulator/abi/operator.h"
#include "simulator/arrays/dense.h"
#include "simulator/arrays/fold.h"
#include "simulator/arrays/rounding.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

// A weight or a bias in float32. One that is absent is `fill` throughout.
class Parameter {
 public:
  Parameter(const View& tensor, int64_t length, float fill) : values_(length * sizeof(float)) {
    if (tensor.data == nullptr) {
      std::fill_n(values_.as<float>(), length, fill);
    } else {
      const std::span dims(tensor.dims.data(), tensor.rank);
      CopyRounding(View::Dense(values_.as<char>(), ACL_FLOAT, dims), tensor);
    }
  }

  const float* data() const { return values_.as<float>(); }

 private:
  Scratch values_;
};

// Copies dense float32 values to a tensor, if that is wanted.
void Store(const View& tensor, float* values) {
  if (tensor.data == nullptr) return;
  CopyRounding(tensor, View::Dense(values, ACL_FLOAT, std::span(tensor.dims.data(), tensor.rank)));
}

struct Normalisation {
  View x, weight, bias, y, mean, rstd;
};

void Normalise(const Normalisation& t, int64_t n, float epsilon, bool centred) {
  const int64_t rows = t.x.size() / n;
  const DenseInput input(t.x);
  const DenseOutput output(t.y);
  const Parameter weight(t.weight, n, 1), bias(t.bias, n, -0.f);
  const Scratch statistics(2 * rows * sizeof(float));
  float *const means = statistics.as<float>(), *const rstds = means + rows;
  ParallelFor(rows, kGrain / kRowCost / n, [&](int64_t begin, int64_t end) {
    Vectorised([=, xs = input.as<float>(), ys = output.as<float>(), w = weight.data(),
                b = bias.data()] {
      for (int64_t row = begin; row < end; ++row) {
        const float* x = xs + row * n;
        float* __restrict y = ys + row * n;
        const float mean = centred ? Total(n, [=](int64_t i) { return x[i]; }) / n : 0;
        const float squares = Total(n, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
        const float rstd = 1 / std::sqrt(squares / n + epsilon);
        AlongRow(x, n, [=](int64_t i) { y[i] = (x[i] - mean) * rstd * w[i] + b[i]; });
        means[row] = mean, rstds[row] = rstd;
      }
    });
  });
  Store(t.mean, means);
  Store(t.rstd, rstds);
}

// The card rounds before the weight too. Only in float16 does it normalise the rounded sum.
void AddAndNormalise(Views t, int64_t n, float epsilon) {
  const DenseInput left(t[0]), right(t[1]), weight(t[2]);
  const DenseOutput output(t[3]), rstds(t[4]), sums(t[5]);
  const bool rounds_sum = t[0].type == ACL_FLOAT16;
  ParallelFor(t[0].size() / n, kGrain / kRowCost / n, [&](int64_t begin, int64_t end) {
    WithRounding(t[0].type, [&](auto round) {
      Vectorised([&, n, w = weight.as<float>()] {
        for (int64_t row = begin; row < end; ++row) {
          const float *a = left.as<float>() + row * n, *b = right.as<float>() + row * n;
          float *x = sums.as<float>() + row * n, *y = output.as<float>() + row * n;
          for (int64_t i = 0; i < n; ++i) x[i] = a[i] + b[i];
          for (int64_t i = 0; rounds_sum && i < n; ++i) x[i] = round(x[i]);
          const float squares = Total(n, [=](int64_t i) { return x[i] * x[i]; });
          const float rstd = rstds.as<float>()[row] = 1 / std::sqrt(squares / n + epsilon);
          for (int64_t i = 0; i < n; ++i) y[i] = round(x[i] * rstd) * w[i];
        }
      });
    });
  });
}

struct Gradients {
  View dy, x, mean, rstd, weight, dx, dweight, dbias;
};

void PullBack(const Gradients& t, int64_t n) {
  const int64_t rows = t.x.size() / n;
  const bool centred = t.mean.data != nullptr;
  const DenseInput cotangent(t.dy), input(t.x);
  const Parameter weight(t.weight, n, 1), mean_of(t.mean, rows, 0), rstd_of(t.rstd, rows, 0);
  const DenseOutput output(t.dx);
  // Each band of rows has column sums of its own, so that no result depends on the threads.
  const int64_t band = std::max<int64_t>(std::sqrt(rows), kGrain / kRowCost / n + 1);
  const int64_t bands = (rows + band - 1) / band;
  const Scratch partial(bands * 2 * n * sizeof(float));
  float* const sums = partial.as<float>();
  ParallelEach(bands, [&](int64_t piece) {
    Vectorised([=, dys = cotangent.as<float>(), xs = input.as<float>(), dxs = output.as<float>(),
                w = weight.data(), means = mean_of.data(), rstds = rstd_of.data()] {
      float *const dw = sums + piece * 2 * n, *const db = dw + n;
      std::fill_n(dw, 2 * n, 0);
      for (int64_t row = piece * band; row < std::min(rows, (piece + 1) * band); ++row) {
        const float *dy = dys + row * n, *x = xs + row * n, mean = means[row], rstd = rstds[row];
        const auto unit = [=](int64_t i) { return (x[i] - mean) * rstd; };
        const float shift = centred ? Total(n, [=](int64_t i) { return dy[i] * w[i]; }) / n : 0;
        const float stretch = Total(n, [=](int64_t i) { return dy[i] * w[i] * unit(i); }) / n;
#pragma GCC ivdep
        for (int64_t i = 0; i < n; ++i) {
          dxs[row * n + i] = (dy[i] * w[i] - shift - unit(i) * stretch) * rstd;
          dw[i] += dy[i] * unit(i);
          db[i] += dy[i];
        }
      }
    });
  });
  for (int64_t piece = 1; piece < bands; ++piece) {
    for (int64_t i = 0; i < 2 * n; ++i) sums[i] += sums[piece * 2 * n + i];
  }
  Store(t.dweight, sums);
  Store(t.dbias, sums + n);
}

// Checks that `normalised` ends the shape of `x`, and returns the length of a row.
int64_t RowLength(In x, const Shape& normalised) {
  const int first = x->rank - std::ssize(normalised);
  Require(first >= 0 && first < x->rank &&
              std::equal(normalised.begin(), normalised.end(), &x->dims[first]),
          "the normalised shape is not the end of the input's");
  Require(x->size(first, x->rank) > 0, "a row is empty");
  return x->size(first, x->rank);
}

void RequireParameters(In x, const Shape& normalised, In weight, In bias) {
  for (In parameter : {weight, bias}) {
    if (parameter == nullptr) continue;
    RequireType(parameter, {x->type, ACL_FLOAT});
    RequireShape(parameter, normalised);
  }
  if (weight && bias) RequireSameType(weight, bias);
}

// A statistic has one number for each row.
void RequireStatistic(In statistic, In x, size_t normalised_rank, Types types) {
  if (statistic == nullptr) return;
  Shape shape = x->shape();
  std::fill(shape.end() - normalised_rank, shape.end(), 1);
  RequireShape(statistic, shape);
  RequireType(statistic, types);
}

void ListLayerNorm(InnerKernels& kernels, In x, int64_t n, In weight, In bias, In mean, In rstd) {
  const aclDataType parameters = weight ? weight->type : bias ? bias->type : x->type;
  const bool newer = (x->type == ACL_BF16 && parameters == ACL_BF16 && (n == 1024 || n == 4096)) ||
                     (n < 64 && n * SizeOf(x->type) % 32 != 0);
  kernels.Run("Fill", !weight + !bias);
  kernels.Usual(newer ? "LayerNormV4" : "LayerNormV3");
  for (In statistic : {mean, rstd}) {
    if (statistic) kernels.Cast(newer ? ACL_FLOAT : parameters, statistic->type);
  }
}

}  // namespace

aclnnStatus aclnnLayerNormGetWorkspaceSize(In x, Ints normalised, In weight, In bias,
                                           double epsilon, Out y, Out mean, Out rstd,
                                           uint64_t* size, aclOpExecutor** executor) {
  const std::vector<Operand> operands{x, Optional(weight), Optional(bias),
                                      y, Optional(mean),   Optional(rstd)};
  const auto check = [&] {
    Require(normalised != nullptr, "the normalised shape is null", ACLNN_ERR_PARAM_NULLPTR);
    RequireAlike({x, y}, kFloats);
    const int64_t n = RowLength(x, normalised->values);
    RequireParameters(x, normalised->values, weight, bias);
    for (In statistic : {mean, rstd}) {
      RequireStatistic(statistic, x, normalised->values.size(), {x->type, ACL_FLOAT});
    }
    return [=](Views t) { Normalise({t[0], t[1], t[2], t[3], t[4], t[5]}, n, epsilon, true); };
  };
  const auto inner = [&](InnerKernels& kernels) {
    ListLayerNorm(kernels, x, RowLength(x, normalised->values), weight, bias, mean, rstd);
  };
  return Prepare(__func__, operands, size, executor, check, {.inner = inner});
}

aclnnStatus aclnnRmsNormGetWorkspaceSize(In x, In weight, double epsilon, Out y, Out rstd,
                                         uint64_t* size, aclOpExecutor** executor) {
  return Prepare(__func__, {x, weight, y, rstd}, size, executor, [&] {
    RequireAlike({x, y}, kFloats);
    RequireDense({y, rstd});  // A generated operator ignores the strides of its outputs.
    const int64_t n = RowLength(x, weight->shape());
    RequireParameters(x, weight->shape(), weight, nullptr);
    RequireStatistic(rstd, x, weight->rank, {ACL_FLOAT});
    Require(epsilon >= 0, "epsilon is negative");
    return [=](Views t) { Normalise({t[0], t[1], {}, t[2], {}, t[3]}, n, epsilon, false); };
  });
}

aclnnStatus aclnnAddRmsNormGetWorkspaceSize(In a, In b, In weight, double epsilon, Out y, Out rstd,
                                            Out sum, uint64_t* size, aclOpExecutor** executor) {
  return Prepare(__func__, {a, b, weight, y, rstd, sum}, size, executor, [&] {
    RequireAlike({a, b, y, sum}, kFloats);
    RequireDense({y, rstd, sum});  // Only from 9.0 does it heed the strides of its outputs.
    RequireSameType(a, weight);
    Require(a->size() > 0, "the input is empty");
    const int64_t n = RowLength(a, weight->shape());
    RequireStatistic(rstd, a, weight->rank, {ACL_FLOAT});
    Require(epsilon >= 0, "epsilon is negative");
    return [=](Views t) { AddAndNormalise(t, n, epsilon); };
  });
}

aclnnStatus aclnnLayerNormBackwardGetWorkspaceSize(In dy, In x, Ints normalised, In mean, In rstd,
                                                   In weight, In bias, Bools wanted, Out dx,
                                                   Out dweight, Out dbias, uint64_t* size,
                                                   aclOpExecutor** executor) {
  const std::vector<Operand> operands{
      dy, x, mean, rstd, Optional(weight), Optional(bias), dx, Optional(dweight), Optional(dbias)};
  const auto check = [&] {
    Require(normalised && wanted, "an array is null", ACLNN_ERR_PARAM_NULLPTR);
    Require(wanted->values.size() == 3, "the mask does not have three flags");
    Require(wanted->values == std::vector<bool>{true, dweight != nullptr, dbias != nullptr},
            "the mask does not say which outputs are given", ACLNN_ERR_PARAM_NULLPTR);
    RequireAlike({dy, x, dx}, kFloats);
    Require(x->size() > 0, "the input is empty");
    const int64_t n = RowLength(x, normalised->values);
    RequireParameters(x, normalised->values, weight, bias);
    RequireParameters(x, normalised->values, weight, dweight);
    RequireParameters(x, normalised->values, weight, dbias);
    RequireAlike({mean, rstd}, kFloats);
    RequireStatistic(mean, x, normalised->values.size(), {x->type, ACL_FLOAT});
    return [=](Views t) { PullBack({t[0], t[1], t[2], t[3], t[4], t[6], t[7], t[8]}, n); };
  };
  const auto inner = [&](InnerKernels& kernels) {
    for (In input : {dy, x, mean, rstd, weight}) kernels.Read(input);
    kernels.Run("Fill", weight == nullptr);
    kernels.Run("LayerNormGradV3");
    for (In wide : std::initializer_list<In>{mean, rstd, dweight, dbias}) {
      if (wide) kernels.Cast(wide->type, ACL_FLOAT);
    }
    kernels.WriteOutputs();
  };
  return Prepare(__func__, operands, size, executor, check, {.inner = inner});
}

aclnnStatus aclnnRmsNormGradGetWorkspaceSize(In dy, In x, In rstd, In weight, Out dx, Out dweight,
                                             uint64_t* size, aclOpExecutor** executor) {
  return Prepare(__func__, {dy, x, rstd, weight, dx, dweight}, size, executor, [&] {
    RequireAlike({dy, x, dx}, kFloats);
    RequireDense({dx, dweight});
    Require(x->size() > 0, "an empty input is not modelled");
    const int64_t n = RowLength(x, weight->shape());
    RequireParameters(x, weight->shape(), weight, nullptr);
    RequireStatistic(rstd, x, weight->rank, {ACL_FLOAT});
    RequireType(dweight, {ACL_FLOAT});
    RequireShape(dweight, weight->shape());
    return [=](Views t) { PullBack({t[0], t[1], {}, t[2], t[3], t[4], t[5], {}}, n); };
  });
}

}  // namespace sim

// Cross entropy and AdamW, after loss/ and optim/ in ops-nn.
#include <cmath>

#include "simulator/abi/operator.h"
#include "simulator/arrays/fold.h"
#include "simulator/arrays/indices.h"
#include "simulator/arrays/vector_math.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

// Calls `row(index, label, classes, in, out)` for each example, in float32.
template <class Row>
void EachExample(const View& input, const View& targets, const View& output, Row row) {
  const int64_t classes = input.dims[1];
  const Indices labels(targets, classes);
  ParallelFor(input.dims[0], kGrain / kRowCost / classes, [&](int64_t begin, int64_t end) {
    // A few rows at a time, so that a copy of 16-bit floats stays in the cache.
    for (int64_t first = begin, count; first < end; first += count) {
      count = std::min(kGrain / classes + 1, end - first);
      const DenseInput in(input.Slice(0, first, count));
      const DenseOutput out(output.Slice(0, first, count));
      Vectorised([=, label = labels.data(), x = in.as<float>(), y = out.as<float>()] {
        for (int64_t i = 0; i < count; ++i) {
          row(first + i, label[first + i], classes, x + i * classes, y + i * classes);
        }
      });
    }
  });
}

// Unlike aclnnLogSoftmax, it subtracts the maximum and the logarithm together.
void CrossEntropy(const View& logits, const View& labels, const View& loss, const View& log_p) {
  const DenseOutput result(loss);
  const auto row = [losses = result.as<float>()](int64_t example, int64_t label, int64_t n,
                                                 const float* x, float* __restrict y) {
    const float greatest = Fold<Greatest>(n, [=](int64_t i) { return x[i]; });
    for (int64_t i = 0; i < n; ++i) y[i] = math::Exp(x[i] - greatest);
    const float log_total = greatest + math::Log(Total(n, [=](int64_t i) { return y[i]; }));
    for (int64_t i = 0; i < n; ++i) y[i] = x[i] - log_total;
    losses[example] = -y[label];
  };
  EachExample(logits, labels, log_p, row);
}

void PullBackCrossEntropy(const View& dloss, const View& log_p, const View& labels,
                          const View& dlogits) {
  const DenseInput cotangent(dloss);
  const auto row = [weights = cotangent.as<float>()](int64_t example, int64_t label, int64_t n,
                                                     const float* x, float* __restrict y) {
    const float weight = weights[example];
    for (int64_t i = 0; i < n; ++i) y[i] = math::Exp(x[i]) * weight;
    y[label] -= weight;
  };
  EachExample(log_p, labels, dlogits, row);
}

struct LossOptions {
  In class_weights;
  const char* reduction;
  int64_t ignored;
  double smoothing, z_loss;
};

void RequireCrossEntropy(In input, In labels, In loss, In output, const LossOptions& options) {
  RequireAlike({input, output}, kFloats);
  Require(input->rank == 2 && input->size() > 0, "the input is empty, or is not a matrix");
  RequireType(labels, {ACL_INT64});  // The page also lists int32, but no 910B has that kernel.
  RequireSameType(loss, input);
  for (In vector : {labels, loss}) RequireShape(vector, {input->dims[0]});
  RequireAbsent({options.class_weights}, "weights of classes");
  Require(options.reduction && options.reduction == std::string_view("none"),
          "only the reduction none is modelled");
  Require(options.ignored < 0 && options.smoothing == 0 && options.z_loss == 0,
          "ignored labels, smoothing and the z-loss are not modelled");
}

struct AdamW {
  float rate, beta1, beta2, decay, epsilon;
};

// In the card's order of operations, which is torch's.
void StepAdamW(AdamW of, const View& p, const View& m, const View& v, const View& gradient,
               const View& count) {
  const float step = 1 + (count.type == ACL_FLOAT ? *reinterpret_cast<float*>(count.data)
                                                  : *reinterpret_cast<int64_t*>(count.data));
  const float stride = of.rate / (1 - std::pow(of.beta1, step));
  const float correction = 1 / std::sqrt(1 - std::pow(of.beta2, step));
  const float kept = 1 - of.rate * of.decay;
  const DenseInput weights(p), means(m), squares(v), gradients(gradient);
  ParallelFor(p.size(), kGrain, [&](int64_t begin, int64_t end) {
    Vectorised([=, w = weights.as<float>(), mean = means.as<float>(), square = squares.as<float>(),
                g = gradients.as<float>()] {
#pragma GCC ivdep
      for (int64_t i = begin; i < end; ++i) {
        mean[i] += (g[i] - mean[i]) * (1 - of.beta1);
        square[i] = square[i] * of.beta2 + g[i] * g[i] * (1 - of.beta2);
        w[i] = w[i] * kept - mean[i] / (std::sqrt(square[i]) * correction + of.epsilon) * stride;
      }
    });
  });
  for (auto [tensor, copy] : {std::pair{p, weights.view}, {m, means.view}, {v, squares.view}}) {
    if (copy.data != tensor.data) CopyRounding(tensor, copy);
  }
}

}  // namespace

aclnnStatus aclnnCrossEntropyLossGetWorkspaceSize(In logits, In labels, In class_weights,
                                                  char* reduction, int64_t ignored,
                                                  double smoothing, double z_scale, bool returns_z,
                                                  Out loss, Out log_p, Out z_loss, Out log_total,
                                                  uint64_t* size, aclOpExecutor** executor) {
  const std::vector<Operand> operands{logits, labels,   Optional(class_weights), loss, log_p,
                                      z_loss, log_total};
  return Prepare(__func__, operands, size, executor, [&] {
    RequireCrossEntropy(logits, labels, loss, log_p,
                        {class_weights, reduction, ignored, smoothing, z_scale});
    RequireDense({logits, labels});  // Only from 9.0 does it copy a strided input.
    RequireDense({loss, log_p, z_loss, log_total});
    Require(!returns_z, "a 910B has no z-loss");
    for (In unused : {z_loss, log_total}) {
      RequireSameType(unused, logits);
      if (unused->size() > 0) RequireShape(unused, loss->shape());
    }
    return [](Views t) {
      CrossEntropy(t[0], t[1], t[3], t[4]);
      Poison(t[5]), Poison(t[6]);
    };
  });
}

aclnnStatus aclnnCrossEntropyLossGradGetWorkspaceSize(In dloss, In log_p, In labels,
                                                      In class_weights, In dz_loss, In log_total,
                                                      char* reduction, int64_t ignored,
                                                      double smoothing, double z_scale, Out dlogits,
                                                      uint64_t* size, aclOpExecutor** executor) {
  const std::vector<Operand> operands{
      dloss,  log_p, labels, Optional(class_weights), Optional(dz_loss), Optional(log_total),
      dlogits};
  return Prepare(__func__, operands, size, executor, [&] {
    RequireCrossEntropy(log_p, labels, dloss, dlogits,
                        {class_weights, reduction, ignored, smoothing, z_scale});
    RequireDense({dlogits});
    RequireAbsent({dz_loss, log_total}, "the z-loss's inputs");
    return [](Views t) { PullBackCrossEntropy(t[0], t[1], t[2], t[6]); };
  });
}

aclnnStatus aclnnApplyAdamWV2GetWorkspaceSize(Out p, Out m, Out v, Out greatest_v, In gradient,
                                              In count, float rate, float beta1, float beta2,
                                              float decay, float epsilon, bool amsgrad,
                                              bool maximise, uint64_t* size,
                                              aclOpExecutor** executor) {
  const auto check = [&] {
    Require(!greatest_v && !amsgrad && !maximise, "AMSGrad and maximising are not modelled");
    RequireAlike({p, m, v}, kFloats);
    RequireType(gradient, p->type == ACL_FLOAT ? kFloats : Types{p->type});
    RequireShape(gradient, p->shape());
    RequireType(count, {ACL_INT64, ACL_FLOAT});
    Require(count->size() == 1, "the step is not one element");
    return [of = AdamW{rate, beta1, beta2, decay, epsilon}](Views t) {
      StepAdamW(of, t[0], t[1], t[2], t[4], t[5]);
    };
  };
  const auto inner = [&](InnerKernels& kernels) {
    kernels.ReadInputs();
    kernels.Run("ApplyAdamWV2");
    for (In state : {p, m, v}) kernels.Read(state), kernels.Move(state, state);
  };
  return Prepare(__func__, {p, m, v, Optional(greatest_v), gradient, count}, size, executor, check,
                 {.inner = inner});
}

}  // namespace sim

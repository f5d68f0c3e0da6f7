#include <algorithm>

#include "simulator/abi/operator.h"
#include "simulator/arrays/dense.h"
#include "simulator/arrays/windows.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

Triple TripleOf(Ints array, int64_t least) {
  Require(array != nullptr, "an array is null", ACLNN_ERR_PARAM_NULLPTR);
  const std::vector<int64_t>& v = array->values;
  Require(v.size() == 1 || v.size() == 3, "an array's length is not 1 or 3");
  Require(std::ranges::min(v) >= least, "a kernel, stride or padding is too small");
  return v.size() == 1 ? Triple{v[0], v[0], v[0]} : Triple{v[0], v[1], v[2]};
}

// The windows of a call, once it has been checked.
class Pooling : public Windows {
 public:
  Pooling(In whole, In pooled, Ints sizes, Ints steps, Ints margins, bool ceil_mode) {
    kernel = TripleOf(sizes, 1);
    stride = steps && steps->values.empty() ? kernel : TripleOf(steps, 1);
    padding = TripleOf(margins, 0);
    RequireType(whole, kFloats);
    RequireSameType(whole, pooled);
    Require(whole->rank == 4 || whole->rank == 5, "the rank is not 4 or 5");
    Require(whole->format == pooled->format &&
                (whole->format == ACL_FORMAT_ND || whole->format == ACL_FORMAT_NCDHW),
            "the format is not ND or NCDHW");
    Require(whole->size() > 0, "a tensor is empty");
    const int first = whole->rank - 3;
    Shape shape = whole->shape();
    for (int i = 0; i < 3; ++i) {
      Require(padding[i] <= kernel[i] / 2, "a padding is above half the kernel");
      in[i] = shape[first + i];
      Require(kernel[i] <= in[i], "the kernel is larger than the input");
      const int64_t room = in[i] + 2 * padding[i] - kernel[i];
      out[i] = (room + (ceil_mode ? stride[i] - 1 : 0)) / stride[i] + 1;
      out[i] -= (out[i] - 1) * stride[i] >= in[i] + padding[i];
      shape[first + i] = out[i];
    }
    RequireShape(pooled, shape);
    channels = whole->rank == 5 && whole->strides[1] == 1 ? whole->dims[1] : 1;
    features_ = whole->dims[first - 1];
    planes = whole->size(0, first) / channels;
  }

  // Calls `body(windows, tensors)` on bands of the first axis, so that what is widened
  // stays in the cache. The tensors' axes are in the order of the dense arrays.
  template <class Body>
  void ForEachBand(Views tensors, Body body) const {
    const int64_t count = tensors[0].dims[0], planes_in_each = planes / count;
    const int64_t least = std::max(kBundle, kGrain / (in_plane() * channels));
    const int64_t band =
        (least + kBundle * planes_in_each - 1) / (kBundle * planes_in_each) * kBundle;
    const bool widens = kHalves.Has(tensors[0].type);
    const int64_t bands =
        widens && count >= 2 * ThreadCount() * band ? (count + band - 1) / band : 1;
    ParallelEach(bands, [&](int64_t i) {
      const int64_t length = i + 1 < bands ? band : count - i * band;
      std::vector<View> parts;
      for (const View& tensor : tensors) {
        const View part = tensor.Slice(0, i * band, length);
        parts.push_back(channels > 1 ? part.Permute(std::array{0, 2, 3, 4, 1}) : part);
      }
      Windows windows = *this;
      windows.planes = length * planes_in_each;
      body(windows, parts);
    });
  }

  // Whether a card averages with the channels last, and so transposes there and back.
  bool AveragesChannelsLast(bool backward) const {
    if (kernel[1] * kernel[2] * stride[1] * stride[2] == 1) return false;
    const int64_t count = planes * channels, window = kernel[0] * kernel[1] * kernel[2];
    if (backward) return count < 12 || count >= 256;
    const bool small = kernel[2] <= 16 && kernel[0] * kernel[1] * ((kernel[2] + 7) / 8 * 8) <= 128;
    const bool huge = std::ranges::max(kernel) > 1024 && window > 10240 &&
                      out_plane() * window > 10'000'000'000 && features_ < 64;
    return !(small && count > 256 && count < 960) && !huge;
  }

 private:
  int64_t features_;
};

float Divisor(int64_t divisor_override) {
  Require(divisor_override != 0, "only a divisorOverride is modelled");
  return divisor_override;
}

void RequirePositions(const Windows& windows, In indices, In pooled, Ints dilation) {
  Require(TripleOf(dilation, 1) == Triple{1, 1, 1}, "the dilation is not 1");
  RequireType(indices, {ACL_INT32});
  RequireShape(indices, pooled->shape());
  Require(indices->format == pooled->format, "the formats differ");
  Require(windows.in_plane() <= INT32_MAX, "a plane is too large for int32 indices");
}

}  // namespace

aclnnStatus aclnnAvgPool3dGetWorkspaceSize(In self, Ints kernel, Ints stride, Ints padding,
                                           bool ceil_mode, bool, int64_t divisor_override, Out out,
                                           uint64_t* size, aclOpExecutor** executor) {
  const auto check = [&] {
    const Pooling windows(self, out, kernel, stride, padding, ceil_mode);
    return [windows, divisor = Divisor(divisor_override)](Views t) {
      windows.ForEachBand(t, [=](const Windows& band, Views t) {
        const DenseInput input(t[0]);
        const DenseOutput output(t[1]);
        Average(band, input.as<float>(), divisor, output.as<float>());
      });
    };
  };
  const auto inner = [&](InnerKernels& kernels) {
    kernels.Usual("AvgPool3D");
    const Pooling windows(self, out, kernel, stride, padding, ceil_mode);
    if (windows.AveragesChannelsLast(/*backward=*/false)) kernels.Run("Transpose", 2);
  };
  return Prepare(__func__, {self, out}, size, executor, check, {.inner = inner});
}

aclnnStatus aclnnAvgPool3dBackwardGetWorkspaceSize(In grad_output, In self, Ints kernel,
                                                   Ints stride, Ints padding, bool ceil_mode, bool,
                                                   int64_t divisor_override, Out out,
                                                   uint64_t* size, aclOpExecutor** executor) {
  const auto check = [&] {
    const Pooling windows(out, grad_output, kernel, stride, padding, ceil_mode);
    RequireSameType(self, out);
    RequireShape(self, out->shape());
    return [windows, divisor = Divisor(divisor_override)](Views t) {
      windows.ForEachBand(t, [=](const Windows& band, Views t) {
        const DenseInput input(t[0]);
        const DenseOutput output(t[2]);
        PullBackAverage(band, input.as<float>(), divisor, output.as<float>());
      });
    };
  };
  const auto inner = [&](InnerKernels& kernels) {
    kernels.Usual("AvgPool3DGrad");
    const Pooling windows(out, grad_output, kernel, stride, padding, ceil_mode);
    if (windows.AveragesChannelsLast(/*backward=*/true)) kernels.Run("Transpose", 2);
  };
  return Prepare(__func__, {grad_output, self, out}, size, executor, check, {.inner = inner});
}

// The vendor's kernels keep the first of equals. Its pages exclude NaN and -inf from the input, so
// here NaN loses, and a window of nothing else has no position.
aclnnStatus aclnnMaxPool3dWithArgmaxGetWorkspaceSize(In self, Ints kernel, Ints stride,
                                                     Ints padding, Ints dilation, bool ceil_mode,
                                                     Out out, Out indices, uint64_t* size,
                                                     aclOpExecutor** executor) {
  const auto check = [&] {
    const Pooling windows(self, out, kernel, stride, padding, ceil_mode);
    RequirePositions(windows, indices, out, dilation);
    return [windows](Views t) {
      windows.ForEachBand(t, [](const Windows& band, Views t) {
        const DenseInput input(t[0]);
        const DenseOutput values(t[1]), positions(t[2]);
        Maximise(band, input.as<float>(), values.as<float>(), positions.as<int32_t>());
      });
    };
  };
  return Prepare(__func__, {self, out, indices}, size, executor, check,
                 {.kernel = "MaxPool3DWithArgmaxV2"});
}

aclnnStatus aclnnMaxPool3dWithArgmaxBackwardGetWorkspaceSize(In grad_output, In self, In indices,
                                                             Ints kernel, Ints stride, Ints padding,
                                                             Ints dilation, bool ceil_mode, Out out,
                                                             uint64_t* size,
                                                             aclOpExecutor** executor) {
  const auto check = [&] {
    const Pooling windows(out, grad_output, kernel, stride, padding, ceil_mode);
    RequirePositions(windows, indices, grad_output, dilation);
    RequireSameType(self, out);
    RequireShape(self, out->shape());
    return [windows](Views t) {
      windows.ForEachBand(t, [](const Windows& band, Views t) {
        const DenseInput input(t[0]), positions(t[2]);
        const DenseOutput output(t[3]);
        PullBackMaximum(band, input.as<float>(), positions.as<int32_t>(), output.as<float>());
      });
    };
  };
  return Prepare(__func__, {grad_output, self, indices, out}, size, executor, check,
                 {.kernel = "MaxPool3DGradWithArgmax"});
}

}  // namespace sim

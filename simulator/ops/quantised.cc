// After matmul/quant_batch_matmul_v3 and matmul/weight_quant_batch_matmul_v2 in ops-nn.
#include <algorithm>
#include <cmath>

#include "simulator/abi/operator.h"
#include "simulator/arrays/dense.h"
#include "simulator/arrays/map.h"
#include "simulator/inner/products.h"
#include "simulator/products/integers.h"

namespace sim {
namespace {

constexpr int64_t kLongestStoredRow = 65535;

void RequireStoredMatrix(In x) {
  Require(x->size() > 0, "a tensor is empty");
  Require(x->contiguous() || IsSwapped(x), "a matrix is neither contiguous nor transposed");
  Require(x->dims[x->rank - 1 - IsSwapped(x)] <= kLongestStoredRow, "a last axis is above 65535");
}

void RequireOutputScales(In scale, In token_scale, In y) {
  const int64_t m = y->dims[y->rank - 2], n = y->dims[y->rank - 1];
  RequireType(y, kHalves | Types{ACL_INT32});
  RequireType(scale, y->type == ACL_FLOAT16 ? Types{ACL_FLOAT} : Types{ACL_FLOAT, ACL_BF16});
  Require(scale->shape() == Shape{1} || scale->shape() == Shape{n},
          "the scale has the wrong shape");
  Require(token_scale ? y->type != ACL_INT32 : y->type != ACL_FLOAT16,
          "float16 needs a scale for each token, and int32 takes none");
  if (token_scale == nullptr) return;
  Require(y->rank == 2, "scales for the tokens of a batch are not modelled");
  RequireType(token_scale, {ACL_FLOAT});
  RequireShape(token_scale, {m});
}

void MultiplyAndScale(const View& a, const View& b, const View& scale, const View& token_scale,
                      const View& y) {
  if (y.type == ACL_INT32) return MultiplyBytes(a, b, y);  // The card ignores the scale too.
  const Scratch memory(y.size() * sizeof(int32_t));
  const View sums = View::Dense(memory.as<char>(), ACL_INT32, y.shape());
  MultiplyBytes(a, b, sums);
  float one = 1;
  const View rows = token_scale.data ? View::Dense(token_scale.data, ACL_FLOAT, Shape{y.dims[0], 1})
                                     : View::Dense(&one, ACL_FLOAT, {});
  Map<float, int32_t, float, float>([](int32_t sum, float s, float t) { return sum * s * t; }, y,
                                    std::array{sums, scale, rows});
}

void RequireWeightScales(In scale, bool transposed, int64_t k, int64_t n, int64_t group) {
  if (group == 0) {
    const std::array shapes{Shape{1}, Shape{1, 1}, Shape{n}, Shape{1, n}};
    Require(std::ranges::count(shapes, scale->shape()) > 0, "the scale has the wrong shape");
    return RequireDense({scale});
  }
  Require(group >= 32 && group < k && group % 32 == 0,
          "the group's size is not a multiple of 32 below k");
  RequireShape(scale, {(k + group - 1) / group, n});
  // The library reads them in the weight's order, whatever their own strides.
  Require((transposed ? scale->Permute(std::array{1, 0}) : View(*scale)).contiguous(),
          "the scales do not lie as the weight does");
}

// For a few rows, the library multiplies integers: it splits each float into two int8 or three
// int4, which count from the largest in its row or its group. A few exact shapes do so for int8 in
// groups of 64, which stand for all here.
bool QuantisesRows(In x, In w, In scale, int64_t n, int64_t group) {
  const int64_t m = x->dims[0], k = x->dims[1];
  const bool int4 = w->type == ACL_INT32;
  if (group == 0) {
    return scale->size() > 1 && m <= 64 && k % 32 == 0 && n % 32 == 0 && (!int4 || IsSwapped(w));
  }
  return (group == 64 || (int4 && group == 128)) && !IsSwapped(w) && m <= group / 8 &&
         k % group == 0 && n % 64 == 0;
}

void QuantiseGroups(std::span<float> x, int64_t group, bool int4) {
  const float steps = int4 ? 7.49f * 14.98f * 14.98f : 127.f * 254.f;
  for (size_t first = 0; first < x.size(); first += group) {
    const std::span<float> part = x.subspan(first, group);
    const float most = std::abs(std::ranges::max(part, {}, [](float y) { return std::abs(y); }));
    for (float& y : part) y = most == 0 ? y : std::round(y / most * steps) / steps * most;
  }
}

}  // namespace

aclnnStatus aclnnQuantMatmulV5GetWorkspaceSize(In a, In b, In token_scale, In scale, In y_scale,
                                               In a_offset, In b_offset, In y_offset, In bias,
                                               bool transposes_a, bool transposes_b, int64_t group,
                                               Out y, uint64_t* size, aclOpExecutor** executor) {
  const std::vector<Operand> operands{a,
                                      b,
                                      Optional(token_scale),
                                      scale,
                                      Optional(y_scale),
                                      Optional(a_offset),
                                      Optional(b_offset),
                                      Optional(y_offset),
                                      Optional(bias),
                                      y};
  const auto check = [&] {
    RequireAbsent({y_scale, a_offset, b_offset, y_offset, bias},
                  "offsets, biases and quantised outputs");
    Require(group == 0, "scales by group are not modelled");
    Require(!transposes_a && !transposes_b, "transposes are modelled only as views");
    Require((a->rank == 2 || a->rank == 3) && b->rank == a->rank,
            "only ranks 2 and 3 are modelled");
    for (In x : {a, b}) RequireType(x, {ACL_INT8}), RequireStoredMatrix(x);
    Shape weight = a->shape(), result = a->shape();
    weight[a->rank - 2] = weight.back();
    weight.back() = result.back() = b->dims[b->rank - 1];
    RequireShape(b, weight);
    RequireShape(y, result);
    RequireOutputScales(scale, token_scale, y);
    RequireDense({scale, token_scale});
    return [](Views t) { MultiplyAndScale(t[0], t[1], t[3], t[2], t[9]); };
  };
  const auto inner = [](InnerKernels& kernels) {
    kernels.Run("QuantBatchMatmulV3");
    kernels.WriteOutputs();
  };
  return Prepare(__func__, operands, size, executor, check, {.inner = inner});
}

aclnnStatus aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(In x, In w, In scale, In offset,
                                                          In output_scale, In output_offset,
                                                          In bias, int group, Out y, uint64_t* size,
                                                          aclOpExecutor** executor) {
  const std::vector<Operand> operands{x,
                                      w,
                                      scale,
                                      Optional(offset),
                                      Optional(output_scale),
                                      Optional(output_offset),
                                      Optional(bias),
                                      y};
  const auto check = [&] {
    RequireAbsent({output_scale, output_offset, bias}, "quantised outputs and biases");
    RequireType(x, kHalves);
    RequireType(w, {ACL_INT8, ACL_INT32});
    for (In other : {scale, In{y}}) RequireSameType(x, other);
    Require(x->rank == 2 && w->rank == 2, "a tensor has the wrong rank");
    for (In matrix : {x, w}) RequireStoredMatrix(matrix);
    const bool transposed = IsSwapped(w);
    Shape unpacked = w->shape();
    if (w->type == ACL_INT32) unpacked[!transposed] *= 8;
    const int64_t k = unpacked[0], n = unpacked[1];
    Require(k == x->dims[1], "the inner dimensions differ");
    Require(std::max(k, n) <= kLongestStoredRow, "an axis of the weight is above 65535");
    RequireShape(y, {x->dims[0], n});
    RequireDense({y});
    RequireWeightScales(scale, transposed, k, n, group);
    if (offset)
      RequireAlike({scale, offset}, kHalves), RequireWeightScales(offset, transposed, k, n, group);
    // The library retypes the view, and then counts its offset in nibbles.
    Require(w->type != ACL_INT32 || w->offset == 0, "packed int4 is misread at an offset");
    const bool quantises = QuantisesRows(x, w, scale, n, group);
    return [=](Views t) {
      const QuantisedMatrix weight{t[1], transposed, t[2], t[3], group ? group : k};
      if (!quantises) return MultiplyQuantised(t[0], weight, t[7]);
      std::vector<float> numbers(t[0].size());
      const View rows = View::Dense(numbers.data(), ACL_FLOAT, t[0].shape());
      CopyRounding(rows, t[0]);
      QuantiseGroups(numbers, weight.group, t[1].type == ACL_INT32);
      MultiplyQuantised(rows, weight, t[7]);
    };
  };
  const auto inner = [](InnerKernels& kernels) { kernels.Run("WeightQuantBatchMatmulV2"); };
  return Prepare(__func__, operands, size, executor, check, {.inner = inner});
}

}  // namespace sim

// After matmul/common, matmul/mat_mul_v3 and conv/convolution_{forward,backward} in ops-nn. Left
// out are the exact shapes of single customers' models, for which those have special cases.
#include "simulator/inner/products.h"

#include <algorithm>

#include "simulator/abi/config.h"
#include "simulator/arrays/numeric.h"

namespace sim {
namespace {

void ReadMatrices(InnerKernels& kernels, In a, In b) {
  for (In x : {a, b}) {
    if (!IsSwapped(x)) kernels.Read(x);
  }
}

int CubeCores() {
  const auto is = [](const char* chip) { return config().chip.starts_with(chip); };
  return is("Ascend910B3") || is("Ascend910B4") || is("Ascend910_936") || is("Ascend910_937") ? 20
                                                                                              : 24;
}

// Whether 16-bit operands are too awkward to be tiled as they are read.
bool NeedsNzFormat(In a, In b) {
  const int64_t m = a->dims[0], k = a->dims[1], n = b->dims[1];
  const bool swapped_a = IsSwapped(a), swapped_b = IsSwapped(b);
  const auto suits = [](int64_t inner) { return inner < 128 ? inner % 16 == 0 : inner <= 65535; };
  const bool small = std::max(a->size(), b->size()) <= 65535;
  const bool split_among_cores =
      k >= 15000 && (m / 128) * (n / 128) < CubeCores() / 2 && (swapped_a || !swapped_b);
  const bool split_in_a_core = k >= 27392 && k >= 2 * std::max(m, n) &&
                               (k % 128 == 0 || 2 * (a->size() + b->size()) <= INT32_MAX);
  return !small && k != 1 && !split_among_cores && !split_in_a_core &&
         !(suits(swapped_a ? m : k) && suits(swapped_b ? k : n));
}

void ListMmKernel(InnerKernels& kernels, In a, In b, bool biased, aclDataType result) {
  ReadMatrices(kernels, a, b);
  const int64_t k = a->dims[1], n = b->dims[1];
  // The library looks for the rows of a by whether b is swapped.
  const int64_t m = a->dims[IsSwapped(a) != IsSwapped(b)];
  const bool outer = k == 1 && !biased && result == a->type &&
                     (result != ACL_BF16 || (n <= 4000 && m * n >= 10000));
  kernels.Run(outer ? "Mul" : "MatMul");
  const bool of_halves = kHalves.Has(config().release < 901 ? a->type : result);
  if (of_halves && NeedsNzFormat(a, b)) kernels.Run("TransData", n % 256 ? 3 : 2);
}

void ListBatchKernel(InnerKernels& kernels, aclDataType type, int64_t k, int64_t n) {
  kernels.Run(k == 1 && (type != ACL_BF16 || n <= 4000) ? "Mul" : "BatchMatMul");
}

bool AllAre(Ints array, int64_t value) {
  return std::ranges::count(array->values, value) == std::ssize(array->values);
}

bool IsPlain(const ConvolutionCall& call) {
  return call.groups == 1 && AllAre(call.padding, 0) && AllAre(call.dilation, 1);
}

// A kernel as large as the input makes a matrix product.
bool IsProduct(const ConvolutionCall& call) {
  const In x = call.input;
  return IsPlain(call) && x->rank > 3 &&
         std::equal(&x->dims[2], &x->dims[x->rank], &call.weight->dims[2]);
}

// A grouped weight, or its gradient, changes its format in two steps.
int WeightConversions(const ConvolutionCall& call) { return call.groups > 1 ? 2 : 1; }

}  // namespace

bool IsSwapped(In x) {
  const int rows = x->rank - 2, columns = x->rank - 1;
  return x->strides[rows] == 1 && x->strides[columns] == x->dims[rows] &&
         x->size(rows, x->rank) > 1 && (x->rank == 2 || x->strides[0] == x->size(1, 3));
}

void ListMm(InnerKernels& kernels, In a, In b, In addend, In out, int8_t cube_math_type) {
  kernels.Read(addend);
  if (a->dims[1] == 0 && addend) {
    if (addend->shape() == out->shape()) return kernels.Move(addend, out);
    kernels.Run("BroadcastTo");
  } else if (a->dims[1] == 0) {
    kernels.Run("Fill");
    kernels.Cast(a->type, out->type);
  } else if (addend == nullptr) {
    ListMmKernel(kernels, a, b, false, out->type);
  } else if (addend->size() == b->dims[1] && addend->dims[addend->rank - 1] == b->dims[1]) {
    kernels.Run("Cast", addend->type == ACL_BF16);
    ListMmKernel(kernels, a, b, true, out->type);
  } else {
    const aclDataType sum = cube_math_type == 0 ? ACL_FLOAT : out->type;
    ListMmKernel(kernels, a, b, false, sum);
    kernels.Cast(addend->type, sum);
    kernels.Run("Add");
    kernels.Cast(sum, out->type);
  }
  kernels.Write(out);
}

void ListBatchMatMul(InnerKernels& kernels, In a, In b, In out) {
  if (a->dims[2] == 0) {
    kernels.Run("Fill");
  } else {
    ReadMatrices(kernels, a, b);
    if (a->dims[2] == 1 && a->type != out->type) kernels.Run("Cast", 2);
    ListBatchKernel(kernels, a->type, a->dims[2], b->dims[2]);
  }
  kernels.Write(out);
}

void ListConvolution(InnerKernels& kernels, const ConvolutionCall& call, bool transposed) {
  const In x = call.input, weight = call.weight;
  kernels.ReadInputs();
  if (transposed) {
    kernels.Run(x->rank == 5 ? "Conv3DTranspose" : "Conv2DTranspose");
    kernels.Run("TransData", 2 + WeightConversions(call));
  } else if (IsProduct(call)) {
    ListBatchKernel(kernels, x->type, x->size(1, x->rank), weight->dims[0]);
  } else {
    const bool pointwise = x->rank == 5 && IsPlain(call) && AllAre(call.stride, 1) &&
                           weight->size(2, 5) == 1 && x->size(2, 5) < 65536;
    kernels.Run(x->rank == 5 ? "Conv3D" : "Conv2D");
    kernels.Run("TransData", pointwise ? 0 : 2 + WeightConversions(call));
  }
  kernels.WriteOutputs();
}

void ListWeightGradient(InnerKernels& kernels, const ConvolutionCall& call) {
  const In x = call.input;
  kernels.ReadInputs();  // The weight too, of which only the shape matters.
  if (IsProduct(call)) return ListBatchKernel(kernels, x->type, x->dims[0], x->size(1, x->rank));
  kernels.Run(x->rank == 5 ? "Conv3DBackpropFilter" : "Conv2DBackpropFilter");
  kernels.Run("TransData", 2 + 2 * WeightConversions(call));
  kernels.Cast(ACL_FLOAT, x->type);
}

}  // namespace sim

#include <optional>

#include "simulator/blas.h"
#include "simulator/cube.h"
#include "simulator/operator.h"
#include "simulator/pool.h"

// The declarations of what follows.
#include "pjrt/cann/operators/matmul.inc"

namespace sim {
namespace {

// A batch of matrices that BLAS can read: in place if the strides allow, or else from a copy.
class Matrices {
 public:
  explicit Matrices(const View& tensor) : view_(tensor) {
    const int row = tensor.rank - 2, column = row + 1;
    const auto lies_along = [&](int inner, int outer) {
      return (tensor.strides[inner] == 1 || tensor.dims[inner] == 1) &&
             (tensor.strides[outer] >= tensor.dims[inner] || tensor.dims[outer] == 1);
    };
    transposed_ = !lies_along(column, row) && lies_along(row, column);
    if (transposed_) {
      std::swap(view_.dims[row], view_.dims[column]);
      std::swap(view_.strides[row], view_.strides[column]);
    }
    if (tensor.type != ACL_FLOAT || !(transposed_ || lies_along(column, row))) {
      view_ = copy_.emplace(view_).view;
    }
    step_ = view_.dims[row] == 1 ? view_.dims[column] : view_.strides[row];
  }

  Matrix operator[](int64_t batch) const {
    const int64_t offset = view_.rank == 3 && view_.dims[0] > 1 ? batch * view_.strides[0] : 0;
    return {reinterpret_cast<const float*>(view_.data) + offset, step_, transposed_};
  }

 private:
  View view_;
  std::optional<DenseInput> copy_;
  int64_t step_;
  bool transposed_;
};

// t[2] = t[0] t[1], added to `addend` if there is one.
void Multiply(Views t, bool hf32, const View* addend = nullptr) {
  const int rank = t[2].rank;
  const int64_t m = t[2].dims[rank - 2], n = t[2].dims[rank - 1], k = t[0].dims[rank - 1];
  const DenseOutput result(t[2]);
  float* const c = result.as<float>();
  const float beta = addend != nullptr;
  if (addend) CopyRounding(result.view, addend->BroadcastTo(result.view));
  if (k == 0) return void(std::fill_n(c, addend ? 0 : t[2].size(), 0));
  const CubeInput left(t[0], hf32), right(t[1], hf32);
  const Matrices a(left.view), b(right.view);
  const int64_t batches = t[2].size(0, rank - 2);
  if (batches < ThreadCount()) {
    for (int64_t i = 0; i < batches; ++i) ParallelGemm(m, n, k, a[i], b[i], c + i * m * n, n, beta);
    return;
  }
  ParallelFor(batches, 2 * kGrain / (m * n * k), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) Gemm(m, n, k, a[i], b[i], c + i * m * n, n, beta);
  });
}

void RequireProduct(int rank, In self, In other, In out) {
  RequireType(self, kFloats);
  RequireSameType(self, other);
  Require(out->type == self->type || (rank == 2 && out->type == ACL_FLOAT),
          "the output has the wrong type");
  Require(self->rank == rank && other->rank == rank, "a tensor has the wrong rank");
  Require(self->dims[rank - 1] == other->dims[rank - 2], "the inner dimensions differ");
  Shape shape{self->dims[rank - 2], other->dims[rank - 1]};
  if (rank == 3) {
    const int64_t a = self->dims[0], b = other->dims[0];
    Require(a == b || a == 1 || b == 1, "the batches do not broadcast");
    shape.insert(shape.begin(), a == 1 ? b : a);
  }
  RequireShape(out, shape);
}

aclnnStatus Product(const char* call, int rank, In self, In other, Out out, int8_t cube_math_type,
                    uint64_t* size, aclOpExecutor** executor) {
  return Prepare(call, {self, other, out}, size, executor, [&] {
    RequireProduct(rank, self, other, out);
    return [hf32 = UsesHf32(self->type, cube_math_type)](Views t) { Multiply(t, hf32); };
  });
}

}  // namespace

aclnnStatus aclnnMmGetWorkspaceSize(In self, In other, Out out, int8_t cube_math_type,
                                    uint64_t* size, aclOpExecutor** executor) {
  return Product(__func__, 2, self, other, out, cube_math_type, size, executor);
}

aclnnStatus aclnnAddmmGetWorkspaceSize(In self, In left, In right, Scalar beta, Scalar alpha,
                                       Out out, int8_t cube_math_type, uint64_t* size,
                                       aclOpExecutor** executor) {
  return Prepare(__func__, {self, left, right, out}, size, executor, [&] {
    Require(beta && alpha, "a scalar is null", ACLNN_ERR_PARAM_NULLPTR);
    Require(beta->real == 1 && alpha->real == 1, "only a beta and an alpha of 1 are modelled");
    RequireProduct(2, left, right, out);
    RequireSameType(self, left);
    RequireSameType(self, out);
    Require(self->rank > 0, "the addend is a scalar");
    RequireBroadcast({self, out}, out);
    const bool hf32 = UsesHf32(self->type, cube_math_type);
    return [=](Views t) { Multiply(t.subspan(1), hf32, &t[0]); };
  });
}

aclnnStatus aclnnBatchMatMulGetWorkspaceSize(In self, In other, Out out, int8_t cube_math_type,
                                             uint64_t* size, aclOpExecutor** executor) {
  return Product(__func__, 3, self, other, out, cube_math_type, size, executor);
}

}  // namespace sim

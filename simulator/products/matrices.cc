#include "simulator/products/matrices.h"

#include <optional>

#include "simulator/arrays/dense.h"
#include "simulator/arrays/vectors.h"
#include "simulator/products/contraction.h"
#include "simulator/products/gemm.h"
#include "simulator/products/skinny.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

// As [batch, rows, columns]. An axis of one element has the stride 0, so a batch broadcasts.
View Batched(View view) {
  if (view.rank == 2) {
    view.dims = {1, view.dims[0], view.dims[1]};
    view.strides = {0, view.strides[0], view.strides[1]};
    view.rank = 3;
  }
  for (int i = 0; i < 3; ++i) view.strides[i] *= view.dims[i] > 1;
  return view;
}

View Transposed(const View& view) { return view.Permute(std::array{0, 2, 1}); }

// The tensor itself if it `serves`, or else a dense copy in float32.
View Readable(const View& view, bool serves, std::optional<DenseInput>& copy) {
  return serves ? view : Batched(copy.emplace(view).view);
}

// c = a b + addend, in batches.
struct Operands {
  View a, b, c;
  std::optional<View> addend;

  Operands Transpose() const {
    return {Transposed(b), Transposed(a), Transposed(c),
            addend ? std::optional(Transposed(*addend)) : addend};
  }
};

void MultiplySkinny(const Operands& job, float* c) {
  std::optional<DenseInput> a_copy, b_copy;
  const bool has_runs = job.b.strides[1] == 1 || job.b.strides[2] == 1;
  const View a = Readable(job.a, false, a_copy);
  const View b = Readable(job.b, has_runs && IsLoadable(job.b.type), b_copy);
  const int64_t batches = job.c.dims[0], m = a.dims[1], k = a.dims[2], n = b.dims[2];
  const bool parallel = batches < ThreadCount();
  ParallelFor(batches, parallel ? batches : kGrain / (n * k + 64), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const SkinnyProduct product{.a = reinterpret_cast<const float*>(a.data) + i * a.strides[0],
                                  .b = b.data + i * b.strides[0] * SizeOf(b.type),
                                  .c = c + i * m * n,
                                  .b_type = b.type,
                                  .rows = m,
                                  .depth = k,
                                  .columns = n,
                                  .b_depth_step = b.strides[1],
                                  .b_column_step = b.strides[2]};
      AddProduct(product, parallel);
    }
  });
}

void MultiplyInTiles(const Operands& job, float* c) {
  std::optional<DenseInput> a_copy, b_copy;
  const View a = Readable(job.a, job.a.type == ACL_FLOAT, a_copy);
  const View b = Readable(job.b, IsLoadable(job.b.type), b_copy);
  const int64_t m = a.dims[1], n = b.dims[2];
  Contract({.a = reinterpret_cast<const float*>(a.data),
            .b = b.data,
            .c = c,
            .batch = {{job.c.dims[0], a.strides[0], b.strides[0], m * n}},
            .rows = {{m, a.strides[1], 0, n}},
            .columns = {{n, 0, b.strides[2], 1}},
            .depth = {{a.dims[2], a.strides[2], b.strides[1], 0}},
            .accumulate = job.addend.has_value(),
            .b_type = b.type});
}

View MatrixOf(const View& view, int64_t batch) {
  const View one = view.Slice(0, batch, 1);
  return {one.data, one.type, 2, {one.dims[1], one.dims[2]}, {one.strides[1], one.strides[2]}};
}

bool HasFloatRows(const View& view) { return view.type == ACL_FLOAT && view.strides[2] == 1; }

// Contract has less to do for each of many small matrices.
bool SuitsGemm(const Operands& job) {
  const bool many_small = job.c.dims[0] > 1 && job.c.size(1, 3) * job.a.dims[2] < 4 * kGrain;
  return !many_small && (HasFloatRows(job.b) || HasFloatRows(Transposed(job.b)));
}

void MultiplyByGemm(const Operands& job, const View& result) {
  std::optional<View> addend = job.addend;
  if (addend && !HasFloatRows(*addend)) CopyRounding(addend.emplace(result), *job.addend);
  const int64_t batches = job.c.dims[0];
  ParallelFor(batches, batches < 2 * ThreadCount() ? batches : 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      Rows rows{};
      if (addend) rows = {reinterpret_cast<float*>(MatrixOf(*addend, i).data), addend->strides[1]};
      Gemm(MatrixOf(job.a, i), MatrixOf(job.b, i),
           reinterpret_cast<float*>(MatrixOf(result, i).data), rows);
    }
  });
}

}  // namespace

void MultiplyMatrices(const View& a, const View& b, const View& c, const View* addend) {
  Operands job{Batched(a), Batched(b), Batched(c), std::nullopt};
  if (addend) job.addend = Batched(addend->BroadcastTo(c));
  const int64_t m = job.c.dims[1], n = job.c.dims[2], k = job.a.dims[2];
  const bool skinny = std::min(m, n) <= SkinnyProduct::kMostRows;
  if (skinny && n < m) job = job.Transpose();

  const DenseOutput result(job.c);
  if (!skinny && k > 0 && SuitsGemm(job)) return MultiplyByGemm(job, result.view);
  if (addend) {
    CopyRounding(result.view, *job.addend);
  } else if (skinny || k == 0) {
    std::fill_n(result.as<float>(), job.c.size(), 0);
  }
  if (k > 0) (skinny ? MultiplySkinny : MultiplyInTiles)(job, result.as<float>());
}

}  // namespace sim

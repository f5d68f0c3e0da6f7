// A cache keeps the heads of a position side by side. So each task takes all heads over a span of
// positions, which is one stretch of memory, and the spans' results are merged afterwards.
#include <optional>

#include "simulator/arrays/fold.h"
#include "simulator/arrays/rounding.h"
#include "simulator/arrays/vectors.h"
#include "simulator/attention/panel.h"
#include "simulator/products/skinny.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

constexpr int64_t kSpanKeys = 128;

struct SpanSoftmax {
  float greatest, total;
};

// Turns a query's scores into rounded weights. The total is from before the rounding.
template <class Round>
SpanSoftmax Weigh(float* scores, int64_t length, float scale, const char* mask, float hidden,
                  Round round) {
  for (int64_t i = 0; i < length; ++i) scores[i] *= scale;
  for (int64_t i = 0; mask && i < length; ++i) {
    const float score = scores[i];
    scores[i] = mask[i] ? hidden : score;
  }
  const float greatest =
      std::max(hidden, Fold<Greatest>(length, [=](int64_t i) { return scores[i]; }));
  for (int64_t i = 0; i < length; ++i) scores[i] = Decay(scores[i] - greatest);
  const float total = Fold<Sum>(length, [=](int64_t i) { return scores[i]; });
  for (int64_t i = 0; i < length; ++i) scores[i] = round(scores[i]);
  return {greatest, total};
}

void SetToProduct(Block c, Block a, const View& b) {
  c.Clear();
  AddProduct(
      {a.data, b.data, c.data, b.type, c.rows, a.columns, c.columns, b.strides[0], b.strides[1]},
      false);
}

// One head's rows lie too far apart for the processor to see them coming.
void Fetch(const View& span) {
  const size_t bytes = span.extent();
  if (bytes != span.size() * SizeOf(span.type)) return;
  for (size_t i = 0; i < bytes; i += 64) __builtin_prefetch(span.data + i, 0, 2);
}

// `queries`, `sums` and `softmaxes` have a row for each head.
void AttendSpan(const Attention& job, int64_t batch, int64_t key, float hidden, Block queries,
                Block sums, SpanSoftmax* softmaxes) {
  const int64_t count = std::min(kSpanKeys, job.k.dims[2] - key), group = job.group();
  const View keys = job.k.Slice(2, key, count), values = job.v.Slice(2, key, count);
  const char* const mask = job.mask.data ? job.mask.Slice(0, batch, 1).data + key : nullptr;
  Fetch(keys.Slice(0, batch, 1)), Fetch(values.Slice(0, batch, 1));
  float room[SkinnyProduct::kMostRows * kSpanKeys];
  for (int64_t head = 0, rows; head < queries.rows; head += rows) {
    rows = std::min<int64_t>(SkinnyProduct::kMostRows, group - head % group);
    const Block scores{room, rows, count};
    SetToProduct(scores, queries.Rows(head, rows),
                 HeadOf(keys, batch, head / group).Permute(std::array{1, 0}));
    WithRounding(job.q.type, [&](auto round) {
      Vectorised([&] {
        for (int64_t row = 0; row < rows; ++row) {
          softmaxes[head + row] = Weigh(scores[row], count, job.scale, mask, hidden, round);
        }
      });
    });
    SetToProduct(sums.Rows(head, rows), scores, HeadOf(values, batch, head / group));
  }
}

// The spans of one head are every `step`th of the rows of `sums`, and of `softmaxes`.
SpanSoftmax MergeSpans(Block sums, const SpanSoftmax* softmaxes, int64_t step, float hidden,
                       float* __restrict y) {
  float greatest = hidden, total = 0;
  for (int64_t i = 0; i < sums.rows; i += step) {
    greatest = Greatest::Of(greatest, softmaxes[i].greatest);
  }
  std::fill_n(y, sums.columns, 0);
  for (int64_t i = 0; i < sums.rows; i += step) {
    const float shrink = Decay(softmaxes[i].greatest - greatest);
    total += softmaxes[i].total * shrink;
    for (int64_t j = 0; j < sums.columns; ++j) y[j] += sums[i][j] * shrink;
  }
  if (greatest == hidden) greatest = total = NAN;
  for (int64_t j = 0; j < sums.columns; ++j) y[j] /= total;
  return {greatest, total};
}

}  // namespace

void AttendOnce(Attention job, const Attended& out, float hidden) {
  const View& y = out.y;
  std::optional<DenseInput> k_copy, v_copy;
  if (!IsLoadable(job.k.type))
    job.k = k_copy.emplace(job.k).view, job.v = v_copy.emplace(job.v).view;
  const DenseInput q(job.q);
  const DenseOutput result(y);
  const int64_t batches = y.dims[0], heads = y.dims[1], features = y.dims[3];
  const int64_t spans = DivideUp(job.k.dims[2], kSpanKeys);
  const Block queries{q.as<float>(), batches * heads, job.q.dims[3]};
  const OwnedBlock sums(batches * spans * heads, features);
  std::vector<SpanSoftmax> softmaxes(sums.rows), merged(queries.rows);
  ParallelEach(batches * spans, [&](int64_t i) {
    AttendSpan(job, i / spans, i % spans * kSpanKeys, hidden,
               queries.Rows(i / spans * heads, heads), sums.Rows(i * heads, heads),
               &softmaxes[i * heads]);
  });
  ParallelFor(queries.rows, kGrain / (spans * features), [&](int64_t begin, int64_t end) {
    Vectorised([&] {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first = row / heads * spans * heads + row % heads;
        merged[row] = MergeSpans(sums.Rows(first, (spans - 1) * heads + 1), &softmaxes[first],
                                 heads, hidden, result.as<float>() + row * features);
      }
    });
  });
  if (out.total.data == nullptr) return;
  const View pairs =
      View::Dense(merged.data(), ACL_FLOAT, std::array<int64_t, 4>{batches, heads, 1, 2});
  Copy(out.greatest, pairs.Slice(3, 0, 1).BroadcastTo(out.greatest));
  Copy(out.total, pairs.Slice(3, 1, 1).BroadcastTo(out.total));
}

}  // namespace sim

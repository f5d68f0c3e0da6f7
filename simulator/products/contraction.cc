#include "simulator/products/contraction.h"

#include <cstring>
#include <memory>

#include "simulator/products/patch.h"
#include "simulator/products/tiles.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

constexpr int64_t kMostRows = 768;
constexpr int64_t kStagedRows = 8 * Strip::kRows;
constexpr int64_t kProductsPerThread = 1 << 18;
constexpr int64_t kCachedElements = 1 << 17;  // A larger b is taken to come from memory.

// A task is a band of rows by a group of columns, in one batch. It takes the depth in steps.
struct Division {
  explicit Division(const Contraction& job)
      : batches(Count(job.batch)),
        rows(Count(job.rows)),
        columns(Count(job.columns)),
        depth(Count(job.depth)) {
    const int64_t most = job.parallel ? ThreadCount() : 1;
    threads = std::clamp<int64_t>(batches * rows * columns * depth / kProductsPerThread, 1, most);
    Divide(DivideUp(rows, kMostRows), DivideUp(columns, Patch::kMostColumns));
    // Each band packs b anew and each group reads a anew, so there are no more than share well.
    for (int64_t b = bands, g = groups; tasks() % threads && tasks() < 6 * threads; Divide(b, g)) {
      const bool taller = height > 2 * width || width <= kTileWidth;
      if (taller && height <= 2 * Strip::kRows) break;
      ++(taller ? b : g);
    }
    const int64_t packed = DivideUp(width, kTileWidth) * kTileWidth;
    const int64_t deepest = std::min<int64_t>(Patch::kMostDepth, Patch::kMostElements / packed);
    step = DivideUp(DivideUp(depth, DivideUp(depth, deepest)), 16) * 16;
    step = std::min(step, deepest / 16 * 16);
  }

  void Divide(int64_t most_bands, int64_t most_groups) {
    height = DivideUp(DivideUp(rows, most_bands), Strip::kRows) * Strip::kRows;
    width = DivideUp(DivideUp(columns, most_groups), kTileWidth) * kTileWidth;
    bands = DivideUp(rows, height), groups = DivideUp(columns, width);
  }

  int64_t tasks() const { return bands * batches * groups; }
  int64_t Row(int64_t task) const { return task / (batches * groups) * height; }
  int64_t Batch(int64_t task) const { return task / groups % batches; }
  int64_t Column(int64_t task) const { return task % groups * width; }

  const int64_t batches, rows, columns, depth;
  int64_t threads, bands, groups, height, width, step;
};

// What one thread needs. A patch of b stays in the second-level cache, and a strip of a in the
// first.
class Worker {
 public:
  Worker() {
    for (int k = 0; k < Patch::kMostDepth; ++k) staged_depth_[k] = k * Strip::kRows;
  }

  void Run(const Contraction& job, const Division& parts, int64_t begin, int64_t end) {
    const bool prefetch = parts.batches * parts.depth * parts.columns > kCachedElements;
    Locate(job, parts, begin, 0, patches_[0]);
    for (int64_t task = begin, turn = 0; task < end; ++task) {
      if (task == begin || parts.Row(task) != parts.Row(task - 1)) SetRows(job, parts, task);
      SetColumns(job, parts, task);
      for (int64_t k = 0; k < parts.depth; k += parts.step) {
        Patch &patch = patches_[turn++ % 2], &next = patches_[turn % 2];
        patch.Pack(kTileWidth, panels_);
        // Past `end` too, since the task that follows is likely to be this thread's.
        const bool last = k + parts.step >= parts.depth, more = !last || task + 1 < parts.tasks();
        if (more) Locate(job, parts, task + last, last ? 0 : k + parts.step, next);
        strip_.lines = {lines_, more && prefetch ? next.ListLines(lines_) : lines_};
        strip_.accumulate = job.accumulate || k > 0;
        Offsets(job.depth, &Loop::a, k, patch.depth, a_depth_);
        Multiply(patch);
      }
    }
  }

 private:
  static void Locate(const Contraction& job, const Division& parts, int64_t task, int64_t k,
                     Patch& patch) {
    const int64_t start = Offset(job.batch, &Loop::b, parts.Batch(task));
    patch.type = job.b_type;
    patch.data = static_cast<const char*>(job.b) + start * static_cast<int64_t>(SizeOf(patch.type));
    patch.depth = std::min(parts.step, parts.depth - k);
    patch.columns = std::min(parts.width, parts.columns - parts.Column(task));
    Offsets(job.depth, &Loop::b, k, patch.depth, patch.depth_offsets);
    Offsets(job.columns, &Loop::b, parts.Column(task), patch.columns, patch.column_offsets);
  }

  void SetRows(const Contraction& job, const Division& parts, int64_t task) {
    rows_ = std::min(parts.height, parts.rows - parts.Row(task));
    Offsets(job.rows, &Loop::a, parts.Row(task), rows_, a_rows_);
    Offsets(job.rows, &Loop::c, parts.Row(task), rows_, c_rows_);
    a_is_transposed_ = rows_ >= Strip::kRows && AreAdjacent(a_rows_, rows_);
  }

  void SetColumns(const Contraction& job, const Division& parts, int64_t task) {
    a_ = job.a + Offset(job.batch, &Loop::a, parts.Batch(task));
    c_ = job.c + Offset(job.batch, &Loop::c, parts.Batch(task));
    strip_.columns = std::min(parts.width, parts.columns - parts.Column(task));
    Offsets(job.columns, &Loop::c, parts.Column(task), strip_.columns, c_columns_);
    for (int j = 0; j < strip_.columns; j += kTileWidth) {
      const int count = std::min(kTileWidth, strip_.columns - j);
      direct_[j / kTileWidth] = count % kTileLanes == 0 && AreAdjacent(c_columns_ + j, count);
    }
  }

  // A strip of a transposed a has a cache line for each step in depth, and they evict one another.
  // So whole strips are copied out, several at a time.
  void Stage(int64_t first, int64_t strips, int depth) {
    for (int k = 0; k < depth; ++k) {
      const float* from = a_ + a_rows_[first] + a_depth_[k];
      for (int64_t i = 0; i < strips; ++i) {
        std::memcpy(staged_ + (i * (depth + 1) + k) * Strip::kRows, from + i * Strip::kRows,
                    Strip::kRows * sizeof(float));
      }
    }
  }

  void Multiply(const Patch& patch) {
    const int64_t tiles = DivideUp(rows_, Strip::kRows) * DivideUp(patch.columns, kTileWidth);
    strip_.lines_per_tile = DivideUp(strip_.lines.size(), tiles);
    strip_.panel_step = patch.PanelStep(kTileWidth);
    const bool far_apart = std::abs(a_depth_[patch.depth - 1] - a_depth_[0]) > 4096;
    for (int64_t row = 0; row < rows_; row += strip_.rows) {
      const int64_t left = rows_ - row;
      strip_.rows = Strip::RowsOutOf(left);
      const bool staged = a_is_transposed_ && far_apart && strip_.rows == Strip::kRows;
      if (staged && row % kStagedRows == 0) {
        Stage(row, std::min(left, kStagedRows) / Strip::kRows, patch.depth);
      }
      const float* copy = staged_ + row % kStagedRows * (patch.depth + 1);
      for (int r = 0; r < Strip::kRows; ++r) {
        const int64_t own = row + std::min(r, strip_.rows - 1);
        strip_.a[r] = staged ? copy + r : a_ + a_rows_[own];
        strip_.c[r] = c_ + c_rows_[own];
      }
      strip_.a_depth = {staged ? staged_depth_ : a_depth_, static_cast<size_t>(patch.depth)};
      MultiplyStrip(strip_);
    }
  }

  const float* a_;
  float* c_;
  int64_t rows_, a_rows_[kMostRows], c_rows_[kMostRows], c_columns_[Patch::kMostColumns];
  int64_t a_depth_[Patch::kMostDepth], staged_depth_[Patch::kMostDepth];
  bool a_is_transposed_, direct_[Patch::kMostColumns];
  Patch patches_[2];  // The one being multiplied, and the one being fetched.
  const void* lines_[Patch::kMostLines];
  alignas(64) float panels_[Patch::kMostElements + 2 * Patch::kMostColumns];
  alignas(64) float staged_[kStagedRows * (Patch::kMostDepth + 1)];
  Strip strip_ = [this] {
    Strip strip{};
    strip.panels = panels_, strip.c_columns = c_columns_, strip.direct = direct_;
    return strip;
  }();
};

}  // namespace

void Contract(Contraction job) {
  for (Loops* loops : {&job.batch, &job.rows, &job.columns, &job.depth}) *loops = Merged(*loops);
  const Division parts(job);
  ParallelFor(parts.tasks(), parts.threads == 1 ? parts.tasks() : 1,
              [&](int64_t begin, int64_t end) {
                static thread_local const auto worker = std::make_unique<Worker>();
                worker->Run(job, parts, begin, end);
              });
}

}  // namespace sim

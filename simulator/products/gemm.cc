// A block of a stays in the second-level cache, and meets one panel of b after another in the
// first. The first tile to use a panel packs it as it multiplies, so that even a few rows repay the
// copy.
#include "simulator/products/gemm.h"

#include "simulator/arrays/dense.h"
#include "simulator/arrays/transpose.h"
#include "simulator/arrays/vectors.h"
#include "simulator/products/loops.h"
#include "simulator/products/tiles.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

constexpr int64_t kBlockRows = 24 * Strip::kRows, kBlockDepth = 256, kBlockColumns = 1024;
// From one row of a's copy to the next. The extra line spreads them over the cache's sets.
constexpr int64_t kBlockStep = kBlockDepth + 16;
constexpr int64_t kProductsPerTask = 1 << 17;
constexpr int64_t kCachedFloats = 1 << 18;  // A larger b is taken to come from memory.

// The product of a block of a, which has been copied, and the part of b that it meets.
struct BlockProduct {
  const float *a, *b;
  int64_t b_depth_step, b_column_step;
  float* c;
  int64_t c_step;
  Rows addend;
  int64_t rows, depth, columns;
  bool prefetch;
};

struct Tile {
  const float* a;
  Rows b;  // Where the panel lies, if this tile is to pack it.
  float *panel, *c;
  int64_t c_step;
  Rows addend;
  int64_t rows, depth, columns;
};

template <int Lanes, int Height, int Vectors, bool Packs>
void SumGemmTile(const Tile& tile) {
  using V = typename Vector<Lanes>::Type;
  V sums[Height][Vectors] = {};
  V* panel = reinterpret_cast<V*>(tile.panel);
  const float* source = tile.b.data;
  const int64_t step = tile.b.step;
#pragma GCC unroll 4
  for (const float *a = tile.a, *end = a + tile.depth; a < end; ++a) {
    V b[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      b[v] = Packs ? reinterpret_cast<const V*>(source)[v] : panel[v];
      if constexpr (Packs) panel[v] = b[v];
    }
#pragma GCC unroll 8
    for (int r = 0; r < Height; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] += a[r * kBlockStep] * b[v];
    }
    panel += Vectors;
    if constexpr (Packs) source += step;
  }

  const Tile at = tile;
  const bool whole = at.columns == Lanes * Vectors;
  float spill[Height][Lanes * Vectors];
#pragma GCC unroll 8
  for (int r = 0; r < Height; ++r) {
    if (r >= at.rows) break;
    V* c = reinterpret_cast<V*>(whole ? at.c + r * at.c_step : spill[r]);
    const V* addend = reinterpret_cast<const V*>(at.addend.From(r, 0).data);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      c[v] = whole && at.addend.data ? addend[v] + sums[r][v] : sums[r][v];
    }
  }
  for (int64_t r = 0; !whole && r < at.rows; ++r) {
    const float* addend = at.addend.From(r, 0).data;
    for (int64_t j = 0; j < at.columns; ++j) {
      at.c[r * at.c_step + j] = at.addend.data ? addend[j] + spill[r][j] : spill[r][j];
    }
  }
}

// Copies some columns into a dense [depth, width] panel. Zeros fill the rest.
void PackPanel(const BlockProduct& job, const float* b, int64_t columns, int64_t width,
               float* panel) {
  if (columns < width) std::fill_n(panel, job.depth * width, 0);
  if (job.b_column_step != 1) {
    return Transpose(panel, width, b, job.b_column_step, job.depth, columns);
  }
  for (int64_t k = 0; k < job.depth; ++k) {
    std::copy_n(b + k * job.b_depth_step, columns, panel + k * width);
  }
}

// Asks for a panel's cache lines bit by bit, while the one before it is multiplied.
class PanelFetcher {
 public:
  PanelFetcher(const BlockProduct& job, int64_t column, int64_t width) {
    const int64_t columns = std::min(width, job.columns - column);
    if (!job.prefetch || columns <= 0) return;
    const bool transposed = job.b_column_step != 1;
    run_ = job.b + column * job.b_column_step;
    runs_ = transposed ? columns : job.depth, length_ = transposed ? job.depth : columns;
    step_ = transposed ? job.b_column_step : job.b_depth_step;
    share_ = DivideUp(runs_, DivideUp(job.rows, Strip::kRows));
  }

  void FetchShare() {
    for (int64_t i = 0; i < share_ && runs_ > 0; ++i, --runs_, run_ += step_) {
      for (int64_t j = length_ - 1; j >= 0; j -= 16) __builtin_prefetch(run_ + j, 0, 2);
    }
  }

 private:
  const float* run_ = nullptr;
  int64_t runs_ = 0, length_ = 0, step_ = 0, share_ = 0;
};

template <int Lanes, int Vectors>
void MultiplyByPanel(const BlockProduct& job, int64_t column, float* panel) {
  constexpr int64_t kPanelWidth = Lanes * Vectors;
  const int64_t columns = std::min(kPanelWidth, job.columns - column);
  if constexpr (Vectors > 1) {
    if (columns <= kPanelWidth - Lanes) {
      return MultiplyByPanel<Lanes, Vectors - 1>(job, column, panel);
    }
  }
  const float* b = job.b + column * job.b_column_step;
  bool packs = job.b_column_step == 1 && columns == kPanelWidth;
  if (!packs) PackPanel(job, b, columns, kPanelWidth, panel);
  PanelFetcher next(job, column + kPanelWidth, kPanelWidth);
  Tile tile{.a = job.a,
            .b = {b, job.b_depth_step},
            .panel = panel,
            .c = job.c + column,
            .c_step = job.c_step,
            .addend = job.addend.From(0, column),
            .rows = 0,
            .depth = job.depth,
            .columns = columns};
  for (int64_t row = 0; row < job.rows; row += tile.rows, packs = false) {
    tile.rows = Strip::RowsOutOf(job.rows - row);
    next.FetchShare();
    for (int64_t r = 0; r < tile.rows; ++r) {
      for (int64_t j = columns - 1; j >= 0; j -= 16)
        __builtin_prefetch(tile.c + r * job.c_step + j);
    }
    if (tile.rows > Strip::kFewerRows) {
      packs ? SumGemmTile<Lanes, Strip::kRows, Vectors, true>(tile)
            : SumGemmTile<Lanes, Strip::kRows, Vectors, false>(tile);
    } else {
      packs ? SumGemmTile<Lanes, Strip::kFewerRows, Vectors, true>(tile)
            : SumGemmTile<Lanes, Strip::kFewerRows, Vectors, false>(tile);
    }
    tile.a += tile.rows * kBlockStep, tile.c += tile.rows * job.c_step;
    tile.addend = tile.addend.From(tile.rows, 0);
  }
}

void MultiplyBlock(const BlockProduct& job) {
  WithTileShape([=]<int Lanes, int Vectors> {
    alignas(64) float panel[kBlockDepth * Lanes * Vectors];
    for (int64_t column = 0; column < job.columns; column += Lanes * Vectors) {
      MultiplyByPanel<Lanes, Vectors>(job, column, panel);
    }
  });
}

// The rows and the columns of one task.
std::pair<int64_t, int64_t> TaskShape(int64_t m, int64_t n, int64_t k) {
  const int64_t threads = std::clamp<int64_t>(m * n * k / kProductsPerTask, 1, ThreadCount());
  int64_t bands = DivideUp(m, kBlockRows), groups = DivideUp(n, kBlockColumns);
  // Each group copies a anew, which costs more than each band's packing of b.
  while (bands * groups % threads && bands * groups < 6 * threads) {
    ++(2 * m / bands > n / groups ? bands : groups);
  }
  return {DivideUp(DivideUp(m, bands), 2) * 2,
          DivideUp(DivideUp(n, groups), kTileWidth) * kTileWidth};
}

}  // namespace

void Gemm(const View& a, const View& b, float* c, Rows addend) {
  const int64_t m = a.dims[0], k = a.dims[1], n = b.dims[1];
  const auto [height, width] = TaskShape(m, n, k);
  const int64_t bands = DivideUp(m, height),
                step = DivideUp(DivideUp(k, DivideUp(k, kBlockDepth)), 8) * 8;
  ParallelEach(bands * DivideUp(n, width), [&, height = height, width = width](int64_t task) {
    static thread_local const Scratch memory((kBlockRows + Strip::kRows) * kBlockStep *
                                             sizeof(float));
    const int64_t row = task % bands * height, column = task / bands * width;
    const int64_t rows = std::min(height, m - row), columns = std::min(width, n - column);
    float* const block = memory.as<float>();
    // The last tile may reach past the last row.
    std::fill_n(block + rows * kBlockStep, (Strip::kFewerRows - 1) * kBlockStep, 0);
    for (int64_t first = 0; first < k; first += step) {
      const int64_t depth = std::min(step, k - first);
      const View copy{memory.as<char>(), ACL_FLOAT, 2, {rows, depth}, {kBlockStep, 1}};
      CopyRounding(copy, a.Slice(0, row, rows).Slice(1, first, depth));
      float* const corner = c + row * n + column;
      MultiplyBlock({.a = block,
                     .b = reinterpret_cast<const float*>(b.data) + first * b.strides[0] +
                          column * b.strides[1],
                     .b_depth_step = b.strides[0],
                     .b_column_step = b.strides[1],
                     .c = corner,
                     .c_step = n,
                     .addend = first == 0 ? addend.From(row, column) : Rows{corner, n},
                     .rows = rows,
                     .depth = depth,
                     .columns = columns,
                     .prefetch = k * n > kCachedFloats});
    }
  });
}

}  // namespace sim

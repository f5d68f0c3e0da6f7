#include "simulator/contraction.h"

#include <cstring>
#include <memory>
#include <span>

#include "simulator/numeric.h"
#include "simulator/pool.h"

namespace sim {
namespace {

constexpr int kMostColumns = 64;
constexpr int64_t kMostRows = 768;
constexpr int64_t kMostDepth = 576;
constexpr int64_t kProductsPerThread = 1 << 20;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t Count(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.count;
  return count;
}

// The offsets of the iterations from `first` on, in the array that `step` names.
void Offsets(const Loops& loops, int64_t Loop::* step, int64_t first, int64_t count, int64_t* out) {
  if (loops.empty()) return void(*out = 0);
  const int64_t inner = loops.back().count, stride = loops.back().*step;
  for (int64_t done = 0; done < count;) {
    int64_t offset = 0, rest = first + done;
    for (auto loop = loops.rbegin(); loop != loops.rend(); rest /= loop++->count) {
      offset += rest % loop->count * (*loop).*step;
    }
    const int64_t length = std::min(count - done, inner - (first + done) % inner);
    for (int64_t i = 0; i < length; ++i) out[done++] = offset + i * stride;
  }
}

int64_t Offset(const Loops& loops, int64_t Loop::* step, int64_t iteration) {
  int64_t offset;
  return Offsets(loops, step, iteration, 1, &offset), offset;
}

void Merge(Loops& loops) {
  Loops merged;
  for (Loop loop : loops) {
    if (loop.count == 1) continue;
    const Loop* outer = merged.empty() ? nullptr : &merged.back();
    if (outer && outer->a == loop.a * loop.count && outer->b == loop.b * loop.count &&
        outer->c == loop.c * loop.count) {
      loop.count *= outer->count;
      merged.pop_back();
    }
    merged.push_back(loop);
  }
  loops = merged;
}

template <int Lanes>
struct Vector {
  typedef float Type __attribute__((vector_size(4 * Lanes), aligned(4), may_alias));
};

// Some rows by some columns, over some of the depth.
struct Block {
  const float *a, *b;
  float* c;
  int64_t rows, depth;
  int columns;
  bool accumulate;
  const int64_t* c_rows;
  int64_t a_rows[kMostRows], a_depth[kMostDepth], b_depth[kMostDepth], b_columns[kMostColumns];
  alignas(64) float panel[kMostDepth * kMostColumns];
};

// Copies `Width` columns that lie `Step` apart in b, for some of the depth.
template <int Width, int Step>
void PackRun(Block& block, int column, int64_t begin, int64_t end, int panel_width) {
  const float* from = block.b + block.b_columns[column];
  for (int64_t k = begin; k < end; ++k) {
    const float* run = from + block.b_depth[k];
    float* to = block.panel + k * panel_width + column;
    if constexpr (Step == 1) {
      std::memcpy(to, run, Width * sizeof(float));
    } else {
      using V = Vector<8>::Type;
      const V low = *reinterpret_cast<const V*>(run), high = *reinterpret_cast<const V*>(run + 7);
      *reinterpret_cast<V*>(to) = __builtin_shufflevector(low, high, 0, 2, 4, 6, 9, 11, 13, 15);
    }
  }
}

// Covers the columns with the widest copies that stay inside a run. They may overlap.
void Pack(Block& block, int panel_width) {
  struct Move {
    int column, width, step;
  };
  Move moves[kMostColumns];
  int count = 0;
  const int64_t* at = block.b_columns;
  for (int first = 0, end; first < block.columns; first = end) {
    const int step = first + 7 < block.columns && at[first + 7] == at[first] + 14 ? 2 : 1;
    for (end = first + 1; end < block.columns && at[end] == at[end - 1] + step;) ++end;
    const int length = end - first;
    const int width = step == 2      ? (length < 8 ? 1 : 8)
                      : length >= 16 ? 16
                      : length >= 8  ? 8
                      : length >= 4  ? 4
                                     : 1;
    for (int i = first; i < end; i += width)
      moves[count++] = {std::min(i, end - width), width, step};
  }
  for (int64_t begin = 0; begin < block.depth; begin += 16) {
    const int64_t end = std::min(block.depth, begin + 16);
    if (block.columns < panel_width) {
      std::fill(block.panel + begin * panel_width, block.panel + end * panel_width, 0);
    }
    for (const auto [column, width, step] : std::span(moves, count)) {
      if (width == 1) {
        PackRun<1, 1>(block, column, begin, end, panel_width);
      } else if (step == 2) {
        PackRun<8, 2>(block, column, begin, end, panel_width);
      } else if (width == 4) {
        PackRun<4, 1>(block, column, begin, end, panel_width);
      } else if (width == 8) {
        PackRun<8, 1>(block, column, begin, end, panel_width);
      } else {
        PackRun<16, 1>(block, column, begin, end, panel_width);
      }
    }
  }
}

// The sums of one tile stay in registers. Past the last row, it repeats that row.
template <int Lanes, int Rows, int Vectors>
void MultiplyTile(const Block& block, int64_t first) {
  using V = typename Vector<Lanes>::Type;
  const int rows = std::min<int64_t>(Rows, block.rows - first);
  const float* a[Rows];
  for (int r = 0; r < Rows; ++r) a[r] = block.a + block.a_rows[first + std::min(r, rows - 1)];
  V sums[Rows][Vectors] = {};
  const V* b = reinterpret_cast<const V*>(block.panel);
  for (const int64_t offset : std::span(block.a_depth, block.depth)) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] += a[r][offset] * b[v];
    }
    b += Vectors;
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    if (r >= rows) break;
    V* c = reinterpret_cast<V*>(block.c + block.c_rows[first + r]);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) c[v] = block.accumulate ? c[v] + sums[r][v] : sums[r][v];
  }
}

template <int Lanes, int Vectors>
void MultiplyRows(const Block& block) {
  constexpr int kRows = Lanes == 16 && Vectors < 4 ? 8 : 6;
  int64_t row = 0;
  for (; row + 2 < block.rows; row += kRows) MultiplyTile<Lanes, kRows, Vectors>(block, row);
  if (row < block.rows) MultiplyTile<Lanes, 2, Vectors>(block, row);
}

// A processor's vectors, and what multiplies a panel that is `i + 1` of them wide.
struct Processor {
  int lanes, vectors;
  void (*multiply[4])(const Block&);
  void (*pack)(Block&, int);
};

#if defined(__x86_64__)
template <auto Function, class... Arguments>
[[gnu::target("avx512f,fma"), gnu::flatten]] void OnAvx512(Arguments... arguments) {
  Function(arguments...);
}

template <auto Function, class... Arguments>
[[gnu::target("avx2,fma"), gnu::flatten]] void OnAvx2(Arguments... arguments) {
  Function(arguments...);
}
#endif

Processor ThisProcessor() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    return {16,
            4,
            {OnAvx512<MultiplyRows<16, 1>>, OnAvx512<MultiplyRows<16, 2>>,
             OnAvx512<MultiplyRows<16, 3>>, OnAvx512<MultiplyRows<16, 4>>},
            OnAvx512<Pack>};
  }
  if (HasAvx2()) {
    return {8, 2, {OnAvx2<MultiplyRows<8, 1>>, OnAvx2<MultiplyRows<8, 2>>}, OnAvx2<Pack>};
  }
#endif
  return {4, 2, {MultiplyRows<4, 1>, MultiplyRows<4, 2>}, Pack};
}

const Processor processor = ThisProcessor();

// What one thread needs for a band of rows, one panel of columns after another.
class Band {
 public:
  void SetRows(const Contraction& job, int64_t first, int64_t count) {
    block_.rows = count;
    Offsets(job.rows, &Loop::a, first, count, block_.a_rows);
    Offsets(job.rows, &Loop::c, first, count, c_rows_);
    depth_first_ = -1;
  }

  void Multiply(const Contraction& job, int64_t batch, int64_t first_column, int columns) {
    block_.a = job.a + Offset(job.batch, &Loop::a, batch);
    block_.b = job.b + Offset(job.batch, &Loop::b, batch);
    block_.columns = columns;
    Offsets(job.columns, &Loop::b, first_column, columns, block_.b_columns);
    Offsets(job.columns, &Loop::c, first_column, columns, c_columns_);
    const int vectors = DivideUp(columns, processor.lanes), width = vectors * processor.lanes;

    // Whole vectors of adjacent columns go straight to c, and any others by way of `spill_`.
    float* const c = job.c + Offset(job.batch, &Loop::c, batch);
    bool adjacent = true;
    for (int j = 0; j < columns; ++j) adjacent &= c_columns_[j] == c_columns_[0] + j;
    const bool direct = adjacent && columns == width;
    block_.c = direct ? c + c_columns_[0] : spill_;
    block_.c_rows = direct ? c_rows_ : spill_rows_;
    for (int64_t r = 0; !direct && r < block_.rows; ++r) spill_rows_[r] = r * width;

    const int64_t depth = Count(job.depth), step = DivideUp(depth, DivideUp(depth, kMostDepth));
    for (int64_t k = 0; k < depth; k += step) {
      SetDepth(job, k, std::min(step, depth - k));
      block_.accumulate = k > 0 || (direct && job.accumulate);
      processor.pack(block_, width);
      processor.multiply[vectors - 1](block_);
    }
    for (int64_t r = 0; !direct && r < block_.rows; ++r) {
      float* row = c + c_rows_[r];
      const float* sums = spill_ + r * width;
      if (job.accumulate) {
        for (int j = 0; j < columns; ++j) row[c_columns_[j]] += sums[j];
      } else if (adjacent) {
        std::copy_n(sums, columns, row + c_columns_[0]);
      } else {
        for (int j = 0; j < columns; ++j) row[c_columns_[j]] = sums[j];
      }
    }
  }

 private:
  void SetDepth(const Contraction& job, int64_t first, int64_t count) {
    if (first == depth_first_) return;
    depth_first_ = first;
    block_.depth = count;
    Offsets(job.depth, &Loop::a, first, count, block_.a_depth);
    Offsets(job.depth, &Loop::b, first, count, block_.b_depth);
  }

  Block block_;
  int64_t depth_first_, c_rows_[kMostRows], spill_rows_[kMostRows], c_columns_[kMostColumns];
  alignas(64) float spill_[kMostRows * kMostColumns];
};

Contraction Merged(Contraction job) {
  for (Loops* loops : {&job.batch, &job.rows, &job.depth}) Merge(*loops);
  return job;
}

template <int Lanes, int Vectors, bool Broadcast>
void SumLanes(const float* a, const float* b, float* c, const int64_t* a_depth,
              const int64_t* b_depth, int64_t depth, bool accumulate) {
  using V = typename Vector<Lanes>::Type;
  V sums[Vectors] = {};
  for (int64_t k = 0; k < depth; ++k) {
    const V* x = reinterpret_cast<const V*>(a + a_depth[k]);
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (Broadcast) {
        sums[v] += x[v] * b[b_depth[k]];
      } else {
        sums[v] += x[v] * reinterpret_cast<const V*>(b + b_depth[k])[v];
      }
    }
  }
  V* out = reinterpret_cast<V*>(c);
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) out[v] = accumulate ? out[v] + sums[v] : sums[v];
}

template <bool Broadcast, class... Rest>
void SumRow(const float* a, const float* b, float* c, int64_t columns, Rest... rest) {
  int64_t j = 0;
  const auto sweep = [&]<int Lanes, int Vectors> {
    for (; j + Lanes * Vectors <= columns; j += Lanes * Vectors) {
      SumLanes<Lanes, Vectors, Broadcast>(a + j, Broadcast ? b : b + j, c + j, rest...);
    }
  };
  sweep.template operator()<8, 8>();
  sweep.template operator()<8, 4>();
  sweep.template operator()<8, 1>();
  sweep.template operator()<1, 1>();
}

}  // namespace

void Contract(const Contraction& given) {
  Contraction job = Merged(given);
  Merge(job.columns);
  const int64_t rows = Count(job.rows), columns = Count(job.columns), batches = Count(job.batch);
  const int64_t width = processor.lanes * processor.vectors, panels = DivideUp(columns, width);
  const int64_t products = batches * rows * columns * Count(job.depth);
  const int64_t threads =
      job.parallel ? std::clamp<int64_t>(products / kProductsPerThread, 1, ThreadCount()) : 1;

  // Each band packs the panels anew, so there are only as many as it takes to share the work out.
  const int64_t wanted = threads == 1 ? 1 : DivideUp(2 * threads, batches * panels);
  const int64_t least = std::max(DivideUp(rows, kMostRows), wanted);
  const int64_t height = DivideUp(DivideUp(rows, least), 24) * 24;
  const int64_t tasks = DivideUp(rows, height) * batches * panels;
  ParallelFor(tasks, threads == 1 ? tasks : 1, [&](int64_t begin, int64_t end) {
    static thread_local const auto band = std::make_unique_for_overwrite<Band>();
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / (batches * panels) * height, column = task % panels * width;
      if (task == begin || task % (batches * panels) == 0) {
        band->SetRows(job, row, std::min(height, rows - row));
      }
      band->Multiply(job, task / panels % batches, column, std::min(width, columns - column));
    }
  });
}

void ContractLanes(const Contraction& given) {
  constexpr int64_t kWidth = 1024, kHeight = 32;
  const Contraction job = Merged(given);
  const Loop lanes = job.columns.front();
  const int64_t rows = Count(job.rows), depth = Count(job.depth);
  const int64_t panels = DivideUp(lanes.count, kWidth), tasks = DivideUp(rows, kHeight) * panels;
  const int64_t grain = job.parallel ? 4 * kGrain * tasks / (rows * lanes.count * depth) : tasks;
  ParallelFor(tasks, grain, [&](int64_t begin, int64_t end) {
    int64_t a_depth[kMostDepth], b_depth[kMostDepth], a[kHeight], b[kHeight], c[kHeight];
    for (int64_t k = 0; k < depth; k += kMostDepth) {
      const int64_t steps = std::min(kMostDepth, depth - k);
      Offsets(job.depth, &Loop::a, k, steps, a_depth);
      Offsets(job.depth, &Loop::b, k, steps, b_depth);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task / panels * kHeight, height = std::min(kHeight, rows - row);
        const int64_t j = task % panels * kWidth, width = std::min(kWidth, lanes.count - j);
        Offsets(job.rows, &Loop::a, row, height, a);
        Offsets(job.rows, &Loop::b, row, height, b);
        Offsets(job.rows, &Loop::c, row, height, c);
        Vectorised([&] {
          for (int64_t r = 0; r < height; ++r) {
            const float *x = job.a + a[r] + j, *y = job.b + b[r] + j * lanes.b;
            const bool adds = job.accumulate || k > 0;
            if (lanes.b == 0) {
              SumRow<true>(x, y, job.c + c[r] + j, width, a_depth, b_depth, steps, adds);
            } else {
              SumRow<false>(x, y, job.c + c[r] + j, width, a_depth, b_depth, steps, adds);
            }
          }
        });
      }
    }
  });
}

}  // namespace sim

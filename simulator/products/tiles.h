// The innermost loops of a contraction: tiles of sums that stay in registers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "simulator/arrays/numeric.h"

namespace sim {

// A few rows of a, by the panels of one patch of b.
struct Strip {
  static constexpr int kRows = 6, kFewerRows = 4;

  // A strip of one or two rows would wait on its own sums, so the last two share evenly.
  static int RowsOutOf(int64_t left) {
    return left > kRows && left <= 2 * kFewerRows ? kFewerRows : std::min<int64_t>(left, kRows);
  }

  int rows, columns;
  const float* a[kRows];  // Past the last row, these repeat it.
  std::span<const int64_t> a_depth;
  const float* panels;
  int panel_step;
  float* c[kRows];
  const int64_t* c_columns;
  const bool* direct;  // For each panel: whether its columns are whole vectors, adjacent in c.
  bool accumulate;
  // Fetched bit by bit while the arithmetic goes on, `lines_per_tile` in each tile.
  std::span<const void* const> lines;
  size_t lines_per_tile;
};

void MultiplyStrip(Strip& strip);

// Runs `body<Lanes, Vectors>()`, compiled for this processor. A row of a tile is so many vectors,
// which gives the sums three quarters of the registers.
template <class Body>
void WithTileShape(Body body) {
#if defined(__x86_64__)
  if (HasAvx512()) return WithAvx512([=] { body.template operator()<16, 4>(); });
  if (HasAvx2()) return WithAvx2([=] { body.template operator()<8, 2>(); });
  body.template operator()<4, 2>();
#else
  body.template operator()<4, 4>();
#endif
}

// The floats in one of those vectors, and in a row of a tile.
extern const int kTileLanes, kTileWidth;

}  // namespace sim

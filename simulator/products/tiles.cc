#include "simulator/products/tiles.h"

#include <algorithm>

#include "simulator/arrays/vectors.h"

namespace sim {
namespace {

template <int Lanes, int Width, int Rows, int Vectors>
void MultiplyTile(const Strip& strip, int panel) {
  using V = typename Vector<Lanes>::Type;
  const float* a[Rows];
  std::copy_n(strip.a, Rows, a);
  V sums[Rows][Vectors] = {};
  const V* b = reinterpret_cast<const V*>(strip.panels + panel * strip.panel_step);
#pragma GCC unroll 4
  for (const int64_t offset : strip.a_depth) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] += a[r][offset] * b[v];
    }
    b += Width / Lanes;
  }

  const int rows = strip.rows, columns = std::min(Width, strip.columns - panel * Width);
  const int64_t *at = strip.c_columns + panel * Width, first = at[0];
  const bool direct = strip.direct[panel], accumulate = strip.accumulate;
  float spill[Rows][Width];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    if (r >= rows) break;
    V* c = reinterpret_cast<V*>(direct ? strip.c[r] + first : spill[r]);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) c[v] = direct && accumulate ? c[v] + sums[r][v] : sums[r][v];
  }
  for (int r = 0; !direct && r < rows; ++r) {
    float* c = strip.c[r];
    for (int j = 0; j < columns; ++j) c[at[j]] = accumulate ? c[at[j]] + spill[r][j] : spill[r][j];
  }
}

// The last panel may need fewer vectors.
template <int Lanes, int Width, int Vectors = Width / Lanes>
void MultiplyPanel(const Strip& strip, int panel) {
  if constexpr (Vectors > 1) {
    if (strip.columns - panel * Width <= (Vectors - 1) * Lanes) {
      return MultiplyPanel<Lanes, Width, Vectors - 1>(strip, panel);
    }
  }
  if (strip.rows > Strip::kFewerRows) {
    MultiplyTile<Lanes, Width, Strip::kRows, Vectors>(strip, panel);
  } else {
    MultiplyTile<Lanes, Width, Strip::kFewerRows, Vectors>(strip, panel);
  }
}

template <int Lanes, int Width>
void MultiplyPanels(Strip& strip) {
  for (int panel = 0; panel * Width < strip.columns; ++panel) {
    const size_t count = std::min(strip.lines_per_tile, strip.lines.size());
    for (const void* line : strip.lines.first(count)) __builtin_prefetch(line, 0, 2);
    strip.lines = strip.lines.subspan(count);
    MultiplyPanel<Lanes, Width>(strip, panel);
  }
}

std::pair<int, int> LanesAndWidth() {
  std::pair<int, int> shape;
  WithTileShape([&]<int Lanes, int Vectors> { shape = {Lanes, Lanes * Vectors}; });
  return shape;
}

}  // namespace

void MultiplyStrip(Strip& strip) {
  WithTileShape([&]<int Lanes, int Vectors> { MultiplyPanels<Lanes, Lanes * Vectors>(strip); });
}

const int kTileLanes = LanesAndWidth().first, kTileWidth = LanesAndWidth().second;

}  // namespace sim

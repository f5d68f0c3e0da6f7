// Nests of loops that stride through three arrays.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sim {

// How far each of the three arrays moves in one step, in elements.
struct Loop {
  int64_t count, a, b, c;
};

using Loops = std::vector<Loop>;  // The outermost first.
inline constexpr int kMostLoops = 8;

inline int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline int64_t Count(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.count;
  return count;
}

// The same iterations, in as few loops as possible.
Loops Merged(const Loops& loops);

// The offsets of the iterations from `first` on, in the array that `step` names.
void Offsets(const Loops& loops, int64_t Loop::* step, int64_t first, int64_t count, int64_t* out);

inline int64_t Offset(const Loops& loops, int64_t Loop::* step, int64_t iteration) {
  int64_t offset;
  return Offsets(loops, step, iteration, 1, &offset), offset;
}

inline bool AreAdjacent(const int64_t* offsets, int64_t count) {
  int64_t gaps = 0;
  for (int64_t i = 0; i < count; ++i) gaps |= offsets[i] - offsets[0] - i;
  return gaps == 0;
}

}  // namespace sim

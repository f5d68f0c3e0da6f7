#include "simulator/products/loops.h"

namespace sim {

Loops Merged(const Loops& loops) {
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
  return merged;
}

void Offsets(const Loops& loops, int64_t Loop::* step, int64_t first, int64_t count, int64_t* out) {
  if (loops.empty()) return void(*out = 0);
  const int last = loops.size() - 1;
  int64_t index[kMostLoops], offset = 0;
  for (int i = last; i >= 0; first /= loops[i--].count) {
    index[i] = first % loops[i].count;
    offset += index[i] * loops[i].*step;
  }
  const int64_t inner = loops[last].count, stride = loops[last].*step;
  for (int64_t start = index[last]; count > 0; start = 0) {
    const int64_t length = std::min(count, inner - start);
    for (int64_t i = 0; i < length; ++i) out[i] = offset + i * stride;
    out += length, count -= length, offset -= start * stride;
    for (int i = last - 1; i >= 0; index[i--] = 0) {
      offset += loops[i].*step;
      if (++index[i] < loops[i].count) break;
      offset -= loops[i].count * loops[i].*step;
    }
  }
}

}  // namespace sim

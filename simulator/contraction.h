// Sums of products over nests of strided loops. A convolution and its gradients are each one.
#pragma once

#include <cstdint>
#include <vector>

namespace sim {

// How far each of the three arrays moves in one step, in elements.
struct Loop {
  int64_t count, a, b, c;
};

using Loops = std::vector<Loop>;  // The outermost first.

// c[batch, row, column] = the sum over depth of a[batch, row, depth] * b[batch, depth, column]
struct Contraction {
  const float* a;
  const float* b;
  float* c;
  Loops batch{}, rows{}, columns{}, depth{};
  bool accumulate = false;  // Adds to what c holds.
  bool parallel = true;
};

// Columns lie in the lanes of vectors. Only b is copied, a panel at a time.
void Contract(const Contraction& job);

// For sums in which the columns share no element of a. There is no batch, and one loop of columns,
// along which a and c move by 1 and b by 1 or 0. The rows may move b too.
void ContractLanes(const Contraction& job);

}  // namespace sim

// The product of two matrices, of which b is float32 and has a dense axis.
#pragma once

#include "simulator/arrays/view.h"

namespace sim {

// A float32 matrix whose rows are dense, and lie `step` apart.
struct Rows {
  Rows From(int64_t row, int64_t column) const {
    return {data ? data + row * step + column : nullptr, step};
  }

  const float* data;
  int64_t step;
};

// c = a b + addend, where c is dense. The addend may be c itself, or have no data.
void Gemm(const View& a, const View& b, float* c, Rows addend);

}  // namespace sim

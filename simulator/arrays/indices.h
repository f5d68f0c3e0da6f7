#pragma once

#include "simulator/arrays/dense.h"

namespace sim {

// Nothing on a card clamps an index, so one outside [0, limit) is a fault.
template <class Index>
void ConfirmIndices(const Index* indices, int64_t count, int64_t limit);

// An index tensor's values, confirmed, dense and as int64.
class Indices {
 public:
  Indices(const View& tensor, int64_t limit);

  const int64_t* data() const { return values_.as<int64_t>(); }
  const int64_t count;

 private:
  Scratch values_;
};

}  // namespace sim

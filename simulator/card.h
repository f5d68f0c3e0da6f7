// The simulated cards. A card is also its own default context, the only kind modelled.
#pragma once

#include "simulator/abi.h"
#include "simulator/heap.h"

namespace sim {

struct Card {
  // The card of this thread's context. Throws if the thread has none.
  static Card& Current();

  int ordinal;
  Heap memory;
  aclrtFloatOverflowMode overflow_mode = ACL_RT_OVERFLOW_MODE_INFNAN;  // For its next streams.
};

}  // namespace sim

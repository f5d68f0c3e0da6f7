#include "simulator/card.h"

#include <algorithm>
#include <vector>

#include "simulator/abi.h"
#include "simulator/config.h"

namespace sim {
namespace {

std::vector<Card*>& cards = *new std::vector<Card*>;
thread_local Card* current = nullptr;

void RequireInitialised() {
  Require(!cards.empty(), "aclInit has not been called", ACL_ERROR_UNINITIALIZE);
}

}  // namespace

Card& Card::Current() {
  Require(current != nullptr, "this thread has no context", ACL_ERROR_RT_CONTEXT_NULL);
  return *current;
}

aclError aclInit(const char*) {
  return Guard(__func__, [] {
    Require(cards.empty(), "aclInit has been called before", ACL_ERROR_REPEAT_INITIALIZE);
    for (int i = 0; i < config().devices; ++i) cards.push_back(new Card{i, Heap(config().memory)});
  });
}

const char* aclrtGetSocName() { return "Ascend910B1"; }

aclError aclrtGetDeviceCount(uint32_t* count) {
  return Guard(__func__, [&] { *count = config().devices; });
}

aclError aclrtSetDevice(int32_t ordinal) {
  return Guard(__func__, [&] {
    RequireInitialised();
    Require(static_cast<size_t>(ordinal) < cards.size(), "there is no such device",
            ACL_ERROR_RT_INVALID_DEVICEID);
    current = cards[ordinal];
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return Guard(__func__, [&] { *context = &Card::Current(); });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return Guard(__func__, [&] {
    Require(std::ranges::count(cards, context) == 1, "there is no such context",
            ACL_ERROR_RT_CONTEXT_NULL);
    current = static_cast<Card*>(context);
  });
}

}  // namespace sim

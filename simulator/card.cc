#include "simulator/card.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "simulator/abi.h"
#include "simulator/config.h"

namespace sim {
namespace {

std::vector<Card*>& cards = *new std::vector<Card*>;
bool initialised = false;
thread_local Card* current = nullptr;

// The list ends at its first entry that is no card's number. One out of order hides every card.
int CountVisible(int installed) {
  const char* setting = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (setting == nullptr) return installed;
  std::istringstream list(setting);
  int count = 0, previous = -1;
  for (std::string entry; count < installed && std::getline(list, entry, ','); ++count) {
    int id = -1;
    const char* end = entry.data() + entry.size();
    if (std::from_chars(entry.data(), end, id).ptr != end || id < 0 || id >= installed) break;
    if (id <= previous) return 0;
    previous = id;
  }
  return count;
}

}  // namespace

Card& Card::Current() {
  Require(current != nullptr, "this thread has no context", ACL_ERROR_RT_CONTEXT_NULL);
  return *current;
}

aclError aclInit(const char*) {
  return Guard(__func__, [] {
    Require(!initialised, "aclInit has been called before", ACL_ERROR_REPEAT_INITIALIZE);
    initialised = true;
    const int visible = CountVisible(config().devices);
    for (int i = 0; i < visible; ++i) cards.push_back(new Card{i, Heap(config().memory)});
  });
}

const char* aclrtGetSocName() { return "Ascend910B1"; }

aclError aclrtGetDeviceCount(uint32_t* count) {
  return Guard(__func__, [&] {
    *count = initialised ? cards.size() : CountVisible(config().devices);
    Require(*count > 0,
            "ASCEND_RT_VISIBLE_DEVICES must list devices that exist, in ascending order",
            ACL_ERROR_RT_NO_DEVICE);
  });
}

aclError aclrtSetDevice(int32_t ordinal) {
  return Guard(__func__, [&] {
    Require(initialised, "aclInit has not been called", ACL_ERROR_UNINITIALIZE);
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

aclError aclrtGetDeviceSatMode(aclrtFloatOverflowMode* mode) {
  return Guard(__func__, [&] { *mode = Card::Current().overflow_mode; });
}

aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode) {
  return Guard(__func__, [&] {
    Require(mode == ACL_RT_OVERFLOW_MODE_SATURATION || mode == ACL_RT_OVERFLOW_MODE_INFNAN,
            "there is no such mode", ACL_ERROR_RT_PARAM_INVALID);
    Card::Current().overflow_mode = mode;
  });
}

}  // namespace sim

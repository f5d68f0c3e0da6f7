#include "simulator/abi/strays.h"

#include "simulator/abi/exports.h"

namespace sim {

void Strays::Add(const void* owner, const Context& context, Clock::time_point end) {
  std::lock_guard lock(mutex_);
  strays_[owner] = {&context, end};
  any_ = true;
}

void Strays::Stop(const void* owner) {
  std::lock_guard lock(mutex_);
  strays_.erase(owner);
}

void Strays::RequireNone(const Context* context) {
  if (!any_) return;
  std::lock_guard lock(mutex_);
  std::erase_if(strays_, [](const auto& entry) { return entry.second.end < Clock::now(); });
  any_ = !strays_.empty();
  for (const auto& [owner, stray] : strays_) {
    Require(stray.context == context,
            "a graph or a collective has outlived the abort of its stream, and may still write",
            ACL_ERROR_INTERNAL_ERROR);
  }
}

}  // namespace sim

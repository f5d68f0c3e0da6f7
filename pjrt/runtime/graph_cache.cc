#include "pjrt/runtime/graph_cache.h"

#include <algorithm>
#include <bit>

#include "pjrt/runtime/submission.h"

namespace npu {
namespace {

// A card has 1,984 hardware queues for the streams and graphs of all its processes.
constexpr size_t kMostQueues = 256;
constexpr size_t kTasksInAQueue = 2048 - 32;  // CANN reserves the rest.

}  // namespace

BlockPtr GraphCache::IdleArena(size_t bytes) const {
  const std::shared_ptr<Stage> stage = stage_.lock();
  const bool fits = stage && stage->arena.use_count() == 1 && stage->arena->bytes >= bytes;
  return fits ? stage->arena : nullptr;
}

bool GraphCache::Admit(Submission& submission, const std::shared_ptr<Placement>& placement,
                       BlockPtr arena, size_t staging_bytes) {
  std::shared_ptr<Stage> stage = stage_.lock();
  if (stage && stage->arena != arena && stage->arena->bytes >= arena->bytes) return false;
  if (!stage || stage->arena != arena || stage->staging->bytes < staging_bytes) {
    // It only grows, so that two programs do not replace it in turn.
    const size_t bytes = std::max(std::bit_ceil(staging_bytes), stage ? stage->staging->bytes : 0);
    stage.reset();
    Clear();
    stage = std::make_shared<Stage>(Stage{std::move(arena), submission.Allocate(bytes)});
    stage_ = stage;
  }
  std::erase_if(placements_, [](const std::weak_ptr<Placement>& weak) {
    const std::shared_ptr<Placement> each = weak.lock();
    return !each || !each->stage;
  });
  placements_.push_back(placement);
  placement->stage = std::move(stage);
  return true;
}

bool GraphCache::MakeRoom(Placement& placement, size_t tasks) {
  const size_t needed = placement.queues + 1 + tasks / kTasksInAQueue;
  if (needed > kMostQueues) return false;
  std::vector<std::shared_ptr<Placement>> others;
  for (const std::weak_ptr<Placement>& weak : placements_) {
    if (auto other = weak.lock(); other && other.get() != &placement) others.push_back(other);
  }
  std::ranges::sort(others, std::greater(), &Placement::last_used);
  size_t taken = placement.queues = needed;
  for (const std::shared_ptr<Placement>& other : others) {
    if ((taken += other->queues) > kMostQueues) other->DropGraphs();
  }
  return true;
}

void GraphCache::Clear() {
  for (const std::weak_ptr<Placement>& weak : placements_) {
    if (const std::shared_ptr<Placement> placement = weak.lock()) placement->DropGraphs();
  }
  placements_.clear();
  stage_.reset();
}

bool GraphCache::CopiesIndirectly(Submission& submission) {
  if (!copies_indirectly_) {
    copies_indirectly_ = GraphsCopyIndirectly(submission.driver(), submission.context()->ordinal);
  }
  return *copies_indirectly_;
}

}  // namespace npu

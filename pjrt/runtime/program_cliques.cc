#include "pjrt/runtime/program_cliques.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "pjrt/runtime/submission.h"

namespace npu {

ProgramCliques::ProgramCliques(Cluster& cluster, const std::vector<int>& device_ids,
                               const std::vector<Groups>& groupings) {
  std::map<int, size_t> local;  // From an id to its index.
  for (int id : device_ids) {
    Device* card = cluster.members[id].card;
    if (card == nullptr) continue;
    local.emplace(id, local.size());
    contexts_.push_back(Submission(*card).context());
    earlier_.push_back(card->Committed());
  }
  for (const ContextPtr& context : contexts_) {
    if (contexts_.size() > 1) context->has_local_peers = true;
  }
  seats_.assign(local.size(), std::vector<Seat>(groupings.size()));
  for (size_t grouping = 0; grouping < groupings.size(); ++grouping) {
    for (const std::vector<size_t>& group : groupings[grouping]) {
      std::vector<int> ids;
      for (size_t position : group) ids.push_back(device_ids[position]);
      if (std::ranges::none_of(ids, [&](int id) { return local.contains(id); })) continue;
      const CliquePtr& clique = cliques_.emplace_back(cluster.CliqueOf(ids));
      for (size_t rank = 0; rank < ids.size(); ++rank) {
        if (local.contains(ids[rank])) seats_[local[ids[rank]]][grouping] = {clique, rank};
      }
    }
  }
}

bool ProgramCliques::SpansProcesses() const {
  return std::ranges::any_of(cliques_, [](const CliquePtr& each) { return each->spans_processes; });
}

bool ProgramCliques::Joined() const {
  for (const std::vector<Seat>& seats : seats_) {
    for (const auto& [clique, rank] : seats) {
      if (clique && !clique->joined(rank)) return false;
    }
  }
  return true;
}

void ProgramCliques::Join(size_t index) {
  for (const auto& [clique, rank] : seats_[index]) {
    if (clique && !clique->joined(rank)) clique->Join(rank);
  }
}

void ProgramCliques::Abandon() {
  if (abandoned_.exchange(true)) return;
  for (const CliquePtr& clique : cliques_) clique->GiveUp();
  const auto end = std::make_shared<Future>();
  for (const ContextPtr& context : contexts_) context->Condemn(end);
  std::thread([self = shared_from_this(), end]() mutable {
    std::exchange(self, nullptr)->BreakUp();
    end->Set(std::nullopt);
  }).detach();
}

// Only an abort of its stream ends a collective that waits on a card. HcclCommDestroy does not.
void ProgramCliques::BreakUp() {
  // Earlier programs use the same streams and cliques, and nothing is wrong with those programs.
  Future::All(earlier_)->Await();
  const Error cause(Code::kAborted, "a program on several NPUs was abandoned, since one failed");
  // A call that is under way may wait for room on the stream, and then queue one more collective.
  for (bool busy = true; busy;) {
    busy = std::ranges::count_if(cliques_, &Clique::InterruptCalls) > 0;
    for (const ContextPtr& context : contexts_) context->Fail(cause);
    if (busy) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  for (const CliquePtr& clique : cliques_) clique->Destroy();
}

}  // namespace npu

#include "pjrt/runtime/meeting.h"

#include <algorithm>
#include <thread>

namespace npu {

Meeting::Meeting(Cluster& cluster, const std::vector<int>& device_ids,
                 const std::vector<Groups>& groupings) {
  std::map<int, size_t> local;  // From an id to its index.
  for (int id : device_ids) {
    Device* card = cluster.members[id].card;
    if (card == nullptr) continue;
    local.emplace(id, local.size());
    earlier_.push_back(card->Committed());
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

bool Meeting::SpansProcesses() const {
  return std::ranges::any_of(cliques_, [](const CliquePtr& each) { return each->spans_processes; });
}

bool Meeting::Joined() const {
  for (const std::vector<Seat>& seats : seats_) {
    for (const auto& [clique, rank] : seats) {
      if (clique && !clique->joined(rank)) return false;
    }
  }
  return true;
}

void Meeting::Join(size_t index) {
  for (const auto& [clique, rank] : seats_[index]) {
    if (clique && !clique->joined(rank)) clique->Join(rank);
  }
}

void Meeting::Abandon() {
  if (abandoned_.exchange(true)) return;
  for (const CliquePtr& clique : cliques_) clique->given_up = true;
  // Earlier programs use the same cliques, and nothing is wrong with those programs.
  Future::All(earlier_)->OnReady([self = shared_from_this()](const Status&) {
    // A card may be stuck in a call to one clique until another is destroyed.
    while (std::ranges::count_if(self->cliques_, &Clique::TryDestroy) <
           std::ssize(self->cliques_)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
}

}  // namespace npu

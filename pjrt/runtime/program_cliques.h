// The cliques that one run of a program uses, and each local card's seats in them.
#pragma once

#include <span>

#include "pjrt/runtime/cluster.h"
#include "pjrt/runtime/program.h"

namespace npu {

// An `index` counts the program's devices that are in this process.
class ProgramCliques : public std::enable_shared_from_this<ProgramCliques> {
 public:
  // The groups list positions in `device_ids`.
  ProgramCliques(Cluster& cluster, const std::vector<int>& device_ids,
                 const std::vector<Groups>& groupings);

  // One for each grouping.
  std::span<const Seat> seats(size_t index) const { return seats_[index]; }
  bool SpansProcesses() const;

  bool Joined() const;
  // Joins those of a card's cliques that are new. Every card must, at the same time.
  void Join(size_t index);

  // After a failure, ends the collectives that would wait for the failed card until they time out.
  // That takes all the pending work of these cards with it, but for the programs that came before.
  void Abandon();

 private:
  void BreakUp();

  std::vector<ContextPtr> contexts_;
  std::vector<std::vector<Seat>> seats_;
  std::vector<CliquePtr> cliques_;
  std::vector<FuturePtr> earlier_;  // The work that was on the streams before.
  std::atomic<bool> abandoned_ = false;
};

}  // namespace npu

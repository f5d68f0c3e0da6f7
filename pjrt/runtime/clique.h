// One HCCL communicator. Only the ranks whose cards are in this process take part here.
//
// HCCL remembers a card for each thread, and torch_npu relies on that too. So only threads of our
// own call it, and those that queue collectives keep to one card.
#pragma once

#include <chrono>

#include "pjrt/runtime/context.h"

namespace npu {

// What the processes of a job share: the store of `jax.distributed`.
class KeyValueStore {
 public:
  virtual ~KeyValueStore() = default;
  virtual void Put(const std::string& key, std::string_view value) const = 0;
  // Waits for the key, and throws if it does not come.
  virtual std::string Get(const std::string& key, std::chrono::seconds patience) const = 0;
  // The same, for as long as HCCL waits for a connection. `what` names the value.
  std::string Hear(const std::string& key, const std::string& what) const;
};

class Clique : public std::enable_shared_from_this<Clique> {
 public:
  // `contexts` has a null for each rank in another process. `store` is null if there is none such.
  Clique(const std::vector<ContextPtr>& contexts, const KeyValueStore* store, std::string key);

  // Returns once every rank has called it. A card must join its cliques one after another.
  void Join(size_t rank);
  size_t size() const { return ranks_.size(); }
  bool joined(size_t rank) const { return ranks_[rank].joined; }

  // Calls `call(communicator)`. Throws if the clique has been given up.
  template <class Call>
  void With(size_t rank, Call&& call) {
    const cann::HcclComm communicator = Enter(rank);
    const Status status = Attempt([&] { call(communicator); });
    Exit(rank);
    if (status) throw Error(*status);
  }

  // Refuses all later calls.
  void GiveUp();
  // False once it has been given up, or one of its contexts has failed.
  bool usable() const;
  // Ends the calls that are stuck. Returns whether any has yet to return.
  bool InterruptCalls();
  // No call may be under way, and no collective on a stream: this frees their buffers.
  void Destroy();

  const bool spans_processes;

 private:
  using Clock = std::chrono::steady_clock;

  struct Rank {
    ContextPtr context;
    cann::HcclComm communicator = nullptr;
    std::atomic<bool> joined = false;
    std::optional<Clock::time_point> in_call_since;
  };

  std::string RootInfo(size_t rank);
  cann::HcclComm Enter(size_t rank);
  void Exit(size_t rank);
  static void Destroy(Rank& rank);

  const KeyValueStore* const store_;
  const std::string key_;
  std::vector<Rank> ranks_;
  std::atomic<bool> given_up_ = false;

  std::mutex mutex_;  // Never held in a call that waits for a peer.
  std::condition_variable changed_;
  std::string root_info_;  // Once the first rank has made it, if that is in this process.
};

using CliquePtr = std::shared_ptr<Clique>;

// A card's place in a clique.
struct Seat {
  CliquePtr clique;  // Null if the card is in no group.
  size_t rank = 0;
};

}  // namespace npu

// The cards of all the processes of a job, and the HCCL communicators among them.
#pragma once

#include <chrono>
#include <map>

#include "pjrt/runtime/device.h"

namespace npu {

// What the processes of a job share: the store of `jax.distributed`.
class KeyValueStore {
 public:
  virtual ~KeyValueStore() = default;
  virtual void Put(const std::string& key, std::string_view value) const = 0;
  // Waits for the key, and throws if it does not come.
  virtual std::string Get(const std::string& key, std::chrono::seconds patience) const = 0;
};

// One communicator. Only the ranks whose cards are in this process take part here.
class Clique {
 public:
  // `cards` has a null for each rank in another process. `store` is null if there is none such.
  Clique(const cann::Driver& driver, const std::vector<Device*>& cards, const KeyValueStore* store,
         std::string key);

  // Returns once every rank has called it, each on a thread of its own.
  void Join(size_t rank);
  bool joined(size_t rank) const { return ranks_[rank].joined; }

  // Calls `call(communicator)`. Throws if the clique has been given up.
  template <class Call>
  void With(size_t rank, Call&& call) {
    std::lock_guard lock(ranks_[rank].mutex);
    if (given_up) throw Error(Code::kAborted, "a collective was abandoned, since an NPU failed");
    call(ranks_[rank].communicator);
  }

  // Ends the collectives that wait. False if HCCL is in the middle of a call: try again.
  bool TryDestroy();

  const bool spans_processes;
  std::atomic<bool> given_up = false;

 private:
  struct Rank {
    Device* card;
    std::mutex mutex;  // Held for every call to HCCL.
    cann::HcclComm communicator = nullptr;
    std::atomic<bool> joined = false;
  };

  const cann::Driver& driver_;
  const KeyValueStore* const store_;
  const std::string key_;
  std::vector<Rank> ranks_;
  std::string root_info_;  // Empty if the first rank is in another process.
};

using CliquePtr = std::shared_ptr<Clique>;

// A card's place in a clique.
struct Seat {
  CliquePtr clique;  // Null if the card is in no group.
  size_t rank = 0;
};

class Cluster {
 public:
  struct Member {
    int process;
    Device* card;  // Null in another process.
  };

  // Waits to hear from each of the other processes. `store` may be null if there are none.
  Cluster(const std::vector<Device*>& cards, int process, int processes,
          std::unique_ptr<const KeyValueStore> store);

  // The clique of these members, in this order. A new one has yet to be joined.
  CliquePtr CliqueOf(const std::vector<int>& ids);

  const int process;
  std::vector<Member> members;  // By device id.

 private:
  const cann::Driver& driver_;
  const std::unique_ptr<const KeyValueStore> store_;
  std::string prefix_;
  std::mutex mutex_;
  std::map<std::vector<int>, CliquePtr> cliques_;
};

}  // namespace npu

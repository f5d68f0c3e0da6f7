// The simulated cards, and their contexts.
#pragma once

#include <atomic>
#include <exception>
#include <vector>

#include "simulator/abi/exports.h"
#include "simulator/abi/heap.h"
#include "simulator/abi/strays.h"

namespace sim {

class Context;
class Stream;

struct Card {
  // The card of this thread's context. Throws if the thread has none.
  static Card& Current();

  // Whether the range is on another card, and each of the two has enabled access to the other.
  bool ReachesOnPeer(const void* address, size_t bytes) const;
  // A card has only so many hardware queues, which its streams and its graphs share.
  void TakeQueues(int count);

  int ordinal;
  Heap memory;  // It belongs to no context.
  // For its next streams and graphs.
  std::atomic<aclrtFloatOverflowMode> overflow_mode = ACL_RT_OVERFLOW_MODE_INFNAN;
  std::atomic<unsigned> peers = 0;  // A bit for each place on its board.
  std::atomic<int> queues_taken = 0;
  std::atomic<int> communicators = 0;
  Strays strays{};
  char sync_registers = 0;  // Only the address matters: a kernel's cores signal through it.
  Context* default_context = nullptr;
  int users = 0;  // Calls to aclrtSetDevice, less those to aclrtResetDevice.
};

bool IsFinalised();

// The streams of a context fail together, once any of them has been told to stop on failure.
class Context {
 public:
  explicit Context(Card& card) : card(card) {}

  // Throws if the thread has none.
  static Context& Current();
  // Of all cards.
  static std::vector<Context*> All();

  // Whether its operators sum in a fixed order on every release, which takes the process's option
  // and its own.
  bool IsDeterministic() const;

  // Stops the context for good.
  void Stop(std::exception_ptr fault);
  bool stopped() const { return stopped_; }
  // Throws the fault that stopped it, if one has.
  void Check() const {
    if (stopped_) std::rethrow_exception(fault_);
  }

  void Add(Stream& stream);
  std::vector<Stream*> streams() const;

  Card& card;
  std::atomic<bool> stops_on_failure = false;
  std::atomic<bool> destroyed = false;
  std::atomic<bool> deterministic = false;

 private:
  mutable std::mutex mutex_;
  std::atomic<bool> stopped_ = false;
  std::exception_ptr fault_;
  std::vector<Stream*> streams_;
};

}  // namespace sim

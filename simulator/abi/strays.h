// Work that goes on after its stream has been aborted, since it runs on queues of its own: a graph
// that has begun, or a collective. It may write to the card's memory until it ends.
//
// The simulator drops that work, and refuses every use of the memory that would race with it.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>

namespace sim {

class Context;

class Strays {
 public:
  using Clock = std::chrono::steady_clock;

  // `owner` is the graph or the communicator.
  void Add(const void* owner, const Context& context, Clock::time_point end);
  void Stop(const void* owner);
  // Throws while any runs that is not of this context.
  void RequireNone(const Context* context = nullptr);

 private:
  struct Stray {
    const Context* context;
    Clock::time_point end;
  };

  std::atomic<bool> any_ = false;
  std::mutex mutex_;
  std::map<const void*, Stray> strays_;
};

}  // namespace sim

// One card: its context, its memory, and the thread that watches work complete.
#pragma once

#include <deque>

#include "pjrt/runtime/allocator.h"
#include "pjrt/runtime/context.h"
#include "pjrt/runtime/graph_cache.h"
#include "pjrt/runtime/throttle.h"
#include "pjrt/runtime/timeline.h"

namespace npu {

// Devices live until the process ends. The first Submission opens the card, so one that is broken
// or taken troubles only the programs that use it.
class Device {
 public:
  Device(const cann::Driver& driver, int ordinal);

  bool is_open() const { return context() != nullptr && !closed_; }
  // The end of all the work that has been committed.
  FuturePtr Committed();
  // Waits for that work, and for the copies to the host that follow it.
  void Drain();
  // Drains the card, and refuses all use of it from now on: CANN is about to end.
  void Close();

  // Whether copies between the two open cards can go directly. If so, this enables them.
  bool Reaches(Device& peer);
  Allocator::Stats memory_stats();
  // Copies from either space at once, whatever the stream is doing, and even after a fault.
  void Read(void* host, const Block& from, size_t offset, size_t bytes);
  Timeline::Intervals TakeTimeline();
  // The latest, which may have failed. Null until the card is opened.
  ContextPtr context() const;

  const cann::Driver& driver;
  const int ordinal;

 private:
  friend class Submission;

  // A point in the stream, and what waits for it.
  struct Fence {
    ContextPtr context;
    std::vector<FuturePtr> inputs;  // Their failure is this fence's too.
    std::vector<std::shared_ptr<const void>> held;
    cann::aclrtEvent event = nullptr;  // Null if no work lies between this fence and the last.
    FuturePtr done = std::make_shared<Future>();
  };

  void RefuseIfClosed() const;
  // A context that takes work, made now if need be.
  ContextPtr Open();
  FuturePtr Record(Fence fence, bool follows_work);
  void Settle(Fence& fence);
  bool Idle();
  void Watch();

  Allocator allocator_;
  Allocator pinned_allocator_;
  Timeline timeline_;
  std::atomic<bool> closed_ = false;

  std::mutex submission_mutex_;  // Held by a Submission. Guards this paragraph.
  BlockPtr workspace_;
  GraphCache graphs_;
  Throttle throttle_;
  void* pinned_word_ = nullptr;

  mutable std::mutex fence_mutex_;  // Guards the rest.
  ContextPtr context_;
  std::condition_variable fence_added_;
  std::condition_variable fence_passed_;
  std::deque<Fence> fences_;
  uint64_t fences_passed_ = 0;
  bool watching_ = false;
};

}  // namespace npu

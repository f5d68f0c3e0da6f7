// A context of our own on a card, with its streams. It lasts until something in it fails.
//
// CANN tells of a kernel's fault through an event only if the stream stops on failure. That mode
// belongs to the whole context, which refuses all work ever after. So we keep out of the default
// context, which is torch_npu's, and replace ours when it fails. Memory belongs to the card, and
// outlives it.
#pragma once

#include <array>
#include <chrono>
#include <map>

#include "pjrt/cann/driver.h"
#include "pjrt/runtime/future.h"
#include "pjrt/runtime/lane.h"

namespace npu {

class Graph;

class Context {
 public:
  // Makes a context current while it lives. A thread that had none is left with the card's default
  // one, since CANN cannot clear it and torch_npu would adopt whichever it found.
  class Scope {
   public:
    explicit Scope(const Context& context) : keeper_(context.driver, context.default_) {
      context.Bind();
    }

   private:
    cann::ContextKeeper keeper_;
  };

  Context(const cann::Driver& driver, int ordinal);
  Context(const Context&) = delete;
  ~Context();

  // For our own threads. Any other needs a Scope.
  void Bind() const { CANN_CALL(driver, aclrtSetCurrentContext, handle_); }
  // Made when it is first asked for, which only the holder of the card's Submission may do.
  cann::aclrtStream stream(Lane lane = Lane::kMain);
  // One that runs nothing, since CANN forbids waiting for a stream while it captures.
  cann::aclrtStream CaptureStream();

  // The host waits for one kind of event, and a stream for the other.
  enum EventKind : uint32_t {
    kForHost = cann::ACL_EVENT_CAPTURE_STREAM_PROGRESS,
    kForStream = cann::ACL_EVENT_SYNC
  };
  cann::aclrtEvent TakeEvent(EventKind kind = kForHost);
  void ReturnEvent(cann::aclrtEvent event, EventKind kind = kForHost);

  // A graph runs on queues of its own, which the abort of a stream does not reach. `Fail` stops it,
  // for as long as the result is held.
  std::shared_ptr<const void> MayRun(std::shared_ptr<Graph> graph);
  // So does a collective, until its communicator ends. `Retire` calls `destroy`.
  void AddCommunicator(std::function<void()> destroy);
  // Must come before the card's memory is used in another context, and before CANN ends.
  void Retire();

  // Drops the queued work, and returns once no kernel of it runs. The first cause is kept.
  void Fail(const Error& cause);
  bool failed() const { return failed_; }
  // If there is one, the work has been dropped.
  Status failure() const;

  // Says that the context will have failed by the time of `end`, so no more work should come.
  void Condemn(FuturePtr end);
  // Waits for a condemned context's end. Returns whether it takes work.
  bool Survives() const;

  const cann::Driver& driver;
  const int ordinal;
  std::atomic<bool> has_local_peers = false;  // In some program with collectives.

 private:
  void StopGraphs();

  cann::aclrtContext default_ = nullptr;
  cann::aclrtContext handle_ = nullptr;
  std::array<std::atomic<cann::aclrtStream>, kLanes> streams_{};
  cann::aclrtStream capture_stream_ = nullptr;

  mutable std::mutex mutex_;
  std::map<EventKind, std::vector<cann::aclrtEvent>> spare_events_;
  std::vector<FuturePtr> ends_;
  std::vector<std::weak_ptr<const std::shared_ptr<Graph>>> graphs_;
  std::vector<std::function<void()>> communicators_;

  mutable std::mutex failure_mutex_;  // Held while the work is dropped.
  std::atomic<bool> failed_ = false;
  Status failure_;
  std::optional<std::chrono::steady_clock::time_point> failed_at_;
};

using ContextPtr = std::shared_ptr<Context>;

}  // namespace npu

// An ordered queue of tasks with a thread of its own.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <span>

#include "simulator/abi/card.h"
#include "simulator/abi/exports.h"
#include "simulator/abi/graph.h"
#include "simulator/threads/float_mode.h"

namespace sim {

// Work that touches no more than this is not worth handing to another thread.
inline constexpr size_t kShortTaskBytes = 256 << 10;
// A card's queue is finite too, and a launch blocks while it is full.
inline constexpr size_t kQueueDepth = 2048;

// A stream is never freed, so that the use of a destroyed one is always caught.
class Stream {
 public:
  explicit Stream(Context& context);

  // Throws unless `handle` is a stream of the current context.
  static Stream& From(aclrtStream handle);

  // Runs `task` after those before it: on this thread if it is short and the stream is idle.
  template <class Task>
  void Submit(bool is_short, Task&& task) {
    context.Check();
    card.strays.RequireNone(&context);
    if (capture) return capture->Add(is_short, std::forward<Task>(task));
    if (!is_short || !Claim()) return Enqueue(std::forward<Task>(task));
    Run(task);
    Finish();
  }

  // Whether the next task may use the range. A graph that captures the task goes on needing it.
  bool Uses(const Heap& heap, const void* address, size_t bytes);
  // Counts the next task's kernels, now or whenever its graph runs.
  void Launches(std::span<const std::string_view> kernels);
  // Whether its operators give the largest finite value for infinity, and 0 for NaN.
  bool saturates() const { return capture ? capture->saturates : saturates_; }

  // Tasks are numbered from 1. One that has been dropped counts as finished.
  uint64_t submitted();
  bool Finished(uint64_t task);
  void Await(uint64_t task);
  // Waits for all tasks, and throws the first fault since the last call.
  void Synchronize();
  // Ends the running task if that is waiting for a peer, and drops the rest.
  void Abort();
  void Destroy();

  // For tasks. Waits out the configured delay, and returns false if the work is to be dropped.
  bool Proceed();
  // For tasks. Runs `wait`, which an abort ends by calling `interrupt`.
  void Block(const std::function<void()>& wait, std::function<void()> interrupt);

  Context& context;
  Card& card;
  std::shared_ptr<Graph> capture;  // If set, it gets the tasks.

 private:
  template <class Task>
  void Run(Task& task) {
    const DefaultFloatMode mode;
    try {
      task();
    } catch (const std::exception&) {
      Report(std::current_exception());
    }
  }

  void Report(std::exception_ptr fault);
  bool Claim();
  void Finish();
  void Enqueue(std::function<void()> task);
  void Await(std::unique_lock<std::mutex>& lock, uint64_t task);
  void Serve();

  const bool saturates_;
  const int slowness_;  // Times the configured delay.
  std::mutex mutex_;
  std::condition_variable runnable_;
  std::condition_variable progressed_;
  std::deque<std::function<void()>> queue_;
  std::atomic<size_t> queued_ = 0;
  uint64_t submitted_ = 0;
  uint64_t finished_ = 0;
  uint64_t awaited_ = UINT64_MAX;  // The first task that a thread waits for.
  bool running_ = false;
  bool has_thread_ = false;
  std::atomic<int> aborts_ = 0;  // Those under way.
  std::atomic<bool> destroyed_ = false;
  std::function<void()> interrupt_;
  std::exception_ptr fault_;
};

}  // namespace sim

#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "pjrt/runtime/error.h"

namespace npu {

// The outcome of asynchronous work: set once, seen by any number of threads.
class Future {
 public:
  using Callback = std::function<void(const Status&)>;

  static std::shared_ptr<Future> Ready(Status status = std::nullopt);
  // Ready once all of `parts` are, and a failure if any is.
  static std::shared_ptr<Future> All(const std::vector<std::shared_ptr<Future>>& parts);

  void Set(Status status);
  bool IsReady() const { return ready_.load(std::memory_order_acquire); }
  const Status& Await();
  // Runs `callback` now if the outcome is known, or else on the thread that sets it.
  void OnReady(Callback callback);

 private:
  std::atomic<bool> ready_ = false;
  Status status_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Callback> callbacks_;
};

using FuturePtr = std::shared_ptr<Future>;

}  // namespace npu

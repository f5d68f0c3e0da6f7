#include "pjrt/runtime/future.h"

namespace npu {

FuturePtr Future::Ready(Status status) {
  auto future = std::make_shared<Future>();
  future->status_ = std::move(status);
  future->ready_.store(true, std::memory_order_release);
  return future;
}

FuturePtr Future::All(const std::vector<FuturePtr>& parts) {
  if (parts.empty()) return Ready();
  struct Tally {
    std::mutex mutex;
    size_t ready = 0;
    Status status;
  };
  const auto all = std::make_shared<Future>();
  const auto tally = std::make_shared<Tally>();
  for (const FuturePtr& part : parts) {
    part->OnReady([all, tally, count = parts.size()](const Status& status) {
      std::unique_lock lock(tally->mutex);
      KeepCause(tally->status, status);
      if (++tally->ready < count) return;
      lock.unlock();
      all->Set(tally->status);
    });
  }
  return all;
}

void Future::Set(Status status) {
  std::vector<Callback> callbacks;
  {
    std::lock_guard lock(mutex_);
    status_ = std::move(status);
    ready_.store(true, std::memory_order_release);
    callbacks.swap(callbacks_);
  }
  changed_.notify_all();
  for (Callback& callback : callbacks) callback(status_);
}

const Status& Future::Await() {
  if (!IsReady()) {
    RefuseIfForked();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return IsReady(); });
  }
  return status_;
}

void Future::OnReady(Callback callback) {
  if (!IsReady()) {
    if (Status forked = Attempt(RefuseIfForked)) return callback(forked);
    std::lock_guard lock(mutex_);
    if (!IsReady()) return callbacks_.push_back(std::move(callback));
  }
  callback(status_);
}

}  // namespace npu

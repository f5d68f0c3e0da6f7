#include "pjrt/runtime/device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

namespace npu {

Device::Device(const cann::Driver& driver, int ordinal)
    : driver(driver),
      ordinal(ordinal),
      allocator_(driver, Space::kDevice),
      pinned_allocator_(driver, Space::kPinnedHost),
      timeline_(driver) {}

ContextPtr Device::context() const {
  std::lock_guard lock(fence_mutex_);
  return context_;
}

void Device::RefuseIfClosed() const {
  if (closed_) throw Error(Code::kFailedPrecondition, "CANN has been finalised in this process");
}

ContextPtr Device::Open() {
  RefuseIfClosed();
  const ContextPtr last = context();
  if (last && last->Survives()) return last;
  const auto fresh = std::make_shared<Context>(driver, ordinal);
  const Context::Scope scope(*fresh);
  if (last) {
    Committed()->Await();  // So that new work can tell what was lost.
    last->Retire();
    timeline_.Forget();
    graphs_.Clear();
  } else {
    size_t free, total;
    CANN_CALL(driver, aclrtGetMemInfo, cann::ACL_HBM_MEM, &free, &total);
    allocator_.SetLimit(total);
    CANN_CALL(driver, aclrtMallocHost, &pinned_word_, sizeof(int64_t));
  }
  std::lock_guard lock(fence_mutex_);
  return context_ = fresh;
}

FuturePtr Device::Committed() {
  std::lock_guard lock(fence_mutex_);
  return fences_.empty() ? Future::Ready() : fences_.back().done;
}

void Device::Drain() {
  std::unique_lock lock(fence_mutex_);
  const uint64_t all = fences_passed_ + fences_.size();
  fence_passed_.wait(lock, [&] { return fences_passed_ >= all; });
}

void Device::Close() {
  std::lock_guard lock(submission_mutex_);
  Drain();
  if (const ContextPtr last = context()) last->Survives();
  closed_ = true;
}

bool Device::Reaches(Device& peer) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::pair<int, int>, bool>;
  const std::pair<int, int> pair = std::minmax(ordinal, peer.ordinal);
  std::lock_guard lock(mutex);
  if (known.contains(pair)) return known[pair];
  const Context::Scope scope(*context());
  // A virtual machine has no such links, and a card before the A3 has them to eight peers at most.
  int32_t linked = 0;
  const Status refusal = Attempt([&] {
    CANN_CALL(driver, aclrtDeviceCanAccessPeer, &linked, ordinal, peer.ordinal);
    if (!linked) return;
    CANN_CALL(driver, aclrtDeviceEnablePeerAccess, peer.ordinal, 0);
    peer.context()->Bind();
    CANN_CALL(driver, aclrtDeviceEnablePeerAccess, ordinal, 0);
  });
  return known[pair] = linked && !refusal;
}

Allocator::Stats Device::memory_stats() {
  if (!context()) {  // Only an open card tells its size.
    RefuseIfForked();
    std::lock_guard lock(submission_mutex_);
    Open();
  }
  return allocator_.stats();
}

void Device::Read(void* host, const Block& from, size_t offset, size_t bytes) {
  if (bytes == 0) return;
  RefuseIfClosed();
  if (from.space == Space::kPinnedHost) return void(std::memcpy(host, from.data + offset, bytes));
  const Context::Scope scope(*context());
  timeline_.OnHost([] { return "copy to host"; },
                   [&] {
                     CANN_CALL(driver, aclrtMemcpy, host, bytes, from.data + offset, bytes,
                               cann::ACL_MEMCPY_DEVICE_TO_HOST);
                   });
}

Timeline::Intervals Device::TakeTimeline() {
  if (!is_open()) return {};
  const ContextPtr last = context();
  const Context::Scope scope(*last);
  if (last->failed()) timeline_.Forget();
  return timeline_.Take();
}

bool Device::Idle() {
  std::lock_guard lock(fence_mutex_);
  return fences_.empty();
}

FuturePtr Device::Record(Fence fence, bool follows_work) {
  Context& context = *fence.context;
  const FuturePtr done = fence.done;
  // An input may have been made together with other cards, which can still be at work.
  bool over = Idle() && std::ranges::all_of(fence.inputs, &Future::IsReady);
  if (follows_work) {
    Status status = Attempt([&] {
      fence.event = context.TakeEvent();
      CANN_CALL(driver, aclrtRecordEvent, fence.event, context.stream());
      auto progress = cann::ACL_EVENT_RECORDED_STATUS_NOT_READY;
      if (over) CANN_CALL(driver, aclrtQueryEventStatus, fence.event, &progress);
      over = progress == cann::ACL_EVENT_RECORDED_STATUS_COMPLETE;
    });
    // Even if the context had failed before: some of this work may have come after the abort.
    if (status || (status = context.failure())) context.Fail(*status);
  }
  if (over) {  // Short work is done already: spare it the trip to another thread.
    Settle(fence);
    return done;
  }
  std::unique_lock lock(fence_mutex_);
  fences_.push_back(std::move(fence));
  if (!std::exchange(watching_, true)) std::thread(&Device::Watch, this).detach();
  lock.unlock();
  fence_added_.notify_one();
  return done;
}

// Once a context has failed, CANN no longer tells which of its events came before the fault. So
// the fences that were not seen to pass in time all fail.
void Device::Settle(Fence& fence) {
  Status status;
  for (const FuturePtr& input : fence.inputs) KeepCause(status, input->Await());
  KeepCause(status, fence.context->failure());
  if (fence.event) fence.context->ReturnEvent(fence.event);
  fence.held.clear();
  fence.context.reset();
  fence.done->Set(std::move(status));
}

void Device::Watch() {
  for (ContextPtr bound;;) {
    std::unique_lock lock(fence_mutex_);
    fence_added_.wait(lock, [&] { return !fences_.empty(); });
    Fence& fence = fences_.front();
    lock.unlock();
    if (fence.event && !fence.context->failed()) {
      const Status status = Attempt([&] {
        if (bound != fence.context) fence.context->Bind();
        bound = fence.context;
        CANN_CALL(driver, aclrtSynchronizeEvent, fence.event);
      });
      if (status) fence.context->Fail(*status);
    }
    Settle(fence);
    lock.lock();
    fences_.pop_front();
    ++fences_passed_;
    fence_passed_.notify_all();
  }
}

}  // namespace npu

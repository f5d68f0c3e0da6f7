#include "pjrt/runtime/device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

namespace npu {
namespace {

cann::aclrtContext Open(const cann::Driver& driver, int ordinal) {
  cann::aclrtContext context;
  CANN_CALL(driver, aclrtSetDevice, ordinal);
  CANN_CALL(driver, aclrtGetCurrentContext, &context);
  return context;
}

size_t TotalMemory(const cann::Driver& driver) {
  size_t free, total;
  CANN_CALL(driver, aclrtGetMemInfo, cann::ACL_HBM_MEM, &free, &total);
  return total;
}

}  // namespace

Device::Device(const cann::Driver& driver, int ordinal)
    : driver(driver),
      ordinal(ordinal),
      context_(Open(driver, ordinal)),
      allocator_(driver, Space::kDevice, TotalMemory(driver)),
      pinned_allocator_(driver, Space::kPinnedHost, PTRDIFF_MAX),
      timeline_(driver) {
  stream_ = driver.CreateStream();
  CANN_CALL(driver, aclrtMallocHost, &pinned_word_, sizeof(int64_t));
}

FuturePtr Device::Committed() {
  std::lock_guard lock(fence_mutex_);
  return fences_.empty() ? Future::Ready() : fences_.back().done;
}

bool Device::Reaches(Device& peer) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::pair<int, int>, bool>;
  const std::pair<int, int> pair = std::minmax(ordinal, peer.ordinal);
  std::lock_guard lock(mutex);
  if (known.contains(pair)) return known[pair];
  const cann::ContextKeeper keeper(driver);
  int32_t linked;
  Bind();
  CANN_CALL(driver, aclrtDeviceCanAccessPeer, &linked, ordinal, peer.ordinal);
  if (linked) {
    CANN_CALL(driver, aclrtDeviceEnablePeerAccess, peer.ordinal, 0);
    peer.Bind();
    CANN_CALL(driver, aclrtDeviceEnablePeerAccess, ordinal, 0);
  }
  return known[pair] = linked;
}

void Device::Read(void* host, const Block& from, size_t offset, size_t bytes) {
  if (bytes == 0) return;
  if (from.space == Space::kPinnedHost) return void(std::memcpy(host, from.data + offset, bytes));
  const cann::ContextKeeper keeper(driver);
  Bind();
  timeline_.OnHost([] { return "copy to host"; },
                   [&] {
                     CANN_CALL(driver, aclrtMemcpy, host, bytes, from.data + offset, bytes,
                               cann::ACL_MEMCPY_DEVICE_TO_HOST);
                   });
}

Timeline::Intervals Device::TakeTimeline() {
  const cann::ContextKeeper keeper(driver);
  Bind();
  return timeline_.Take();
}

bool Device::Idle() {
  std::lock_guard lock(fence_mutex_);
  return fences_.empty();
}

FuturePtr Device::Record(std::vector<FuturePtr> inputs,
                         std::vector<std::shared_ptr<const void>> held) {
  Fence fence{nullptr, std::make_shared<Future>(), std::move(inputs), std::move(held)};
  FuturePtr done = fence.done;
  std::unique_lock lock(fence_mutex_);
  auto progress = cann::ACL_EVENT_RECORDED_STATUS_NOT_READY;
  try {
    if (spare_events_.empty()) {
      CANN_CALL(driver, aclrtCreateEventExWithFlag, &fence.event,
                cann::ACL_EVENT_CAPTURE_STREAM_PROGRESS);
      spare_events_.push_back(fence.event);
    }
    fence.event = spare_events_.back();
    CANN_CALL(driver, aclrtRecordEvent, fence.event, stream_);
    // An input may have been made together with other cards, which can still be at work.
    if (fences_.empty() && std::ranges::all_of(fence.inputs, &Future::IsReady)) {
      CANN_CALL(driver, aclrtQueryEventStatus, fence.event, &progress);
    }
  } catch (const std::exception&) {
    lock.unlock();
    driver.aclrtSynchronizeStream(stream_);  // The queued work still uses what the fence holds.
    throw;
  }
  if (progress == cann::ACL_EVENT_RECORDED_STATUS_COMPLETE) {
    done->Set(Outcome(fence));  // Short work is over already: spare it the trip to another thread.
    return done;
  }
  spare_events_.pop_back();
  fences_.push_back(std::move(fence));
  if (!std::exchange(watching_, true)) std::thread(&Device::Watch, this).detach();
  lock.unlock();
  fence_added_.notify_one();
  return done;
}

Status Device::Outcome(const Fence& fence) const {
  Status status = Attempt([&] {
    Bind();
    CANN_CALL(driver, aclrtSynchronizeEvent, fence.event);
  });
  if (status) driver.aclrtSynchronizeStream(stream_);  // The wait itself may be what failed.
  for (const FuturePtr& input : fence.inputs) {
    if (const Status& cause = input->Await()) return cause;
  }
  return status;
}

void Device::Watch() {
  while (true) {
    std::unique_lock lock(fence_mutex_);
    fence_added_.wait(lock, [&] { return !fences_.empty(); });
    Fence& fence = fences_.front();
    lock.unlock();
    Status status = Outcome(fence);
    fence.held.clear();
    fence.done->Set(std::move(status));
    lock.lock();
    spare_events_.push_back(fence.event);
    fences_.pop_front();
  }
}

}  // namespace npu

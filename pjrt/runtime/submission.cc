#include "pjrt/runtime/submission.h"

#include <algorithm>
#include <cstring>

namespace npu {

Submission::Submission(Device& device) : device_(device) {
  RefuseIfForked();
  callers_context_.emplace(device.driver);
  lock_ = std::unique_lock(device.submission_mutex_);
  device.Bind();
}

Submission::~Submission() {
  // Work abandoned by an exception still runs. A fence keeps its faults from the next submission.
  if (queued_) Attempt([&] { Commit(); });
}

cann::aclrtStream Submission::stream() {
  queued_ = true;
  return device_.stream_;
}

BlockPtr Submission::Allocate(size_t bytes) {
  Allocator& allocator = device_.allocator_;
  if (BlockPtr block = allocator.Reuse(bytes)) return block;
  if (bytes <= allocator.stats().limit) {
    if (BlockPtr block = allocator.Bloated() ? nullptr : allocator.Malloc(bytes)) return block;
    Synchronize();
    allocator.Release();
    if (BlockPtr block = allocator.Malloc(bytes)) return block;
  }
  const Allocator::Stats stats = allocator.stats();
  throw Error(Code::kResourceExhausted,
              "out of memory on NPU " + std::to_string(device_.ordinal) + ": asked for " +
                  std::to_string(bytes) + " bytes, with " + std::to_string(stats.in_use) +
                  " used and " + std::to_string(stats.limit - stats.in_use) + " free");
}

void* Submission::Workspace(size_t bytes) {
  if (bytes == 0) return nullptr;
  BlockPtr& workspace = device_.workspace_;
  if (!workspace || workspace->capacity < bytes) {
    workspace.reset();
    workspace = Allocate(bytes);
  }
  return workspace->data;
}

void Submission::DependOn(const FuturePtr& input) {
  if (input->IsReady() && !input->Await()) return;
  if (std::ranges::find(inputs_, input) == inputs_.end()) inputs_.push_back(input);
}

void Submission::Copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  CANN_CALL(driver(), aclrtMemcpyAsync, to, bytes, from, bytes, cann::ACL_MEMCPY_DEVICE_TO_DEVICE,
            stream());
}

void Submission::Upload(void* to, const void* host, size_t bytes) {
  if (bytes == 0) return;
  const cann::Driver& cann = driver();
  if (!queued_ && device_.Idle()) {
    CANN_CALL(cann, aclrtMemcpy, to, bytes, host, bytes, cann::ACL_MEMCPY_HOST_TO_DEVICE);
    return;
  }
  // Queued work may still use the block, so the copy takes its turn, and only pinned memory can.
  void* pinned;
  CANN_CALL(cann, aclrtMallocHost, &pinned, bytes);
  Hold(std::shared_ptr<void>(pinned, cann.aclrtFreeHost));
  std::memcpy(pinned, host, bytes);
  CANN_CALL(cann, aclrtMemcpyAsync, to, bytes, pinned, bytes, cann::ACL_MEMCPY_HOST_TO_DEVICE,
            stream());
}

void Submission::Download(void* host, const void* from, size_t bytes) {
  Synchronize();
  if (bytes == 0) return;
  CANN_CALL(driver(), aclrtMemcpy, host, bytes, from, bytes, cann::ACL_MEMCPY_DEVICE_TO_HOST);
}

int64_t Submission::ReadInteger(const void* from, size_t bytes) {
  void* word = device_.pinned_word_;
  CANN_CALL(driver(), aclrtMemcpyAsync, word, sizeof(int64_t), from, bytes,
            cann::ACL_MEMCPY_DEVICE_TO_HOST, stream());
  Synchronize();
  if (bytes == 1) return *static_cast<int8_t*>(word);
  return bytes == 4 ? *static_cast<int32_t*>(word) : *static_cast<int64_t*>(word);
}

void Submission::Synchronize() {
  if (const FuturePtr done = Commit(); const Status& status = done->Await()) throw Error(*status);
}

void Submission::Yield(const std::function<void()>& action) {
  Synchronize();
  lock_.unlock();
  const Status status = Attempt(action);
  lock_.lock();
  if (status) throw Error(*status);
  device_.Bind();
}

FuturePtr Submission::Commit() {
  queued_ = false;
  return device_.Record(std::move(inputs_), held_);
}

}  // namespace npu

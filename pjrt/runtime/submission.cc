#include "pjrt/runtime/submission.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace npu {

Submission::Submission(Device& device) : device_(device) {
  RefuseIfForked();
  lock_ = std::unique_lock(device.submission_mutex_);
  context_ = device.Open();
  scope_.emplace(*context_);
}

Submission::~Submission() {
  // Work abandoned by an exception still runs, before a mark or after it. A fence keeps its memory
  // and its kernels, and finds its faults.
  if (queued_ || !held_.empty()) Attempt([&] { Commit(); });
}

cann::aclrtStream Submission::stream() {
  if (context_->failed()) throw *context_->failure();
  if (diverted_to_) return diverted_to_;
  queued_ = true;
  return context_->stream();
}

void Submission::Divert(cann::aclrtStream other, const std::function<void()>& queue) {
  diverted_to_ = other;
  const Status status = Attempt(queue);
  diverted_to_ = nullptr;
  if (status) throw Error(*status);
}

BlockPtr Submission::Allocate(size_t bytes, Space space) {
  Allocator& allocator = space == Space::kDevice ? device_.allocator_ : device_.pinned_allocator_;
  if (BlockPtr block = allocator.Carve(bytes)) return block;
  if (bytes <= allocator.stats().limit) {
    if (BlockPtr block = allocator.Bloated(bytes) ? nullptr : allocator.Grow(bytes)) return block;
    ReleaseMemory();
    if (BlockPtr block = allocator.Grow(bytes)) return block;
  }
  const Allocator::Stats stats = allocator.stats();
  const std::string request = ": asked for " + std::to_string(bytes) + " bytes, with " +
                              std::to_string(stats.in_use) + " used";
  if (space == Space::kPinnedHost) {
    throw Error(Code::kResourceExhausted, "out of pinned host memory" + request);
  }
  size_t free, total;  // CANN is asked, since other libraries and processes use the card too.
  CANN_CALL(driver(), aclrtGetMemInfo, cann::ACL_HBM_MEM, &free, &total);
  throw Error(Code::kResourceExhausted,
              "out of memory on NPU " + std::to_string(device_.ordinal) + request + " and " +
                  std::to_string(free + stats.pool - stats.in_use) + " free");
}

void Submission::ReleaseMemory() {
  device_.graphs_.Clear();
  Mark()->Await();
  device_.workspace_.reset();
  device_.allocator_.Release();
  device_.pinned_allocator_.Release();
}

void* Submission::Workspace(size_t bytes) {
  if (bytes == 0) return nullptr;
  BlockPtr& workspace = device_.workspace_;
  if (!workspace || workspace->bytes < bytes) {
    if (diverted_to_) throw Error(Code::kInternal, "the workspace cannot grow in a capture");
    if (workspace) device_.graphs_.Clear();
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

void Submission::Transfer(void* to, const void* from, size_t bytes, cann::aclrtMemcpyKind kind) {
  if (bytes == 0) return;
  const auto name = [&] {
    if (kind == cann::ACL_MEMCPY_DEVICE_TO_DEVICE) return "copy on device";
    return kind == cann::ACL_MEMCPY_HOST_TO_DEVICE ? "copy to device" : "copy to host";
  };
  timeline().OnStream(stream(), name, [&] {
    CANN_CALL(driver(), aclrtMemcpyAsync, to, bytes, from, bytes, kind, stream());
  });
}

BlockPtr Submission::Clone(const BlockPtr& from, size_t bytes, Space space) {
  const bool from_host = from->space == Space::kPinnedHost, to_host = space == Space::kPinnedHost;
  // A stream cannot copy from the host to the host.
  if (from_host && to_host) return Clone(Clone(from, bytes, Space::kDevice), bytes, space);
  BlockPtr to = Allocate(bytes, space);
  if (from_host || from->is_borrowed()) Hold(from);
  if (to_host) Hold(to);
  Transfer(to->data, from->data, bytes,
           from_host ? cann::ACL_MEMCPY_HOST_TO_DEVICE
           : to_host ? cann::ACL_MEMCPY_DEVICE_TO_HOST
                     : cann::ACL_MEMCPY_DEVICE_TO_DEVICE);
  return to;
}

BlockPtr Submission::Fetch(Device& owner, const BlockPtr& from, size_t bytes, Space space) {
  if (from->space == Space::kDevice && space == Space::kDevice && device_.Reaches(owner)) {
    BlockPtr to = Clone(from, bytes, space);
    Hold(from);  // Its owner's stream knows nothing of this copy.
    return to;
  }
  BlockPtr staged = Allocate(bytes, Space::kPinnedHost);
  owner.Read(staged->data, *from, 0, bytes);
  return space == Space::kPinnedHost ? staged : Clone(staged, bytes, space);
}

void Submission::Upload(void* to, const void* host, size_t bytes) {
  if (bytes == 0) return;
  if (!queued_ && device_.Idle()) {
    return timeline().OnHost([] { return "copy to device"; },
                             [&] {
                               CANN_CALL(driver(), aclrtMemcpy, to, bytes, host, bytes,
                                         cann::ACL_MEMCPY_HOST_TO_DEVICE);
                             });
  }
  // Queued work may still use the block, so the copy takes its turn, and only pinned memory can.
  const BlockPtr pinned = Allocate(bytes, Space::kPinnedHost);
  Hold(pinned);
  std::memcpy(pinned->data, host, bytes);
  Transfer(to, pinned->data, bytes, cann::ACL_MEMCPY_HOST_TO_DEVICE);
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

FuturePtr Submission::Mark() {
  FuturePtr mark = Commit();
  DependOn(mark);
  return mark;
}

FuturePtr Submission::Yield(const std::function<void()>& action) {
  FuturePtr mark = Mark();
  scope_.reset();  // The action may use torch_npu.
  lock_.unlock();
  const Status status = Attempt(action);
  lock_.lock();
  if (status) throw Error(*status);
  device_.RefuseIfClosed();
  scope_.emplace(*context_);
  return mark;
}

FuturePtr Submission::Commit() {
  return device_.Record({context_, std::move(inputs_), std::move(held_)},
                        std::exchange(queued_, false));
}

}  // namespace npu

// The exclusive right to queue work on a device's stream.
//
// Work from two threads never interleaves between fences. A submission keeps to the context in
// which it began, and fails with it.
#pragma once

#include <optional>

#include "pjrt/runtime/device.h"

namespace npu {

class Submission {
 public:
  explicit Submission(Device& device);
  ~Submission();

  const cann::Driver& driver() const { return device_.driver; }
  const ContextPtr& context() const { return context_; }
  // The stream, for queueing work on. Throws if the context has failed.
  cann::aclrtStream stream();
  // Runs `queue` with `other` as the stream. It may queue work, but neither allocate nor wait.
  void Divert(cann::aclrtStream other, const std::function<void()>& queue);

  Timeline& timeline() { return device_.timeline_; }
  GraphCache& graphs() { return device_.graphs_; }
  size_t memory_limit() const { return device_.allocator_.stats().limit; }
  Throttle& throttle() { return device_.throttle_; }
  // Whether all the work that has been committed is done.
  bool Idle() const { return device_.Idle(); }

  // Whether the stream may hold a collective that another card of this process has yet to queue.
  bool MayWaitForALocalCard() const { return context_->has_local_peers; }

  BlockPtr Allocate(size_t bytes, Space space = Space::kDevice);
  // Waits for the stream, and gives CANN back the segments that nothing uses.
  void ReleaseMemory();
  // Scratch memory for the next operator.
  void* Workspace(size_t bytes);

  // If `input` fails, so does this submission.
  void DependOn(const FuturePtr& input);
  // Keeps `resource` alive until the work up to the next fence is done.
  void Hold(std::shared_ptr<const void> resource) { held_.push_back(std::move(resource)); }

  void Copy(void* to, const void* from, size_t bytes);
  // A copy of the first `bytes` of a block, in either space.
  BlockPtr Clone(const BlockPtr& from, size_t bytes, Space space);
  // The same of another card's block, which must be complete.
  BlockPtr Fetch(Device& owner, const BlockPtr& from, size_t bytes, Space space);
  // `host` may change as soon as this returns.
  void Upload(void* to, const void* host, size_t bytes);
  // Both wait for all the queued work.
  void Download(void* host, const void* from, size_t bytes);
  int64_t ReadInteger(const void* from, size_t bytes);

  // Waits for all the queued work, and throws if it failed.
  void Synchronize();
  // The outcome of the work queued so far, which is still part of the submission's own.
  FuturePtr Mark();
  // Runs `action` with the device free for other submissions. Returns the mark that it left.
  FuturePtr Yield(const std::function<void()>& action);
  // The outcome of all the queued work.
  FuturePtr Commit();

 private:
  void Transfer(void* to, const void* from, size_t bytes, cann::aclrtMemcpyKind kind);

  Device& device_;
  std::unique_lock<std::mutex> lock_;
  ContextPtr context_;
  std::optional<Context::Scope> scope_;
  std::vector<FuturePtr> inputs_;
  std::vector<std::shared_ptr<const void>> held_;
  cann::aclrtStream diverted_to_ = nullptr;
  bool queued_ = false;
};

}  // namespace npu

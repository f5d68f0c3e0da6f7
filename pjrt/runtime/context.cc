#include "pjrt/runtime/context.h"

#include <thread>
#include <utility>

#include "pjrt/runtime/graph.h"

namespace npu {

Context::Context(const cann::Driver& driver, int ordinal) : driver(driver), ordinal(ordinal) {
  {
    // CANN counts these calls, so ours also keeps the card open when torch_npu resets it.
    const cann::ContextKeeper keeper(driver);
    CANN_CALL(driver, aclrtSetDevice, ordinal);
    CANN_CALL(driver, aclrtGetCurrentContext, &default_);
  }
  const cann::ContextKeeper keeper(driver);
  CANN_CALL(driver, aclrtCreateContext, &handle_, ordinal);
  stream(Lane::kMain);
}

// The context itself stays, since CANN's operators may have kept what they first loaded in it.
Context::~Context() {
  Attempt([&] {
    const Scope scope(*this);
    for (const auto& [kind, events] : spare_events_) {
      for (cann::aclrtEvent event : events) CANN_CALL(driver, aclrtDestroyEvent, event);
    }
    for (cann::aclrtStream stream : streams_) {
      if (stream) CANN_CALL(driver, aclrtDestroyStreamForce, stream);
    }
    if (capture_stream_) CANN_CALL(driver, aclrtDestroyStreamForce, capture_stream_);
  });
}

cann::aclrtStream Context::stream(Lane lane) {
  std::atomic<cann::aclrtStream>& kept = streams_[static_cast<size_t>(lane)];
  if (kept) return kept;
  const cann::aclrtStream made = driver.CreateStream();
  CANN_CALL(driver, aclrtSetStreamFailureMode, made, cann::ACL_STOP_ON_FAILURE);
  return kept = made;
}

cann::aclrtStream Context::CaptureStream() {
  if (capture_stream_ == nullptr) capture_stream_ = driver.CreateStream();
  return capture_stream_;
}

cann::aclrtEvent Context::TakeEvent(EventKind kind) {
  std::lock_guard lock(mutex_);
  std::vector<cann::aclrtEvent>& spare = spare_events_[kind];
  cann::aclrtEvent event;
  if (spare.empty()) {
    CANN_CALL(driver, aclrtCreateEventExWithFlag, &event, kind);
    return event;
  }
  event = spare.back();
  spare.pop_back();
  return event;
}

void Context::ReturnEvent(cann::aclrtEvent event, EventKind kind) {
  std::lock_guard lock(mutex_);
  spare_events_[kind].push_back(event);
}

std::shared_ptr<const void> Context::MayRun(GraphPtr graph) {
  const auto held = std::make_shared<const GraphPtr>(std::move(graph));
  std::lock_guard lock(mutex_);
  std::erase_if(graphs_, [](const auto& each) { return each.expired(); });
  graphs_.push_back(held);
  return held;
}

void Context::StopGraphs() {
  std::unique_lock lock(mutex_);
  const auto graphs = graphs_;
  lock.unlock();
  bool stopped = true;
  for (const auto& each : graphs) {
    if (const auto graph = each.lock()) stopped &= (*graph)->Abort();
  }
  if (!stopped) std::this_thread::sleep_until(*failed_at_ + Graph::kLongest);
}

void Context::AddCommunicator(std::function<void()> destroy) {
  std::lock_guard lock(mutex_);
  communicators_.push_back(std::move(destroy));
}

void Context::Retire() {
  std::unique_lock lock(mutex_);
  const auto communicators = std::exchange(communicators_, {});
  lock.unlock();
  // HCCL would remember the card for this thread.
  for (const auto& destroy : communicators) std::thread(destroy).join();
}

void Context::Fail(const Error& cause) {
  std::lock_guard lock(failure_mutex_);
  if (!failure_) {
    failure_.emplace(cause.code, std::string(cause.what()) + "\nNPU " + std::to_string(ordinal) +
                                     " has dropped the work that was pending on it");
    failed_at_ = std::chrono::steady_clock::now();
  }
  failed_ = true;  // First, since an abort completes the events that it drops.
  Attempt([&] {
    const Scope scope(*this);
    // An abort sets going what waits for that stream. The links come first, so that no peer is
    // sent what has not been computed. If CANN cannot abort, the wait ends at the fault, or at
    // HCCL's time-out.
    for (Lane lane : {Lane::kLinks, Lane::kMain, Lane::kToHost, Lane::kToDevice}) {
      const cann::aclrtStream stream = streams_[static_cast<size_t>(lane)];
      if (stream) Attempt([&] { CANN_CALL(driver, aclrtStreamAbort, stream); });
    }
    StopGraphs();
    for (cann::aclrtStream stream : streams_) {
      if (stream) Attempt([&] { CANN_CALL(driver, aclrtSynchronizeStream, stream); });
    }
  });
}

Status Context::failure() const {
  if (!failed_) return std::nullopt;
  std::lock_guard lock(failure_mutex_);
  return failure_;
}

void Context::Condemn(FuturePtr end) {
  std::lock_guard lock(mutex_);
  ends_.push_back(std::move(end));
}

bool Context::Survives() const {
  std::unique_lock lock(mutex_);
  const std::vector<FuturePtr> ends = ends_;
  lock.unlock();
  for (const FuturePtr& end : ends) end->Await();
  return !failure();
}

}  // namespace npu

#include "pjrt/runtime/graph.h"

#include "pjrt/runtime/submission.h"

namespace npu {

GraphPtr Graph::Capture(const ContextPtr& context,
                        const std::function<void(cann::aclrtStream)>& queue) {
  const cann::Driver& driver = context->driver;
  GraphPtr graph;
  Attempt([&] {
    // A graph's queues come from a pool that the whole process shares, in the card's own mode.
    cann::aclrtFloatOverflowMode mode;
    CANN_CALL(driver, aclrtGetDeviceSatMode, &mode);
    if (mode != cann::ACL_RT_OVERFLOW_MODE_INFNAN) return;
    const cann::aclrtStream stream = context->CaptureStream();
    // This mode refuses a blocking copy here, which no replay would repeat, but not on other
    // threads.
    CANN_CALL(driver, aclmdlRICaptureBegin, stream, cann::ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL);
    const Status refusal = Attempt([&] { queue(stream); });
    cann::aclmdlRI model;
    CANN_CALL(driver, aclmdlRICaptureEnd, stream, &model);
    graph = std::make_shared<Graph>(context, model);
    if (refusal) graph.reset();
  });
  return graph;
}

Graph::~Graph() {
  Attempt([&] {
    const Context::Scope scope(*context_);
    CANN_CALL(context_->driver, aclmdlRIDestroy, model_);
  });
}

bool Graph::Queue(Submission& submission) {
  const cann::aclrtStream stream = submission.stream();
  submission.Hold(context_->MayRun(shared_from_this()));
  return Queue(stream);
}

bool Graph::Queue(cann::aclrtStream stream) {
  return !Attempt([&] { CANN_CALL(context_->driver, aclmdlRIExecuteAsync, model_, stream); });
}

bool Graph::Abort() {
  return !Attempt([&] { CANN_CALL(context_->driver, aclmdlRIAbort, model_); });
}

void CopyIndirectly(const cann::Driver& driver, cann::aclrtStream stream, char* to_address,
                    char* from_address, size_t bytes) {
  CANN_CALL(driver, aclrtMemcpyAsyncWithOffset, reinterpret_cast<void**>(to_address), bytes, 0,
            static_cast<const void**>(static_cast<void*>(from_address)), bytes, 0,
            cann::ACL_MEMCPY_INNER_DEVICE_TO_DEVICE, stream);
}

bool GraphsCopyIndirectly(const cann::Driver& driver, int ordinal) {
  // The two addresses, two sources and two destinations. Each is a line of 64 bytes.
  enum { kTo, kFrom, kSources, kDestinations = kSources + 2, kLines = kDestinations + 2 };
  uintptr_t lines[kLines][8] = {};
  const Status refusal = Attempt([&] {
    const auto context = std::make_shared<Context>(driver, ordinal);
    const Context::Scope scope(*context);
    void* block;
    CANN_CALL(driver, aclrtMalloc, &block, sizeof lines, cann::ACL_MEM_MALLOC_HUGE_FIRST);
    const std::unique_ptr<void, cann::aclError (*)(void*)> owned(block, driver.aclrtFree);
    const auto line = [&](int i) { return static_cast<char*>(block) + i * sizeof lines[0]; };
    GraphPtr graph;
    for (int i : {0, 1}) {
      lines[kTo][0] = reinterpret_cast<uintptr_t>(line(kDestinations + i));
      lines[kFrom][0] = reinterpret_cast<uintptr_t>(line(kSources + i));
      lines[kSources + i][0] = 1 + i;
      CANN_CALL(driver, aclrtMemcpy, block, sizeof lines, lines, sizeof lines,
                cann::ACL_MEMCPY_HOST_TO_DEVICE);
      if (!graph) {
        graph = Graph::Capture(context, [&](cann::aclrtStream stream) {
          CopyIndirectly(driver, stream, line(kTo), line(kFrom), sizeof lines[0]);
        });
      }
      if (!graph || !graph->Queue(context->stream())) return;
      CANN_CALL(driver, aclrtSynchronizeStream, context->stream());
      CANN_CALL(driver, aclrtMemcpy, lines, sizeof lines, block, sizeof lines,
                cann::ACL_MEMCPY_DEVICE_TO_HOST);
    }
  });
  return !refusal && lines[kDestinations][0] == 1 && lines[kDestinations + 1][0] == 2;
}

}  // namespace npu

#include "pjrt/runtime/error.h"

#include <pthread.h>

#include "pjrt/cann/driver.h"

namespace npu {
namespace {

bool forked = false;
[[maybe_unused]] const int watching = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

Error Error::Current() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const cann::DriverError& error) {
    if (error.status == cann::ACL_ERROR_RT_FFTS_PLUS_TIMEOUT) return {Code::kAborted, error.what()};
    const bool memory = error.status == cann::ACL_ERROR_RT_MEMORY_ALLOCATION;
    return {memory ? Code::kResourceExhausted : Code::kInternal, error.what()};
  } catch (const std::bad_alloc&) {
    return {Code::kResourceExhausted, "out of host memory"};
  } catch (const std::exception& error) {
    return {Code::kInternal, error.what()};
  }
}

void RefuseIfForked() {
  if (forked) {
    throw Error(Code::kFailedPrecondition,
                "the NPU cannot be used after fork(); start processes with 'spawn'");
  }
}

}  // namespace npu

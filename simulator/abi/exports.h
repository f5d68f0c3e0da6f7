// The symbols that the simulator exports, and how a failure crosses them.
#pragma once

#include <stdexcept>
#include <string>

#include "pjrt/cann/acl.h"

namespace sim {

using namespace cann;

// Declared from the plugin's own lists, so that a definition with another signature is an error.
#pragma GCC visibility push(default)
extern "C" {
#define CANN_FUNCTION(result, name, ...) result name(__VA_ARGS__);
#include "pjrt/cann/runtime.inc"
#undef CANN_FUNCTION

// The plugin has no use for these, but torch_npu has, and so have the tests that stand in for it.
aclError aclrtGetDevice(int32_t* ordinal);
aclError aclrtResetDevice(int32_t ordinal);
aclError aclrtSynchronizeDevice();

// The calls that CANN lacks, and the plugin never makes. This sets a field of `Config` by name.
aclError npusimConfigure(const char* name, const char* value);
// What has been counted since the last call: a name and a count on each line.
const char* npusimTakeTally();
// The bytes from an address on any card to the end of its allocation, or 0 if it has none.
size_t npusimBytesFrom(const void* address);
}
#pragma GCC visibility pop

class Failure : public std::runtime_error {
 public:
  Failure(int status, const std::string& message) : std::runtime_error(message), status(status) {}
  int status;
};

// Refuses a call, as an operator's parameter check does unless `status` says otherwise.
inline void Require(bool holds, const char* complaint, int status = ACLNN_ERR_PARAM_INVALID) {
  if (!holds) throw Failure(status, complaint);
}

// Stops a running kernel. See `Context` for who hears of it.
[[noreturn]] inline void Fault(const std::string& message) {
  throw Failure(ACL_ERROR_RT_AICORE_EXCEPTION, message);
}

// Counts a call, and throws if it cannot be made.
void Admit(const char* call);
// Throws if a test has asked for this call to fail.
void InjectFailure(const char* call);
// Keeps the exception being handled for aclGetRecentErrMsg, and returns its status.
int ReportFailure();

// The body of every exported function runs in here.
template <class Body>
int Guard(const char* call, Body&& body) {
  try {
    Admit(call);
    body();
    return ACL_SUCCESS;
  } catch (const std::exception&) {
    return ReportFailure();
  }
}

}  // namespace sim

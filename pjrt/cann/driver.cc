#include "pjrt/cann/driver.h"

namespace cann {
namespace {

[[noreturn]] void ThrowMissing(const std::string& symbol) {
  throw DriverError("this CANN installation has no " + symbol);
}

}  // namespace

Driver::Driver(const std::vector<std::string>& libraries) : libraries_(libraries) {
  // An older CANN lacks some calls. Only a program that needs one should fail.
#define CANN_FUNCTION(result, name, ...)                           \
  name = reinterpret_cast<decltype(name)>(libraries_.Find(#name)); \
  if (name == nullptr) name = [](__VA_ARGS__) -> result { ThrowMissing(#name); };
#include "pjrt/cann/runtime.inc"
#undef CANN_FUNCTION

  const int status = aclInit(nullptr);
  Tolerate(status, ACL_ERROR_REPEAT_INITIALIZE, "aclInit");  // torch_npu may have come first.
  initialised_here_ = status == ACL_SUCCESS;
}

void Driver::Finalise() const {
  if (initialised_here_) CANN_CALL(*this, aclFinalize, );
}

void* Driver::Resolve(const std::string& symbol) const {
  if (void* address = libraries_.Find(symbol)) return address;
  ThrowMissing(symbol);
}

aclrtStream Driver::CreateStream() const {
  // A stream keeps the mode that its device had when it was made. The device's is put back, since
  // torch_npu may have chosen saturation for streams that it has yet to make.
  aclrtFloatOverflowMode theirs;
  aclrtStream stream;
  CANN_CALL(*this, aclrtGetDeviceSatMode, &theirs);
  CANN_CALL(*this, aclrtSetDeviceSatMode, ACL_RT_OVERFLOW_MODE_INFNAN);
  CANN_CALL(*this, aclrtCreateStream, &stream);
  if (theirs == ACL_RT_OVERFLOW_MODE_SATURATION) CANN_CALL(*this, aclrtSetDeviceSatMode, theirs);
  return stream;
}

std::unique_lock<std::mutex> Driver::BeginTiling() const {
  std::unique_lock lock(tiling_mutex_);
  if (deterministic) {
    // CANN 8.5 reads the context's option, and 9 the process's too, which torch_npu may clear.
    CANN_CALL(*this, aclrtCtxSetSysParamOpt, ACL_OPT_DETERMINISTIC, 1);
    CANN_CALL(*this, aclrtSetSysParamOpt, ACL_OPT_DETERMINISTIC, 1);
  }
  return lock;
}

void Driver::Tolerate(int status, int harmless, std::string_view call) const {
  if (status != harmless) return Check(status, call);
  aclGetRecentErrMsg();  // Or its message would be taken for that of the next failure.
}

void Driver::Fail(int status, std::string_view call) const {
  std::string text = std::string(call) + " failed with CANN error " + std::to_string(status);
  if (const char* message = aclGetRecentErrMsg()) text += std::string(": ") + message;
  throw DriverError(text, status);
}

ContextKeeper::ContextKeeper(const Driver& driver, aclrtContext otherwise) : driver_(driver) {
  driver.Tolerate(driver.aclrtGetCurrentContext(&context_), ACL_ERROR_RT_CONTEXT_NULL,
                  "aclrtGetCurrentContext");
  if (context_ == nullptr) context_ = otherwise;
}

ContextKeeper::~ContextKeeper() {
  if (context_ != nullptr) driver_.aclrtSetCurrentContext(context_);
}

}  // namespace cann

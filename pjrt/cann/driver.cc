#include "pjrt/cann/driver.h"

#include <dlfcn.h>

namespace cann {

Driver::Driver(const std::vector<std::string>& libraries) {
  for (const std::string& path : libraries) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) throw DriverError(std::string("cannot load CANN: ") + dlerror());
    libraries_.push_back(library);
  }
#define CANN_FUNCTION(result, name, ...) name = reinterpret_cast<decltype(name)>(Resolve(#name));
#include "pjrt/cann/runtime.inc"
#undef CANN_FUNCTION

  // torch_npu may have initialised CANN already. Nobody finalises: that would tear it down for
  // both.
  if (int status = aclInit(nullptr); status != ACL_ERROR_REPEAT_INITIALIZE)
    Check(status, "aclInit");
}

void* Driver::Resolve(const std::string& symbol) const {
  for (void* library : libraries_) {
    if (void* address = dlsym(library, symbol.c_str())) return address;
  }
  throw DriverError("this CANN installation has no " + symbol);
}

void Driver::Fail(int status, std::string_view call) const {
  std::string text = std::string(call) + " failed with CANN error " + std::to_string(status);
  if (const char* message = aclGetRecentErrMsg()) text += std::string(": ") + message;
  throw DriverError(text, status);
}

}  // namespace cann

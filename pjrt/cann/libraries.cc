#include "pjrt/cann/libraries.h"

#include <dlfcn.h>

#include <stdexcept>

namespace cann {
namespace {

constexpr const char* kDeclared[] = {
#define CANN_FUNCTION(result, name, ...) #name,
#define CANN_OPERATOR(name, ...) #name,
#include "pjrt/cann/operators.inc"
#include "pjrt/cann/runtime.inc"
#undef CANN_OPERATOR
#undef CANN_FUNCTION
};

}  // namespace

Libraries::Libraries(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle == nullptr) throw std::runtime_error(dlerror());
    handles_.push_back(handle);
  }
}

void* Libraries::Find(const std::string& symbol) const {
  for (void* handle : handles_) {
    if (void* address = dlsym(handle, symbol.c_str())) return address;
  }
  return nullptr;
}

std::vector<std::string> Libraries::Missing() const {
  std::vector<std::string> missing;
  for (const char* name : kDeclared) {
    if (Find(name) == nullptr) missing.push_back(name);
  }
  return missing;
}

}  // namespace cann

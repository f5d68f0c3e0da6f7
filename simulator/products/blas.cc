#include "simulator/products/blas.h"

#include <dlfcn.h>

#include "simulator/abi/config.h"
#include "simulator/abi/exports.h"

namespace sim {
namespace {

void* Find(void* library, const char* name) {
  void* symbol = library ? dlsym(library, (std::string("scipy_") + name).c_str()) : nullptr;
  if (symbol == nullptr) Fault(std::string("cannot load OpenBLAS: ") + dlerror());
  return symbol;
}

}  // namespace

void* BlasSymbol(const char* name) {
  static void* const library = [] {
    void* handle = dlopen(config().openblas.c_str(), RTLD_NOW | RTLD_LOCAL);
    // Threads of its own would compete with the pool's for the same cores.
    reinterpret_cast<void (*)(int)>(Find(handle, "openblas_set_num_threads"))(1);
    return handle;
  }();
  return Find(library, name);
}

}  // namespace sim

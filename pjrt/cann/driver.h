// CANN's entry points, resolved with dlopen from whichever libraries provide them.
#pragma once

#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "pjrt/cann/acl.h"
#include "pjrt/cann/libraries.h"

namespace cann {

// A missing symbol, or a call that returned a failure.
class DriverError : public std::runtime_error {
 public:
  explicit DriverError(const std::string& message, int status = 0)
      : std::runtime_error(message), status(status) {}
  int status;
};

class Driver {
 public:
  // Loads `libraries` for the rest of the process and initialises CANN.
  explicit Driver(const std::vector<std::string>& libraries);

  // Ends CANN, if it was we who initialised it. torch_npu keeps to the same rule.
  void Finalise() const;

  // The symbol from the first library that has it. Throws if none does.
  void* Resolve(const std::string& symbol) const;

  // A stream of the current context on which floats overflow to infinity, as IEEE 754 has it.
  aclrtStream CreateStream() const;

  // Some operators tile in global variables, and CANN takes no lock. An operator tiles in its first
  // phase, or in its first launch if it needs no workspace. So those must hold this lock.
  [[nodiscard]] std::unique_lock<std::mutex> BeginTiling() const;

  // Throws an error with the call's name and CANN's own message unless `status` is success.
  void Check(int status, std::string_view call) const {
    if (status != ACL_SUCCESS) Fail(status, call);
  }

  template <class T>
  T* Check(T* result, std::string_view call) const {
    if (result == nullptr) Fail(ACLNN_ERR_PARAM_NULLPTR, call);
    return result;
  }

  // As Check, but `harmless` is no failure either.
  void Tolerate(int status, int harmless, std::string_view call) const;

#define CANN_FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
#include "pjrt/cann/runtime.inc"
#undef CANN_FUNCTION

  bool deterministic = false;  // Whether operators and collectives must sum in a fixed order.

 private:
  [[noreturn]] void Fail(int status, std::string_view call) const;

  Libraries libraries_;
  mutable std::mutex tiling_mutex_;
  bool initialised_here_;
};

// Gives the thread its context back at the end of a scope. torch_npu remembers the one that it set
// on a thread, and does not set it again.
class ContextKeeper {
 public:
  // `otherwise` is for a thread that has no context.
  explicit ContextKeeper(const Driver& driver, aclrtContext otherwise = nullptr);
  ContextKeeper(const ContextKeeper&) = delete;
  ~ContextKeeper();

 private:
  const Driver& driver_;
  aclrtContext context_ = nullptr;
};

}  // namespace cann

// Calls a CANN function and throws if it fails.
#define CANN_CALL(driver, name, ...) (driver).Check((driver).name(__VA_ARGS__), #name)

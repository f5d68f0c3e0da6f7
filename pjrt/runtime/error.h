// Failures are exceptions throughout the runtime; pjrt/api turns them into PJRT errors.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

namespace npu {

// The values are PJRT's.
enum class Code {
  kCancelled = 1,
  kInvalidArgument = 3,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,  // For want of another card, whose own error says more.
  kUnimplemented = 12,
  kInternal = 13,
};

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code(code) {}

  // The exception being handled, whatever its type.
  static Error Current();

  Code code;
};

// Empty on success.
using Status = std::optional<Error>;

// Of several failures, keeps the first that is not the mere consequence of another.
inline void KeepCause(Status& kept, const Status& other) {
  if (other && (!kept || (kept->code == Code::kAborted && other->code != Code::kAborted))) {
    kept = other;
  }
}

template <class Action>
Status Attempt(Action&& action) {
  try {
    action();
    return std::nullopt;
  } catch (const std::exception&) {
    return Error::Current();
  }
}

// A forked child has none of the threads that the device and the compiler rely on.
void RefuseIfForked();

}  // namespace npu

// Lets a test run a card's kernel, which the host cannot execute, in an interpreter of its own.
#pragma once

#include <utility>

#include "simulator/abi/config.h"
#include "simulator/abi/exports.h"

namespace sim {

// Returns null, or a message if the kernel has failed.
using Interpreter = const char* (*)(const char* name, const void* packed_arguments);

// An exception could not pass through the kernel's frame, so a failure waits here.
inline thread_local const char* interpreter_failure = nullptr;

// A kernel calls this as `interpret`.
inline void Interpret(const char* name, const void* packed_arguments) {
  const auto run = reinterpret_cast<Interpreter>(config().interpreter.load());
  interpreter_failure = run ? run(name, packed_arguments) : "this process has no interpreter";
}

// Throws if the kernel that has just returned on this thread has failed.
inline void CheckInterpreter() {
  if (interpreter_failure) Fault(std::exchange(interpreter_failure, nullptr));
}

}  // namespace sim

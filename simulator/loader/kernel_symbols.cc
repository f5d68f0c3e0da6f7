#include "simulator/loader/kernel_symbols.h"

#include <math.h>
#include <string.h>

#include <map>

#include "simulator/abi/exports.h"
#include "simulator/loader/interpreter.h"

namespace sim {
namespace {

template <class Result, class... Parameters>
const void* Address(Result (*function)(Parameters...)) {
  return reinterpret_cast<const void*>(function);
}

template <class To, class From>
To Convert(From value) {
  return static_cast<To>(value);
}

}  // namespace

const void* KernelSymbol(const std::string& name) {
  static const auto& symbols = *new std::map<std::string, const void*>{
      // What the emitter calls where it has no vector code.
      {"cosf", Address(cosf)},
      {"fmodf", Address(fmodf)},
      {"sinf", Address(sinf)},
      // What LLVM calls where the processor has no instruction.
      {"ceilf", Address(ceilf)},
      {"floorf", Address(floorf)},
      {"rintf", Address(rintf)},
      {"memcpy", Address(memcpy)},
      {"memmove", Address(memmove)},
      {"memset", Address(memset)},
      // What a test's stand-in for a card's binary calls.
      {"interpret", Address(Interpret)},
#if defined(__x86_64__)
      {"__extendhfsf2", Address(Convert<float, _Float16>)},
      {"__truncsfhf2", Address(Convert<_Float16, float>)},
#endif
  };
  const auto found = symbols.find(name);
  if (found == symbols.end()) {
    throw Failure(ACL_ERROR_RT_PARAM_INVALID, "bad kernel binary: it calls " + name);
  }
  return found->second;
}

}  // namespace sim

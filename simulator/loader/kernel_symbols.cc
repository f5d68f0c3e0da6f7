#include "simulator/loader/kernel_symbols.h"

#include <math.h>
#include <stdlib.h>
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

#define UNARY(name) \
  {#name, Address<double, double>(name)}, { #name "f", Address(name##f) }
#define BINARY(name) \
  {#name, Address<double, double, double>(name)}, { #name "f", Address(name##f) }

const void* KernelSymbol(const std::string& name) {
  static const auto& symbols = *new std::map<std::string, const void*>{
      // What the emitter calls where it has no vector code.
      UNARY(cbrt),
      UNARY(cos),
      UNARY(erf),
      UNARY(exp),
      UNARY(expm1),
      UNARY(log),
      UNARY(log1p),
      UNARY(sin),
      UNARY(tan),
      UNARY(tanh),
      BINARY(atan2),
      BINARY(fmod),
      BINARY(pow),
      // What LLVM calls where the processor has no instruction.
      UNARY(ceil),
      UNARY(floor),
      UNARY(nearbyint),
      UNARY(rint),
      UNARY(round),
      UNARY(trunc),
      {"fma", Address<double, double, double, double>(fma)},
      {"fmaf", Address(fmaf)},
      {"memcpy", Address(memcpy)},
      {"memmove", Address(memmove)},
      {"memset", Address(memset)},
      // What the vendor's CPU reference calls, when it stands in for a card.
      {"malloc", Address(malloc)},
      {"free", Address(free)},
      // What a test's stand-in for a card's binary calls.
      {"interpret", Address(Interpret)},
#if defined(__x86_64__)
      {"__extendhfsf2", Address(Convert<float, _Float16>)},
      {"__truncsfhf2", Address(Convert<_Float16, float>)},
      {"__truncdfhf2", Address(Convert<_Float16, double>)},
#endif
  };
#undef UNARY
#undef BINARY
  const auto found = symbols.find(name);
  if (found == symbols.end()) {
    throw Failure(ACL_ERROR_RT_PARAM_INVALID, "bad kernel binary: it calls " + name);
  }
  return found->second;
}

}  // namespace sim

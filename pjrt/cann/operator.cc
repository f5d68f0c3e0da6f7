#include "pjrt/cann/operator.h"

#include <type_traits>
#include <utility>

namespace cann {
namespace {

template <class T>
constexpr Parameter KindOf() {
  if (std::is_same_v<T, In> || std::is_same_v<T, Out>) return Parameter::kTensor;
  if (std::is_same_v<T, Ins>) return Parameter::kTensors;
  if (std::is_same_v<T, Scalar>) return Parameter::kScalar;
  if (std::is_same_v<T, Ints>) return Parameter::kInts;
  if (std::is_same_v<T, Bools>) return Parameter::kBools;
  if (std::is_same_v<T, char*>) return Parameter::kText;
  return std::is_floating_point_v<T> ? Parameter::kReal : Parameter::kInteger;
}

template <class T>
T Unpack(Word word) {
  if constexpr (std::is_pointer_v<T>) {
    return static_cast<T>(word.handle);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(word.real);
  } else {
    return static_cast<T>(word.integer);
  }
}

template <class... Ts>
aclnnStatus Prepare(void* symbol, const Word* words, uint64_t* size, aclOpExecutor** executor) {
  auto function = reinterpret_cast<aclnnStatus (*)(Ts..., uint64_t*, aclOpExecutor**)>(symbol);
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return function(Unpack<Ts>(words[I])..., size, executor);
  }(std::index_sequence_for<Ts...>{});
}

template <class... Ts>
Operator Declare(const char* name) {
  return {name, {KindOf<Ts>()...}, Prepare<Ts...>};
}

}  // namespace

const Operator* Operator::Find(std::string_view name) {
  static const auto& operators = *new std::vector<Operator>{
#define CANN_OPERATOR(name, ...) Declare<__VA_ARGS__>(#name),
#include "pjrt/cann/operators.inc"
#undef CANN_OPERATOR
  };
  for (const Operator& op : operators) {
    if (op.name == name) return &op;
  }
  return nullptr;
}

}  // namespace cann

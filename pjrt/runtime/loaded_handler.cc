#include "pjrt/runtime/loaded_handler.h"

namespace npu {
namespace {

// The arguments of a call frame, or its results. There are no addresses if there are no slots.
template <class List, class Kind>
class Buffers {
 public:
  Buffers(const std::vector<Array>& arrays, Kind kind, Slots slots) : kinds_(arrays.size(), kind) {
    for (const Array& array : arrays) {
      buffers_.push_back({XLA_FFI_Buffer_STRUCT_SIZE, nullptr,
                          static_cast<XLA_FFI_DataType>(array.type),
                          slots.empty() ? nullptr : Address(array.span, slots),
                          std::ssize(array.dims), const_cast<int64_t*>(array.dims.data())});
    }
    for (XLA_FFI_Buffer& buffer : buffers_) pointers_.push_back(&buffer);
  }

  List list() {
    return {sizeof(List), nullptr, std::ssize(buffers_), kinds_.data(), pointers_.data()};
  }

 private:
  std::vector<Kind> kinds_;
  std::vector<XLA_FFI_Buffer> buffers_;
  std::vector<void*> pointers_;
};

}  // namespace

LoadedHandler::LoadedHandler(Submission& submission, const HandlerCall& call)
    : call_(call), handler_(FindHandler(call.target)), attributes_(Present(call.attributes)) {
  HandlerContext context{submission, {}, {}};
  Run(XLA_FFI_ExecutionStage_INSTANTIATE, context, {});
  instance_ = context.states[XLA_FFI_ExecutionStage_INSTANTIATE];
}

void LoadedHandler::Queue(Submission& submission, Slots slots) const {
  HandlerContext context{submission, {instance_}, {}};
  for (const auto stage : {XLA_FFI_ExecutionStage_PREPARE, XLA_FFI_ExecutionStage_INITIALIZE,
                           XLA_FFI_ExecutionStage_EXECUTE}) {
    Run(stage, context, slots);
    if (context.states[stage].object) submission.Hold(context.states[stage].object);
  }
}

void LoadedHandler::Run(XLA_FFI_ExecutionStage stage, HandlerContext& context, Slots slots) const {
  if (handler_[stage] == nullptr) return;
  Buffers<XLA_FFI_Args, XLA_FFI_ArgType> inputs(call_.inputs, XLA_FFI_ArgType_BUFFER, slots);
  Buffers<XLA_FFI_Rets, XLA_FFI_RetType> outputs(call_.outputs, XLA_FFI_RetType_BUFFER, slots);
  const XLA_FFI_CallFrame frame{XLA_FFI_CallFrame_STRUCT_SIZE,
                                nullptr,
                                nullptr,
                                nullptr,
                                stage,
                                inputs.list(),
                                outputs.list(),
                                attributes_,
                                nullptr};
  // A handler may call operators, and it may wait for its stream. That stream must not be waiting
  // for a card whose thread needs the lock.
  Submission& submission = context.submission;
  if (submission.MayWaitForALocalCard()) submission.Synchronize();
  const std::unique_lock tiling = submission.driver().BeginTiling();
  if (const Status status = Attempt([&] { Invoke(handler_[stage], frame, context); })) {
    throw Error(status->code, call_.target + " failed: " + status->what());
  }
}

template <class T>
T* LoadedHandler::Keep(T value) {
  return static_cast<T*>(kept_.emplace_back(std::make_shared<T>(std::move(value))).get());
}

XLA_FFI_Attrs LoadedHandler::Present(const std::vector<Attribute>& attributes) {
  auto& kinds = *Keep(std::vector<XLA_FFI_AttrType>());
  auto& names = *Keep(std::vector<XLA_FFI_ByteSpan*>());
  auto& values = *Keep(std::vector<void*>());
  for (const Attribute& each : attributes) {
    kinds.push_back(static_cast<XLA_FFI_AttrType>(each.kind));
    names.push_back(Keep(XLA_FFI_ByteSpan{each.name.data(), each.name.size()}));
    values.push_back(Present(each));
  }
  return {XLA_FFI_Attrs_STRUCT_SIZE,
          nullptr,
          std::ssize(kinds),
          kinds.data(),
          names.data(),
          values.data()};
}

void* LoadedHandler::Present(const Attribute& attribute) {
  const auto type = static_cast<XLA_FFI_DataType>(attribute.type);
  char* const data = const_cast<char*>(attribute.data.data());  // A handler only reads it.
  switch (attribute.kind) {
    case XLA_FFI_AttrType_ARRAY:
      return Keep(XLA_FFI_Array{type, attribute.count, data});
    case XLA_FFI_AttrType_DICTIONARY:
      return Keep(Present(attribute.members));
    case XLA_FFI_AttrType_SCALAR:
      return Keep(XLA_FFI_Scalar{type, data});
    default:
      return Keep(XLA_FFI_ByteSpan{data, attribute.data.size()});
  }
}

}  // namespace npu

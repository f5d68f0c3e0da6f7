// XLA FFI handlers for the simulator. The tests compile them after the one in docs/kernels.md.
#include <thread>

extern "C" {
int aclrtSynchronizeStream(void* stream);
int aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, int kind);
void* aclCreateTensor(const int64_t* dims, uint64_t rank, int type, const int64_t* strides,
                      int64_t offset, int format, const int64_t* storage, uint64_t storage_rank,
                      void* data);
int aclDestroyTensor(void* tensor);
int aclnnNegGetWorkspaceSize(void* x, void* out, uint64_t* size, void** executor);
int aclnnNeg(void* workspace, uint64_t size, void* executor, void* stream);
}

using Stream = ffi::PlatformStream<void*>;
using Result = ffi::Result<ffi::AnyBuffer>;

ffi::Error Checked(int status) { return status ? ffi::Error::Internal("refused") : ffi::Error(); }

ffi::Error Write(void* stream, Result out, const std::vector<float>& values) {
  return Checked(
      aclrtSynchronizeStream(stream) ||
      aclrtMemcpy(out->untyped_data(), out->size_bytes(), values.data(), 4 * values.size(), 1));
}

ffi::Error Describe(void* stream, int32_t ordinal, ffi::AnyBuffer x, Result out, float real,
                    int64_t count, bool flag, std::string_view text, ffi::Span<const int32_t> list,
                    ffi::Dictionary nested) {
  std::vector<float> seen;
  const auto add = [&](auto... values) { (seen.push_back(static_cast<float>(values)), ...); };
  add(ordinal, x.element_type(), x.dimensions().back(), real, count, flag, text.size(), text[1]);
  add(list.size(), list.back(), *nested.get<double>("inner"));
  return Write(stream, out, seen);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(describe, Describe,
                              ffi::Ffi::Bind()
                                  .Ctx<Stream>()
                                  .Ctx<ffi::DeviceOrdinal>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<float>("real")
                                  .Attr<int64_t>("count")
                                  .Attr<bool>("flag")
                                  .Attr<std::string_view>("text")
                                  .Attr<ffi::Span<const int32_t>>("list")
                                  .Attr<ffi::Dictionary>("nested"));

// Exchanges two results, which start as the arguments, by way of scratch memory.
ffi::Error Swap(void* stream, ffi::ScratchAllocator scratch, ffi::RemainingArgs, Result a,
                Result b) {
  const size_t bytes = a->size_bytes();
  const auto copy = [&](void* to, void* from) {
    return aclrtMemcpyAsync(to, bytes, from, bytes, 3, stream);
  };
  void *spare = *scratch.Allocate(bytes, 64), *x = a->untyped_data(), *y = b->untyped_data();
  return Checked(copy(spare, x) || copy(x, y) || copy(y, spare));
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(swap, Swap,
                              ffi::Ffi::Bind()
                                  .Ctx<Stream>()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .RemainingArgs()
                                  .Ret<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>());

// Appends a digit to `digits` from another thread, or fails there.
int64_t digits;

ffi::Future Append(int64_t digit) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([promise, digit]() mutable {
    if (digit > 9) return promise.SetError({ffi::ErrorCode::kOutOfRange, "no digit"});
    digits = 10 * digits + digit;
    promise.SetAvailable();
  }).detach();
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(append, Append, ffi::Ffi::Bind().Attr<int64_t>("digit"));

// Counts its runs in a state.
int64_t counters;

struct Counter {
  static inline ffi::TypeId id;
  Counter() { ++counters; }
  ~Counter() { --counters; }
  float runs = 0;
};

extern "C" {
ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();
void* counter_id = &Counter::id;
}

ffi::ErrorOr<std::unique_ptr<Counter>> Start() { return std::make_unique<Counter>(); }

ffi::Error Count(void* stream, Counter* state, Result out) {
  return Write(stream, out, {++state->runs});
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(start, Start, ffi::Ffi::BindInstantiate());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    count, Count, ffi::Ffi::Bind().Ctx<Stream>().Ctx<ffi::State<Counter>>().Ret<ffi::AnyBuffer>());

// Calls an operator of the library in place, and waits for it.
ffi::Error Negate(void* stream, ffi::AnyBuffer, Result out) {
  const int64_t count = out->element_count();
  void* x = aclCreateTensor(&count, 1, 0, nullptr, 0, 2, &count, 1, out->untyped_data());
  uint64_t size;
  void* executor;
  return Checked(aclnnNegGetWorkspaceSize(x, x, &size, &executor) ||
                 aclnnNeg(nullptr, size, executor, stream) || aclrtSynchronizeStream(stream) ||
                 aclDestroyTensor(x));
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    negate, Negate, ffi::Ffi::Bind().Ctx<Stream>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

ffi::Error Pooled(ffi::ThreadPool pool) {
  bool ran = false;
  pool.Schedule([&] { ran = true; });
  return ffi::Error::InvalidArgument(ran ? "the task has run" : "the task has yet to run");
}

ffi::Error Numbered(ffi::RunId) { return {}; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(pooled, Pooled, ffi::Ffi::Bind().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(numbered, Numbered, ffi::Ffi::Bind().Ctx<ffi::RunId>());

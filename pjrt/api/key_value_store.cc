#include "pjrt/api/key_value_store.h"

namespace npu {
namespace {

class CallbackStore : public KeyValueStore {
 public:
  explicit CallbackStore(const PJRT_Client_Create_Args& a)
      : get_(a.kv_get_callback),
        get_state_(a.kv_get_user_arg),
        put_(a.kv_put_callback),
        put_state_(a.kv_put_user_arg) {}

  void Put(const std::string& key, std::string_view value) const override {
    PJRT_KeyValuePutCallback_Args args{};
    args.struct_size = PJRT_KeyValuePutCallback_Args_STRUCT_SIZE;
    Expose(value, args.value, args.value_size);
    Call(put_, put_state_, key, args);
  }

  std::string Get(const std::string& key, std::chrono::seconds patience) const override {
    PJRT_KeyValueGetCallback_Args args{};
    args.struct_size = PJRT_KeyValueGetCallback_Args_STRUCT_SIZE;
    args.timeout_in_ms = std::min<int64_t>(patience.count() * 1000, INT32_MAX);
    Call(get_, get_state_, key, args);
    std::string value(args.value, args.value_size);
    args.value_deleter_callback(args.value);
    return value;
  }

 private:
  template <class Args>
  static void Call(PJRT_Error* (*callback)(Args*), void* state, const std::string& key,
                   Args& args) {
    PJRT_CallbackError make_error = [](PJRT_Error_Code, const char* message, size_t size) {
      return ToPjrt(Error(Code::kInternal, {message, size}));
    };
    Expose(key, args.key, args.key_size);
    args.callback_error = &make_error;
    args.user_arg = state;
    if (const std::unique_ptr<PJRT_Error> failure{callback(&args)}) throw Error(failure->error);
  }

  const PJRT_KeyValueGetCallback get_;
  void* const get_state_;
  const PJRT_KeyValuePutCallback put_;
  void* const put_state_;
};

}  // namespace

std::unique_ptr<const KeyValueStore> StoreOf(const PJRT_Client_Create_Args& args) {
  if (args.kv_get_callback == nullptr || args.kv_put_callback == nullptr) {
    throw Error(Code::kInvalidArgument, "a job of several processes needs a key-value store");
  }
  return std::make_unique<CallbackStore>(args);
}

}  // namespace npu

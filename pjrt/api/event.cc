#include "pjrt/api/event.h"

namespace npu {

void BindEvent(PJRT_Api& api) {
  const auto await = [](auto& a) {
    if (const Status& status = a.event->future->Await()) throw Error(*status);
  };
  Bind(api.PJRT_Event_Await, await);
  Bind(api.PJRT_Event_Error, await);  // It is only called on an event that is ready.
  Bind(api.PJRT_Event_Destroy, [](auto& a) { delete a.event; });
  Bind(api.PJRT_Event_IsReady, [](auto& a) { a.is_ready = a.event->future->IsReady(); });
  Bind(api.PJRT_Event_OnReady, [](auto& a) {
    const FuturePtr future = a.event->future;  // The callback may destroy the event.
    future->OnReady([callback = a.callback, argument = a.user_arg](const Status& status) {
      callback(ToPjrt(status), argument);
    });
  });
}

}  // namespace npu

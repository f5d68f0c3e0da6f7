#include "pjrt/api/memory.h"

namespace npu {

void BindMemory(PJRT_Api& api) {
  Bind(api.PJRT_Memory_Id, [](auto& a) { a.id = a.memory->id; });
  Bind(api.PJRT_Memory_Kind, [](auto& a) { Expose(KindOf(a.memory->space), a.kind, a.kind_size); });
  Bind(api.PJRT_Memory_Kind_Id, [](auto& a) { a.kind_id = static_cast<int>(a.memory->space); });
  Bind(api.PJRT_Memory_DebugString,
       [](auto& a) { Expose(a.memory->text, a.debug_string, a.debug_string_size); });
  Bind(api.PJRT_Memory_ToString,
       [](auto& a) { Expose(a.memory->text, a.to_string, a.to_string_size); });
  Bind(api.PJRT_Memory_AddressableByDevices, [](auto& a) {
    a.devices = &a.memory->device;
    a.num_devices = 1;
  });
}

}  // namespace npu

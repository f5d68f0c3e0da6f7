// The bytes that a fused kernel is launched with.
#pragma once

#include <vector>

#include "pjrt/runtime/operator_call.h"

namespace npu {

// Replaces `packed` by the struct that the vendor's launchers pass to a Triton kernel: the address
// through which cores signal, a lock, the workspace, the arrays, and the grid as three int32.
inline void PackArguments(const Launch& launch, void* sync_address, Slots slots,
                          std::vector<char>& packed) {
  const auto append = [&](const auto& field) {
    const char* bytes = reinterpret_cast<const char*>(&field);
    packed.insert(packed.end(), bytes, bytes + sizeof field);
  };
  void* const lock = nullptr;  // The compiler refuses a kernel that would use it.
  void* const workspace = launch.workspace.bytes ? Address(launch.workspace, slots) : nullptr;
  const uint32_t grid_and_padding[] = {launch.blocks, 1, 1, 0};

  packed.clear();
  append(sync_address);
  append(lock);
  append(workspace);
  for (const Span& span : launch.pointers) append(Address(span, slots));
  append(grid_and_padding);
}

}  // namespace npu

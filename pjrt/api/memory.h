#pragma once

#include <string>

#include "pjrt/api/api.h"
#include "pjrt/runtime/allocator.h"

struct PJRT_Memory {
  int id;
  PJRT_Device* device;
  npu::Space space;
  std::string text;
};

namespace npu {

// JAX's name for it.
constexpr std::string_view KindOf(Space space) {
  return space == Space::kDevice ? "device" : "pinned_host";
}

}  // namespace npu

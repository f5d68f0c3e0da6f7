#pragma once

#include <string>

#include "pjrt/api/api.h"

struct PJRT_Memory {
  int id;
  PJRT_Device* device;
  std::string_view kind;
  int kind_id;
  std::string text;
};

namespace npu {

inline constexpr std::string_view kDeviceMemory = "device";

}  // namespace npu

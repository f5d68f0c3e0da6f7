#pragma once

#include "pjrt/api/api.h"
#include "pjrt/runtime/future.h"

struct PJRT_Event {
  npu::FuturePtr future;
};

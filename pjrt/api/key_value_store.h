#pragma once

#include "pjrt/api/api.h"
#include "pjrt/runtime/cluster.h"

namespace npu {

// The store behind the callbacks in `args`. Throws if JAX gave none.
std::unique_ptr<const KeyValueStore> StoreOf(const PJRT_Client_Create_Args& args);

}  // namespace npu

#pragma once

#include "pjrt/api/loaded_executable.h"

namespace npu {

// Queues an executable on each of its devices in this process.
void Execute(PJRT_LoadedExecutable_Execute_Args& args);

}  // namespace npu

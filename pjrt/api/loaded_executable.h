#pragma once

#include "pjrt/api/client.h"
#include "pjrt/api/compiler.h"

struct PJRT_LoadedExecutable {
  PJRT_LoadedExecutable(const PJRT_Client& client,
                        std::shared_ptr<const npu::Compilation> compilation);

  std::shared_ptr<const npu::Compilation> compilation;
  npu::Cluster* cluster;
  std::vector<PJRT_Device*> devices;                          // Those in this process.
  std::vector<std::shared_ptr<npu::LoadedProgram>> programs;  // One for each device.
  std::vector<size_t> donated;                                // Indices of parameters.
  std::atomic<bool> deleted = false;
};

#pragma once

#include "pjrt/api/memory.h"
#include "pjrt/runtime/device.h"

struct PJRT_DeviceDescription {
  int id;
  int process_index;
  std::string kind;
  std::string name;
  std::string text;
};

struct PJRT_Device {
  PJRT_Device(int id, int process, const std::string& kind, npu::Device* card);

  // Throws if the card is in another process.
  npu::Device& local_card() const;
  PJRT_Memory* memory(npu::Space space) const { return memories[static_cast<int>(space)]; }

  PJRT_DeviceDescription description;
  npu::Device* card;                   // Null in another process.
  std::vector<PJRT_Memory*> memories;  // One for each space. The first is the default.
};

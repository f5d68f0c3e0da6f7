#pragma once

#include <span>

#include "pjrt/api/device.h"

struct PJRT_Buffer {
 public:
  PJRT_Buffer(PJRT_Memory* memory, PJRT_Buffer_Type type, std::span<const int64_t> dims,
              npu::BlockPtr block, npu::FuturePtr ready);

  // Throws if the buffer has been deleted.
  npu::BlockPtr Contents() const;
  void Delete();
  bool IsDeleted() const;
  npu::Device& card() const { return *memory->device->card; }

  PJRT_Memory* const memory;
  const PJRT_Buffer_Type type;
  const std::vector<int64_t> dims;
  const size_t bytes;
  const npu::FuturePtr ready;
  std::vector<int64_t> minor_to_major;

 private:
  mutable std::mutex mutex_;
  npu::BlockPtr block_;
};

namespace npu {

// Bytes in an array on the device, where it is row-major and no element is under a byte.
size_t ArrayBytes(PJRT_Buffer_Type type, std::span<const int64_t> dims);

}  // namespace npu

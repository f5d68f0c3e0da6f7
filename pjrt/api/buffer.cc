#include "pjrt/api/buffer.h"

#include <algorithm>
#include <cstring>

#include "pjrt/api/event.h"
#include "pjrt/runtime/submission.h"

PJRT_Buffer::PJRT_Buffer(PJRT_Memory* memory, PJRT_Buffer_Type type, std::span<const int64_t> dims,
                         npu::BlockPtr block, npu::FuturePtr ready)
    : memory(memory),
      type(type),
      dims(dims.begin(), dims.end()),
      bytes(npu::ArrayBytes(type, dims)),
      ready(std::move(ready)),
      block_(std::move(block)) {
  for (size_t axis = dims.size(); axis-- > 0;) minor_to_major.push_back(axis);
}

npu::BlockPtr PJRT_Buffer::Contents() const {
  std::lock_guard lock(mutex_);
  if (!block_) throw npu::Error(npu::Code::kInvalidArgument, "Buffer has been deleted or donated.");
  return block_;
}

void PJRT_Buffer::Delete() {
  std::lock_guard lock(mutex_);
  block_.reset();
}

bool PJRT_Buffer::IsDeleted() const {
  std::lock_guard lock(mutex_);
  return !block_;
}

namespace npu {
namespace {

using Dims = std::span<const int64_t>;

size_t ElementBytes(PJRT_Buffer_Type type) {
  switch (type) {
    case PJRT_Buffer_Type_INVALID:
      throw Error(Code::kInvalidArgument, "the NPU has no such element type");
    case PJRT_Buffer_Type_TOKEN:
      return 0;
    case PJRT_Buffer_Type_S16:
    case PJRT_Buffer_Type_U16:
    case PJRT_Buffer_Type_F16:
    case PJRT_Buffer_Type_BF16:
      return 2;
    case PJRT_Buffer_Type_S32:
    case PJRT_Buffer_Type_U32:
    case PJRT_Buffer_Type_F32:
      return 4;
    case PJRT_Buffer_Type_S64:
    case PJRT_Buffer_Type_U64:
    case PJRT_Buffer_Type_F64:
    case PJRT_Buffer_Type_C64:
      return 8;
    case PJRT_Buffer_Type_C128:
      return 16;
    default:
      return 1;
  }
}

void RequireRowMajor(const PJRT_Buffer_MemoryLayout* layout) {
  if (layout == nullptr) return;
  const PJRT_Buffer_MemoryLayout_Tiled& tiled = layout->tiled;
  bool row_major = layout->type == PJRT_Buffer_MemoryLayout_Type_Tiled && tiled.num_tiles == 0;
  for (size_t i = 0; row_major && i < tiled.minor_to_major_size; ++i) {
    row_major = tiled.minor_to_major[i] == static_cast<int64_t>(tiled.minor_to_major_size - 1 - i);
  }
  if (!row_major) throw Error(Code::kUnimplemented, "arrays on the NPU are row-major");
}

// Copies runs of `run` bytes, which lie at `strides` along `dims`, to consecutive addresses.
void Pack(char*& to, const char* from, Dims dims, const int64_t* strides, size_t run) {
  if (dims.empty()) {
    std::memcpy(to, from, run);
    to += run;
    return;
  }
  for (int64_t i = 0; i < dims[0]; ++i) {
    Pack(to, from + i * strides[0], dims.subspan(1), strides + 1, run);
  }
}

void FromHost(PJRT_Client_BufferFromHostBuffer_Args& a) {
  RequireRowMajor(a.device_layout);
  PJRT_Memory* memory = a.memory ? a.memory : a.device->memories.front();
  const Dims dims(a.dims, a.num_dims);
  const size_t bytes = ArrayBytes(a.type, dims);
  Submission submission(memory->device->local_card());
  BlockPtr block = submission.Allocate(bytes, memory->space);

  size_t strided = bytes > 0 ? a.num_byte_strides : 0;
  int64_t run = ElementBytes(a.type);
  while (strided > 0 && (dims[strided - 1] == 1 || a.byte_strides[strided - 1] == run)) {
    run *= dims[--strided];
  }
  const char* data = static_cast<const char*>(a.data);
  std::unique_ptr<char[]> packed;
  if (strided > 0) {
    packed = std::make_unique_for_overwrite<char[]>(bytes);
    char* end = packed.get();
    Pack(end, data, dims.first(strided), a.byte_strides, run);
    data = packed.get();
  }
  if (memory->space == Space::kDevice) {
    submission.Upload(block->data, data, bytes);
  } else {
    std::copy_n(data, bytes, block->data);
  }
  a.buffer = new PJRT_Buffer(memory, a.type, dims, std::move(block), submission.Commit());
  a.done_with_host_buffer = new PJRT_Event{Future::Ready()};
}

// Callers may hold the GIL, so this never waits: whoever completes the buffer makes the copy.
FuturePtr ToHost(const PJRT_Buffer& buffer, void* host, size_t offset, size_t bytes) {
  RefuseIfForked();
  if (offset > buffer.bytes || bytes > buffer.bytes - offset) {
    throw Error(Code::kInvalidArgument, "a copy reaches beyond the end of the buffer");
  }
  auto done = std::make_shared<Future>();
  buffer.ready->OnReady(
      [=, &card = buffer.card(), block = buffer.Contents()](Status status) mutable {
        if (!status) status = Attempt([&] { card.Read(host, *block, offset, bytes); });
        block.reset();
        done->Set(std::move(status));
      });
  return done;
}

void ToHostBuffer(PJRT_Buffer_ToHostBuffer_Args& a) {
  RequireRowMajor(a.host_layout);
  if (a.dst == nullptr && a.src->bytes > 0) {
    a.dst_size = a.src->bytes;
    return;
  }
  if (a.dst_size < a.src->bytes) throw Error(Code::kInvalidArgument, "the host array is too small");
  a.event = new PJRT_Event{ToHost(*a.src, a.dst, 0, a.src->bytes)};
}

PJRT_Buffer* CopyTo(const PJRT_Buffer& buffer, PJRT_Memory* memory) {
  Device& card = memory->device->local_card();
  const bool near = &card == &buffer.card();
  const BlockPtr from = buffer.Contents();
  if (!near) buffer.ready->Await();  // One card's stream does not wait for another's.
  Submission submission(card);
  submission.DependOn(buffer.ready);
  BlockPtr to = near ? submission.Clone(from, buffer.bytes, memory->space)
                     : submission.Fetch(buffer.card(), from, buffer.bytes, memory->space);
  return new PJRT_Buffer(memory, buffer.type, buffer.dims, std::move(to), submission.Commit());
}

}  // namespace

size_t ArrayBytes(PJRT_Buffer_Type type, Dims dims) {
  int64_t bytes = ElementBytes(type);
  for (int64_t dim : dims) {
    if (dim < 0 || __builtin_mul_overflow(bytes, dim, &bytes)) {
      throw Error(Code::kResourceExhausted, "the array is too large for any device");
    }
  }
  return bytes;
}

void BindBuffer(PJRT_Api& api) {
  Bind(api.PJRT_Client_BufferFromHostBuffer, [](auto& a) { FromHost(a); });
  Bind(api.PJRT_Buffer_ToHostBuffer, [](auto& a) { ToHostBuffer(a); });
  Bind(api.PJRT_Buffer_CopyRawToHost, [](auto& a) {
    a.event = new PJRT_Event{ToHost(*a.buffer, a.dst, a.offset, a.transfer_size)};
  });
  Bind(api.PJRT_Buffer_CopyToMemory,
       [](auto& a) { a.dst_buffer = CopyTo(*a.buffer, a.dst_memory); });
  Bind(api.PJRT_Buffer_CopyToDevice,
       [](auto& a) { a.dst_buffer = CopyTo(*a.buffer, a.dst_device->memories.front()); });
  Bind(api.PJRT_Buffer_Destroy, [](auto& a) { delete a.buffer; });
  Bind(api.PJRT_Buffer_Delete, [](auto& a) { a.buffer->Delete(); });
  Bind(api.PJRT_Buffer_IsDeleted, [](auto& a) { a.is_deleted = a.buffer->IsDeleted(); });
  Bind(api.PJRT_Buffer_ReadyEvent, [](auto& a) {
    const Status deleted = Attempt([&] { a.buffer->Contents(); });
    a.event = new PJRT_Event{deleted ? Future::Ready(deleted) : a.buffer->ready};
  });

  Bind(api.PJRT_Buffer_ElementType, [](auto& a) { a.type = a.buffer->type; });
  Bind(api.PJRT_Buffer_Dimensions, [](auto& a) { Expose(a.buffer->dims, a.dims, a.num_dims); });
  Bind(api.PJRT_Buffer_UnpaddedDimensions,
       [](auto& a) { Expose(a.buffer->dims, a.unpadded_dims, a.num_dims); });
  Bind(api.PJRT_Buffer_DynamicDimensionIndices, [](auto& a) {
    a.dynamic_dim_indices = nullptr;
    a.num_dynamic_dims = 0;
  });
  Bind(api.PJRT_Buffer_GetMemoryLayout, [](auto& a) {
    a.layout = {};
    a.layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
    Expose(a.buffer->minor_to_major, a.layout.tiled.minor_to_major,
           a.layout.tiled.minor_to_major_size);
  });
  Bind(api.PJRT_Buffer_OnDeviceSizeInBytes,
       [](auto& a) { a.on_device_size_in_bytes = a.buffer->bytes; });
  Bind(api.PJRT_Buffer_Device, [](auto& a) { a.device = a.buffer->memory->device; });
  Bind(api.PJRT_Buffer_Memory, [](auto& a) { a.memory = a.buffer->memory; });
  Bind(api.PJRT_Buffer_IsOnCpu, [](auto& a) { a.is_on_cpu = false; });
  Bind(api.PJRT_Buffer_UnsafePointer,
       [](auto& a) { a.buffer_pointer = reinterpret_cast<uintptr_t>(a.buffer->Contents()->data); });
}

}  // namespace npu

#include "pjrt/runtime/allocator.h"

#include <algorithm>
#include <bit>

namespace npu {
namespace {

constexpr size_t kSmallestClass = 512;
constexpr size_t kCacheAlwaysAllowed = 256 << 20;

// Sixteen classes to each power of two, which wastes at most 6.25%.
size_t SizeClass(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 16, kSmallestClass);
  return std::max((bytes + step - 1) / step, size_t{1}) * step;
}

}  // namespace

Block::~Block() { owner_.Return(data, capacity); }

BlockPtr Allocator::Reuse(size_t bytes) {
  const size_t capacity = SizeClass(bytes);
  std::lock_guard lock(mutex_);
  auto found = cache_.find(capacity);
  if (found == cache_.end() || found->second.empty()) return nullptr;
  char* data = found->second.back();
  found->second.pop_back();
  stats_.cached -= capacity;
  return Lend(data, capacity);
}

BlockPtr Allocator::Malloc(size_t bytes) {
  const size_t capacity = SizeClass(bytes);
  void* data = nullptr;
  const bool on_device = space_ == Space::kDevice;
  const int status = on_device
                         ? driver_.aclrtMalloc(&data, capacity, cann::ACL_MEM_MALLOC_HUGE_FIRST)
                         : driver_.aclrtMallocHost(&data, capacity);
  driver_.Tolerate(status, cann::ACL_ERROR_RT_MEMORY_ALLOCATION,
                   on_device ? "aclrtMalloc" : "aclrtMallocHost");
  if (status != cann::ACL_SUCCESS) return nullptr;
  std::lock_guard lock(mutex_);
  return Lend(static_cast<char*>(data), capacity);
}

bool Allocator::Bloated() const {
  std::lock_guard lock(mutex_);
  return stats_.cached > std::max(stats_.peak_in_use, kCacheAlwaysAllowed);
}

void Allocator::Release() {
  std::lock_guard lock(mutex_);
  for (auto& [capacity, blocks] : cache_) {
    for (; !blocks.empty(); blocks.pop_back()) {
      space_ == Space::kDevice ? CANN_CALL(driver_, aclrtFree, blocks.back())
                               : CANN_CALL(driver_, aclrtFreeHost, blocks.back());
      stats_.cached -= capacity;
    }
  }
}

Allocator::Stats Allocator::stats() const {
  std::lock_guard lock(mutex_);
  return stats_;
}

BlockPtr Allocator::Lend(char* data, size_t capacity) {
  stats_.in_use += capacity;
  stats_.peak_in_use = std::max(stats_.peak_in_use, stats_.in_use);
  stats_.peak_pool = std::max(stats_.peak_pool, stats_.in_use + stats_.cached);
  stats_.largest = std::max(stats_.largest, capacity);
  ++stats_.allocations;
  return std::make_shared<Block>(*this, space_, data, capacity);
}

void Allocator::Return(char* data, size_t capacity) {
  std::lock_guard lock(mutex_);
  cache_[capacity].push_back(data);
  stats_.in_use -= capacity;
  stats_.cached += capacity;
}

}  // namespace npu

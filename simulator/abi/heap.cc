#include "simulator/abi/heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "simulator/abi/config.h"
#include "simulator/abi/exports.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

// CANN rounds a request up to 32 bytes and adds 32. Above 1 MiB it takes whole huge pages, unless
// too few are left.
size_t Footprint(size_t bytes, size_t room) {
  const auto whole = [](size_t n, size_t unit) { return (n + unit - 1) / unit * unit; };
  const size_t padded = whole(bytes, 32) + 32, pages = whole(padded, kHugePage);
  return padded > kHugePage / 2 && pages <= room ? pages : whole(padded, 512);
}

// Every byte is written at once, so asking for more than this would get the process killed.
size_t HostMemory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 10 * 9; }

std::atomic<size_t> used_by_all = 0;

}  // namespace

void* Heap::Allocate(size_t bytes) {
  Require(bytes > 0, "the size must not be zero", ACL_ERROR_INVALID_PARAM);
  if (!config().holds_data) return Reserve(bytes);
  void* address = nullptr;
  const bool huge = bytes > kHugePage / 2;
  {
    std::lock_guard lock(mutex_);
    static const size_t host_memory = HostMemory();
    const size_t room =
        std::min(capacity - used_, host_memory - std::min<size_t>(used_by_all, host_memory));
    const size_t footprint = Footprint(bytes, room);
    Require(bytes <= room && footprint <= room &&
                posix_memalign(&address, huge ? kHugePage : 64, footprint) == 0,
            "out of device memory", ACL_ERROR_RT_MEMORY_ALLOCATION);
    allocations_.emplace(static_cast<char*>(address), new Allocation{bytes, footprint});
    used_ += footprint;
    used_by_all += footprint;
  }
  if (huge) madvise(address, bytes, MADV_HUGEPAGE);
  // Fresh memory is not zero. This pattern is NaN in every float type.
  ParallelFor(bytes, kHugePage, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(address) + begin, 0xFF, end - begin);
  });
  return address;
}

// Pages that nothing writes to take no memory, and read as zeros.
void* Heap::Reserve(size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Require(address != MAP_FAILED, "out of addresses", ACL_ERROR_RT_MEMORY_ALLOCATION);
  std::lock_guard lock(mutex_);
  allocations_.emplace(static_cast<char*>(address), new Allocation{bytes, 0});
  return address;
}

void Heap::Free(void* address) {
  std::lock_guard lock(mutex_);
  auto found = allocations_.find(static_cast<char*>(address));
  Require(found != allocations_.end(), "the address was not allocated here",
          ACL_ERROR_RT_PARAM_INVALID);
  used_ -= found->second->footprint;
  used_by_all -= found->second->footprint;
  config().holds_data ? std::free(address) : void(munmap(address, found->second->bytes));
  allocations_.erase(found);
}

bool Heap::Holds(const void* address, size_t bytes) const {
  const char* begin = static_cast<const char*>(address);
  std::lock_guard lock(mutex_);
  auto after = allocations_.upper_bound(begin);
  if (after == allocations_.begin()) return false;
  const auto& [start, allocation] = *--after;
  const size_t offset = begin - start, size = allocation->bytes;
  return offset <= size && bytes <= size - offset;
}

size_t Heap::BytesFrom(const void* address) const {
  const char* begin = static_cast<const char*>(address);
  std::lock_guard lock(mutex_);
  auto after = allocations_.upper_bound(begin);
  if (after == allocations_.begin()) return 0;
  const auto& [start, allocation] = *--after;
  return allocation->bytes - std::min<size_t>(begin - start, allocation->bytes);
}

std::weak_ptr<const void> Heap::Lifetime(const void* address) const {
  std::lock_guard lock(mutex_);
  return std::prev(allocations_.upper_bound(static_cast<const char*>(address)))->second;
}

size_t Heap::used() const {
  std::lock_guard lock(mutex_);
  return used_;
}

}  // namespace sim

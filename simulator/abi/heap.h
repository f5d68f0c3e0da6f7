#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

namespace sim {

inline constexpr size_t kHugePage = 2 << 20;

// Host memory that stands for a card's, or for pinned memory. It knows which addresses are its own.
class Heap {
 public:
  explicit Heap(size_t capacity) : capacity(capacity) {}

  void* Allocate(size_t bytes);
  void Free(void* address);
  // Whether the range lies inside one live allocation.
  bool Holds(const void* address, size_t bytes) const;
  // The bytes from `address` to the end of its allocation, or 0 if it has none.
  size_t BytesFrom(const void* address) const;
  // Expires when the allocation that holds `address` is freed.
  std::weak_ptr<const void> Lifetime(const void* address) const;
  size_t used() const;

  const size_t capacity;

 private:
  struct Allocation {
    size_t bytes;
    size_t footprint;
  };

  void* Reserve(size_t bytes);

  mutable std::mutex mutex_;
  std::map<const char*, std::shared_ptr<const Allocation>> allocations_;
  size_t used_ = 0;
};

}  // namespace sim

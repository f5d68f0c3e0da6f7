// A cache of device memory or of pinned host memory, by size class.
//
// A device block returns to the cache as soon as its last launch is queued, without waiting for it:
// a device has one stream, so whatever uses the block next is queued behind that launch. The host
// waits in no queue, so a pinned block is held until the copies that use it are done.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "pjrt/cann/driver.h"

namespace npu {

class Allocator;

enum class Space { kDevice, kPinnedHost };

class Block {
 public:
  Block(Allocator& owner, Space space, char* data, size_t capacity)
      : space(space), data(data), capacity(capacity), owner_(owner) {}
  Block(const Block&) = delete;
  ~Block();

  const Space space;
  char* const data;
  const size_t capacity;

 private:
  Allocator& owner_;
};

using BlockPtr = std::shared_ptr<Block>;

class Allocator {
 public:
  struct Stats {
    size_t limit = 0;
    size_t in_use = 0;
    size_t peak_in_use = 0;
    size_t cached = 0;
    size_t peak_pool = 0;  // In use and cached.
    size_t largest = 0;
    size_t allocations = 0;
  };

  Allocator(const cann::Driver& driver, Space space, size_t limit)
      : driver_(driver), space_(space) {
    stats_.limit = limit;
  }

  // Null if the cache has no block of that class.
  BlockPtr Reuse(size_t bytes);
  // Null if the memory is full.
  BlockPtr Malloc(size_t bytes);
  // Whether the cache has outgrown any use that has been made of it.
  bool Bloated() const;
  // Gives the cache back to CANN. aclrtFree does not wait, so the stream must be idle.
  void Release();

  Stats stats() const;

 private:
  friend class Block;
  BlockPtr Lend(char* data, size_t capacity);
  void Return(char* data, size_t capacity);

  const cann::Driver& driver_;
  const Space space_;
  mutable std::mutex mutex_;
  std::unordered_map<size_t, std::vector<char*>> cache_;
  Stats stats_;
};

}  // namespace npu

// A cache of device memory, by size class.
//
// A block returns to the cache as soon as its last launch is queued, without waiting for it: a
// device has one stream, so whatever uses the block next is queued behind that launch.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "pjrt/cann/driver.h"

namespace npu {

class Allocator;

class Block {
 public:
  Block(Allocator& owner, char* data, size_t capacity)
      : data(data), capacity(capacity), owner_(owner) {}
  Block(const Block&) = delete;
  ~Block();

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
    size_t largest = 0;
    size_t allocations = 0;
  };

  Allocator(const cann::Driver& driver, size_t limit) : driver_(driver) { stats_.limit = limit; }

  // Null if the cache has no block of that class.
  BlockPtr Reuse(size_t bytes);
  // Null if the device is full.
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
  mutable std::mutex mutex_;
  std::unordered_map<size_t, std::vector<char*>> cache_;
  Stats stats_;
};

}  // namespace npu

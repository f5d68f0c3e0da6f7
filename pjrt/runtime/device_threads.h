// A thread for each card, so that the cards can queue their parts of one program at once.
//
// They must: a card's part may wait for a value that needs the others' collectives. One program
// has the device threads at a time, which gives every stream the programs in the same order.
#pragma once

#include <span>

#include "pjrt/runtime/loaded_program.h"

namespace npu {

class DeviceThreads {
 public:
  using Job = std::function<void(size_t index, const Host& host)>;

  // Waits for the device threads. Throws inside one of their own jobs, where that would never end.
  DeviceThreads();
  // Takes the device threads only if they are free.
  explicit DeviceThreads(std::try_to_lock_t);
  DeviceThreads(const DeviceThreads&) = delete;
  ~DeviceThreads();

  explicit operator bool() const { return held_; }

  // Runs `job` for each index of `cards`, on that card's thread, and waits for all. The first
  // failure, or Ctrl-C, calls `on_failure` and interrupts the loops of the other jobs. Then it is
  // thrown here.
  void Run(std::span<Device* const> cards, const Host& host, const Job& job,
           const std::function<void()>& on_failure);

 private:
  const bool held_;
};

}  // namespace npu

// The tasks that a stream has captured, with the addresses that they were given then.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string_view>
#include <thread>

#include "simulator/abi/card.h"

namespace sim {

struct Graph {
  Graph(Context& context, aclmdlRICaptureMode mode);
  ~Graph();

  void Add(bool is_short, std::function<void()> task);
  // Refuses a call that is illegal during the capture, which then cannot end well.
  [[noreturn]] void Refuse(const char* complaint, int status);

  Context& context;
  const aclmdlRICaptureMode mode;
  const std::thread::id thread = std::this_thread::get_id();
  const bool saturates;  // It has queues of its own, in the mode that the card has now.
  std::atomic<bool> invalid = false;
  int queues = 0;

  std::vector<std::function<void()>> tasks;
  bool all_short = true;
  std::vector<std::string_view> kernels;
  size_t copies = 0;
  // The memory and the binaries that must outlive it.
  std::set<std::weak_ptr<const void>, std::owner_less<>> resources;
};

// Refuses a blocking copy on this thread, if the mode of a capture in its context forbids that.
void RefuseIfCapturing();

}  // namespace sim

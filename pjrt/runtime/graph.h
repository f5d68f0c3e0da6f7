// Launches that CANN has captured, with their addresses, and replays in one call.
#pragma once

#include "pjrt/runtime/context.h"

namespace npu {

class Submission;

class Graph : public std::enable_shared_from_this<Graph> {
 public:
  // No graph is kept that takes longer.
  static constexpr std::chrono::duration<double> kLongest{2};

  // Captures what `queue` gives the stream, and runs none of it. Null on any refusal.
  static std::shared_ptr<Graph> Capture(const ContextPtr& context,
                                        const std::function<void(cann::aclrtStream)>& queue);

  Graph(ContextPtr context, cann::aclmdlRI model) : context_(std::move(context)), model_(model) {}
  Graph(const Graph&) = delete;
  ~Graph();

  // False if CANN refuses, as it does when it has run out of hardware queues.
  bool Queue(Submission& submission);
  bool Queue(cann::aclrtStream stream);
  // False if CANN refuses, as it may after a fault.
  bool Abort();

 private:
  const ContextPtr context_;
  const cann::aclmdlRI model_;
};

using GraphPtr = std::shared_ptr<Graph>;

// Queues a copy whose two addresses the card reads from its own memory, when the copy runs.
void CopyIndirectly(const cann::Driver& driver, cann::aclrtStream stream, char* to_address,
                    char* from_address, size_t bytes);

// Whether that holds on each replay of a graph, which CANN does not promise. It is tried in a
// context of its own, so that a fault costs the user nothing.
bool GraphsCopyIndirectly(const cann::Driver& driver, int ordinal);

}  // namespace npu

// What the graphs of one card share: the memory that stays in place for them, and their bound.
#pragma once

#include "pjrt/runtime/allocator.h"
#include "pjrt/runtime/graph.h"

namespace npu {

// Programs take turns on a stream, so one stage serves all. Whoever holds its arena has the stage.
struct Stage {
  BlockPtr arena;
  BlockPtr staging;  // For the arguments and results that move from call to call.
};

// Where a program's slots lie, and its graphs for that.
struct Placement {
  void DropGraphs() { stage.reset(), graphs.clear(), queues = 0; }

  std::vector<char*> addresses;  // By slot. Null for one that is empty, or on the stage.
  std::vector<size_t> staged;    // The slots in the staging area.
  std::shared_ptr<Stage> stage;  // Null if it has no graphs.
  std::vector<GraphPtr> graphs;  // By run. Null until that is captured.
  size_t queues = 0;             // The hardware queues that they take.
  uint64_t last_used = 0;
};

// Only the holder of the card's Submission may use it.
class GraphCache {
 public:
  static inline std::atomic<bool> enabled = true;

  // The stage's arena, for any program's temporaries. Null if it is too small, or in use.
  BlockPtr IdleArena(size_t bytes) const;
  // Puts `placement` on a stage. That is the card's, if the caller has `arena` from it, and
  // otherwise a new one around `arena`. False if the card's stage would do, but is in use.
  bool Admit(Submission& submission, const std::shared_ptr<Placement>& placement, BlockPtr arena,
             size_t staging_bytes);
  void Touch(Placement& placement) { placement.last_used = ++uses_; }
  // Drops the least recently used of the other placements' graphs, to make room for one more.
  bool MakeRoom(Placement& placement, size_t tasks);
  // Drops every graph, and the stage. It must precede the end of any memory that a graph may use.
  void Clear();

  bool CopiesIndirectly(Submission& submission);

 private:
  std::weak_ptr<Stage> stage_;
  std::vector<std::weak_ptr<Placement>> placements_;
  uint64_t uses_ = 0;
  std::optional<bool> copies_indirectly_;
};

}  // namespace npu

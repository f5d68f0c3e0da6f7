// Runs a program's straight runs as graphs, from its second call on.
//
// A launch costs the host 12 to 20 µs, and a small kernel the card 1 to 4. Whatever CANN refuses
// here is launched as usual.
#pragma once

#include "pjrt/runtime/placements.h"
#include "pjrt/runtime/submission.h"

namespace npu {

// What a program on one card keeps between its calls.
struct Recordings {
  explicit Recordings(const Program& program)
      : program(program),
        runs(program.steps),
        placements(program, runs),
        launched(runs.all.size()) {}

  const Program& program;
  const StraightRuns runs;
  Placements placements;
  const std::shared_ptr<Throttle::Estimates> estimates = std::make_shared<Throttle::Estimates>();
  // By run. Its first launches load its kernels, and tell its time and its workspace.
  std::vector<bool> launched;
  size_t workspace_bytes = 0;
};

// One call's use of them.
class Playback {
 public:
  // If there are to be graphs, this moves the staged `slots` onto the stage.
  Playback(Recordings& recordings, Submission& submission, const BlockPtr& arena,
           std::span<char*> slots);

  // Queues the graph of `run`, capturing it from `launch` if need be. False if there is none, and
  // the caller must launch the steps.
  bool Play(const StraightRun& run, const std::function<void()>& launch);
  // Queues what must follow the last step.
  void Finish();

 private:
  struct Staged {
    size_t slot;
    char* actual;
    char* copy;
  };
  enum class Way { kIn, kOut };

  bool IsWorthCapturing(const StraightRun& run) const;
  bool Admit(const BlockPtr& arena, size_t staging_bytes);
  bool TryGraph(const StraightRun& run, const std::function<void()>& launch);
  void UploadAddresses();
  void Copy(Way way);

  Recordings& recordings_;
  Submission& submission_;
  GraphCache& cache_;
  std::shared_ptr<Placement> placement_;  // Null if this call has no graphs.
  std::shared_ptr<Stage> stage_;          // The placement loses it if its graphs are dropped.
  BlockPtr arena_;
  std::vector<Staged> staged_;
  // The graph itself makes the copies, and finds their addresses at the head of the staging area.
  bool indirect_ = false;
};

}  // namespace npu

#include "pjrt/runtime/playback.h"

#include <algorithm>
#include <utility>

namespace npu {
namespace {

// Ctrl-C cannot stop a graph, and the host has no trouble launching so slow a run.
constexpr double kMostSeconds = Graph::kLongest.count() / 2;
// Up to this many copies take no more calls than the upload of their addresses would.
constexpr size_t kFewCopies = 1;

// A staged slot's addresses, aligned as CANN's copies need.
struct Addresses {
  alignas(64) char* actual;
  alignas(64) char* copy;
};

}  // namespace

Playback::Playback(Recordings& recordings, Submission& submission, const BlockPtr& arena,
                   std::span<char*> slots)
    : recordings_(recordings), submission_(submission), cache_(submission.graphs()) {
  // A profile times each launch, which a graph would hide.
  if (recordings.runs.all.empty() || !GraphCache::enabled || Timeline::recording) return;
  placement_ = recordings.placements.For(slots);
  if (!placement_) return;

  const std::vector<size_t>& slot_bytes = recordings.program.slot_bytes;
  const size_t table_bytes = Padded(placement_->staged.size() * sizeof(Addresses));
  size_t staging_bytes = table_bytes, copies = 0;
  for (size_t slot : placement_->staged) {
    staging_bytes += Padded(slot_bytes[slot]);
    copies += recordings.placements.IsParameter(slot) + recordings.placements.IsResult(slot);
  }
  if (placement_->stage ? placement_->stage->arena != arena : !Admit(arena, staging_bytes)) {
    placement_.reset();
    return;
  }
  stage_ = placement_->stage;
  arena_ = stage_->arena;
  cache_.Touch(*placement_);

  char* next = stage_->staging->data + table_bytes;
  for (size_t slot : placement_->staged) {
    staged_.push_back({slot, slots[slot], next});
    slots[slot] = next;
    next += Padded(slot_bytes[slot]);
  }
  indirect_ = recordings.runs.cover_the_program && copies > kFewCopies &&
              cache_.CopiesIndirectly(submission);
  if (!indirect_) Copy(Way::kIn);
}

bool Playback::IsWorthCapturing(const StraightRun& run) const {
  return recordings_.launched[run.index] &&
         Throttle::Seconds(*recordings_.estimates, run.steps) <= kMostSeconds;
}

bool Playback::Admit(const BlockPtr& arena, size_t staging_bytes) {
  // The stage keeps its arena between calls, so it must not be much of the card.
  if (arena && arena->bytes > submission_.memory_limit() / 16) return false;
  submission_.throttle().MakeRoom();  // It learns how long the last call took.
  if (std::ranges::none_of(recordings_.runs.all,
                           [&](const StraightRun& run) { return IsWorthCapturing(run); })) {
    return false;
  }
  bool admitted = false;
  const Status refusal = Attempt([&] {
    admitted = cache_.Admit(submission_, placement_, arena ? arena : submission_.Allocate(0),
                            staging_bytes);
  });
  if (refusal) recordings_.placements.ChargeRefusal();
  if (!admitted) return false;
  recordings_.placements.ChargeCapture();
  placement_->graphs.resize(recordings_.runs.all.size());
  return true;
}

bool Playback::Play(const StraightRun& run, const std::function<void()>& launch) {
  if (placement_ && TryGraph(run, launch)) return true;
  recordings_.launched[run.index] = true;
  if (std::exchange(indirect_, false)) Copy(Way::kIn);
  return false;
}

bool Playback::TryGraph(const StraightRun& run, const std::function<void()>& launch) {
  // Either may need memory, and so drop the graphs. So may another thread, or a callback.
  submission_.Workspace(recordings_.workspace_bytes);
  if (indirect_) UploadAddresses();
  if (placement_->stage != stage_) return false;

  GraphPtr& graph = placement_->graphs[run.index];
  double& seconds = (*recordings_.estimates)[&run];
  if (graph && seconds > Graph::kLongest.count()) {  // Its replays have shown the estimate wrong.
    placement_->DropGraphs();
    return false;
  }
  if (!graph) {
    if (!IsWorthCapturing(run) || !cache_.MakeRoom(*placement_, run.tasks)) return false;
    graph = Graph::Capture(submission_.context(), [&](cann::aclrtStream stream) {
      submission_.Divert(stream, [&] {
        if (indirect_) Copy(Way::kIn);
        launch();
        if (indirect_) Copy(Way::kOut);
      });
    });
    seconds = Throttle::Seconds(*recordings_.estimates, run.steps);
  }
  if (!graph || !graph->Queue(submission_)) {
    recordings_.placements.ChargeRefusal();
    placement_->DropGraphs();
    return false;
  }
  submission_.throttle().Charge(submission_, recordings_.estimates, seconds);
  return true;
}

void Playback::Finish() {
  if (!indirect_) Copy(Way::kOut);
}

void Playback::UploadAddresses() {
  std::vector<Addresses> table;
  for (const Staged& each : staged_) table.push_back({each.actual, each.copy});
  submission_.Upload(stage_->staging->data, table.data(), table.size() * sizeof(Addresses));
}

void Playback::Copy(Way way) {
  const Placements& placements = recordings_.placements;
  for (size_t i = 0; i < staged_.size(); ++i) {
    auto [slot, from, to] = staged_[i];
    if (way == Way::kIn ? !placements.IsParameter(slot) : !placements.IsResult(slot)) continue;
    if (indirect_) {
      from = stage_->staging->data + i * sizeof(Addresses);
      to = from + offsetof(Addresses, copy);
    }
    if (way == Way::kOut) std::swap(to, from);
    const size_t bytes = recordings_.program.slot_bytes[slot];
    indirect_ ? CopyIndirectly(submission_.driver(), submission_.stream(), to, from, bytes)
              : submission_.Copy(to, from, bytes);
  }
}

}  // namespace npu

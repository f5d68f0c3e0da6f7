// The stretches of a program that a graph can hold: launches in a row, with counted loops unrolled.
//
// A run ends wherever the host must act, and wherever a side stream starts or is joined. So a graph
// has one stream and no collective: HCCL would have every rank replay graphs from the same capture,
// which processes cannot agree on alone.
#pragma once

#include <span>
#include <unordered_map>

#include "pjrt/runtime/program.h"

namespace npu {

struct StraightRun {
  size_t index;
  std::span<const Step> steps;
  size_t tasks;  // The kernels and copies that the card runs for it.
  double bytes;  // Those that its launches touch.
};

class StraightRuns {
 public:
  explicit StraightRuns(const Steps& steps);

  // Null if no run starts there.
  const StraightRun* At(const Step& step) const;

  std::vector<StraightRun> all;
  bool cover_the_program = false;  // There is one run, and nothing else.

 private:
  void Find(const Steps& steps);
  void FindInside(const Step& step);

  std::unordered_map<const Step*, size_t> starts_;
};

}  // namespace npu

// Keeps the host from queueing more than a moment's work ahead of a card.
//
// Queued work cannot be taken back, so Ctrl-C, the next program and Python's exit all wait for it.
// A count of launches is no bound, since one takes a microsecond and the next a second. So each
// step has an estimate of its time, which starts high and is corrected as the card does the work.
//
// The count is bounded too. A launch blocks while the card's queue is full, and may hold the lock
// of tiling, which another card needs to reach the collective that the queue waits for.
#pragma once

#include <chrono>
#include <deque>
#include <span>
#include <unordered_map>

#include "pjrt/runtime/future.h"
#include "pjrt/runtime/program.h"

namespace npu {

class Submission;

// Roughly, and for a step that only queues work.
size_t BytesTouched(const Step& step);

// A card has one, which only the holder of its Submission may use.
class Throttle {
 public:
  using Clock = std::chrono::steady_clock;
  // In seconds, for the steps and the straight runs of one program.
  using Estimates = std::unordered_map<const void*, double>;

  // For steps that only queue work, and counted loops of such.
  static double Seconds(const Estimates& estimates, std::span<const Step> steps);

  // The card has run dry, and its idle time must not be taken for a step's.
  void Rest() { open_->Clear(); }
  // Waits until there is room for another step. Returns whether it had to.
  bool MakeRoom();
  // Counts a step that has just been queued.
  void Charge(Submission& submission, const std::shared_ptr<Estimates>& estimates,
              const Step& step);
  // The same for any work. `estimate` is its entry in `estimates`.
  void Charge(Submission& submission, const std::shared_ptr<Estimates>& estimates, double& estimate,
              size_t tasks = 1);

 private:
  // The steps between two fences, which are timed together.
  struct Batch {
    void Clear() { steps.clear(), owners.clear(), seconds = 0, tasks = 0; }

    std::vector<std::pair<double*, double>> steps;  // An estimate, and what it was when queued.
    std::vector<std::shared_ptr<Estimates>> owners;
    double seconds = 0;
    size_t tasks = 0;
    Clock::time_point begin, end;
    Future ended;
  };

  void Learn(const Batch& batch);

  std::shared_ptr<Batch> open_ = std::make_shared<Batch>();
  std::deque<std::shared_ptr<Batch>> closed_;
  double closed_seconds_ = 0;
  size_t closed_tasks_ = 0;
  Clock::time_point last_end_;
};

}  // namespace npu

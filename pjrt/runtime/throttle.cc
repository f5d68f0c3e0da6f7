#include "pjrt/runtime/throttle.h"

#include <algorithm>
#include <utility>

#include "pjrt/runtime/submission.h"

namespace npu {
namespace {

constexpr double kSecondsAhead = 0.25;
constexpr double kBatchSeconds = kSecondsAhead / 4;
// A queue has 2,048 places, and the profiler adds two events to a step.
constexpr size_t kTasksAhead = 512, kBatchTasks = kTasksAhead / 4;

size_t BytesOf(const Tensor& tensor) {
  size_t elements = 1;  // A broadcast has more of them than its storage has bytes.
  for (int64_t dim : tensor.dims) elements *= dim;
  return std::max(elements, tensor.storage.bytes);
}

// Slower than any operator, so that a large step runs alone until it has been timed.
double FirstEstimate(const Step& step) { return 1e-3 + BytesTouched(step) / 8e6; }

}  // namespace

size_t BytesTouched(const Step& step) {
  size_t bytes = 0;
  if (const auto* call = std::get_if<Call>(&step.action)) {
    for (const Argument& argument : call->arguments) {
      if (const auto* tensor = std::get_if<Tensor>(&argument)) bytes += BytesOf(*tensor);
    }
  } else if (const auto* launch = std::get_if<Launch>(&step.action)) {
    for (const Span& span : launch->pointers) bytes += span.bytes;
  } else if (const auto* handled = std::get_if<HandlerCall>(&step.action)) {
    for (const Array& array : handled->outputs) bytes += array.span.bytes;
  } else if (const auto* copy = std::get_if<Copy>(&step.action)) {
    bytes = copy->to.bytes;
  } else if (const auto* collective = std::get_if<Collective>(&step.action)) {
    bytes = collective->to.bytes;
  } else if (const auto* transfer = std::get_if<Transfer>(&step.action)) {
    bytes = transfer->to.bytes;
  }
  return bytes;
}

double Throttle::Seconds(const Estimates& estimates, std::span<const Step> steps) {
  double seconds = 0;
  for (const Step& step : steps) {
    if (const auto* loop = std::get_if<Repeat>(&step.action)) {
      seconds +=
          std::max<int64_t>(std::get<int64_t>(loop->count), 0) * Seconds(estimates, loop->body);
    } else {
      const auto found = estimates.find(&step);
      seconds += found == estimates.end() ? FirstEstimate(step) : found->second;
    }
  }
  return seconds;
}

bool Throttle::MakeRoom() {
  bool waited = false;
  while (!closed_.empty()) {
    Batch& oldest = *closed_.front();
    if (!oldest.ended.IsReady()) {
      if (closed_seconds_ < kSecondsAhead && closed_tasks_ < kTasksAhead) break;
      oldest.ended.Await();
      waited = true;
    }
    Learn(oldest);
    closed_seconds_ -= oldest.seconds;
    closed_tasks_ -= oldest.tasks;
    closed_.pop_front();
  }
  if (open_->steps.empty()) open_->begin = Clock::now();
  return waited;
}

void Throttle::Charge(Submission& submission, const std::shared_ptr<Estimates>& estimates,
                      const Step& step) {
  double& estimate = (*estimates)[&step];
  if (estimate == 0) estimate = FirstEstimate(step);
  Charge(submission, estimates, estimate, step.tasks());
}

void Throttle::Charge(Submission& submission, const std::shared_ptr<Estimates>& estimates,
                      double& estimate, size_t tasks) {
  Batch& batch = *open_;
  if (batch.owners.empty() || batch.owners.back() != estimates) batch.owners.push_back(estimates);
  batch.steps.emplace_back(&estimate, estimate);
  batch.seconds += estimate;
  batch.tasks += tasks;
  if (batch.seconds < kBatchSeconds && batch.tasks < kBatchTasks) return;

  submission.Mark()->OnReady([closed = open_](const Status&) {
    closed->end = Clock::now();
    closed->ended.Set(std::nullopt);
  });
  closed_seconds_ += batch.seconds;
  closed_tasks_ += batch.tasks;
  closed_.push_back(std::exchange(open_, std::make_shared<Batch>()));
}

void Throttle::Learn(const Batch& batch) {
  const auto since = [&](Clock::time_point start) {
    return std::chrono::duration<double>(batch.end - start).count();
  };
  // The end of the batch before may have been noticed late, so the time since then is trusted only
  // so far. No step is quicker than a call to CANN.
  const double seconds =
      std::min(since(batch.begin), std::max(since(last_end_), batch.seconds / 4));
  for (const auto& [estimate, was] : batch.steps) {
    *estimate = std::max(was * seconds / batch.seconds, 1e-6);
  }
  last_end_ = batch.end;
}

}  // namespace npu

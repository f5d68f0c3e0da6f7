// A program made ready on one device, and its replay.
#pragma once

#include <chrono>

#include "pjrt/runtime/cluster.h"
#include "pjrt/runtime/loaded_handler.h"
#include "pjrt/runtime/operator_call.h"
#include "pjrt/runtime/playback.h"

namespace npu {

inline constexpr auto kInterruptPeriod = std::chrono::milliseconds(200);

inline Space SpaceOf(const Program& program, size_t slot) {
  return program.pinned[slot] ? Space::kPinnedHost : Space::kDevice;
}

// What a running program may ask of the interpreter that compiled it. No lock is held meanwhile.
class Host {
 public:
  using Arrays = std::vector<std::vector<char>>;

  virtual ~Host() = default;
  // Fills `outputs`, which come with their sizes.
  virtual void Call(size_t function, const Arrays& inputs, Arrays& outputs) const = 0;
  // Throws if the user has pressed Ctrl-C.
  virtual void CheckInterrupt() const = 0;
};

class LoadedProgram : public std::enable_shared_from_this<LoadedProgram> {
 public:
  // `position` is that of the device among all that run the program.
  LoadedProgram(Device& device, int32_t position, std::shared_ptr<const Program> program);
  ~LoadedProgram();

  // Fills the slots that `blocks` leaves empty. No step is queued, so failure costs nothing.
  void Allocate(Submission& submission, std::vector<BlockPtr>& blocks);
  // Queues the steps. It waits where one needs a value from the device, and where the throttle
  // holds it back. There is a seat for each of the program's groupings.
  void Replay(Submission& submission, const std::vector<BlockPtr>& blocks, const Host& host,
              std::span<const Seat> seats);

 private:
  class Run;
  void Prepare(Submission& submission, const Steps& steps);
  void LoadKernels();
  void Upload(Submission& submission);

  Device& device_;
  const int32_t index_;
  std::optional<Context::Scope> scope_;  // Only while the rest is destroyed.
  std::shared_ptr<const Program> program_;
  BlockPtr constants_;
  BlockPtr position_;  // A copy of `index_`, if a step asks for it.
  FuturePtr uploaded_;
  void* sync_address_ = nullptr;  // It belongs to the card, so it outlives any context.
  std::vector<std::shared_ptr<void>> binaries_;
  std::vector<cann::aclrtFuncHandle> kernels_;
  std::vector<std::unique_ptr<OperatorCall>> calls_;
  std::unordered_map<const HandlerCall*, LoadedHandler> handlers_;
  Recordings recordings_;  // Its graphs end before the kernels that they use.
};

}  // namespace npu

#include "pjrt/api/execute.h"

#include <algorithm>

#include "pjrt/api/buffer.h"
#include "pjrt/api/dry_run.h"
#include "pjrt/api/event.h"
#include "pjrt/runtime/device_threads.h"
#include "pjrt/runtime/program_cliques.h"

namespace npu {
namespace {

// Queueing a program this small on each card in turn is faster than waking the device threads. A
// larger one may have to wait for its card, which would keep the next card idle.
bool IsBrief(const Program& program) {
  if (program.steps.empty()) return true;
  return program.steps.size() <= 4 && std::ranges::all_of(program.steps, &Step::OnlyQueues) &&
         std::ranges::max(program.slot_bytes) <= 16 << 20;
}

// One device's part of an execution. An argument is deleted only once nothing can refuse the run.
class Part {
 public:
  Part(const PJRT_LoadedExecutable_Execute_Args& a, size_t index)
      : executable_(*a.executable),
        program_(*executable_.compilation->program),
        device_(*executable_.devices[index]),
        loaded_(*executable_.programs[index]),
        arguments_(a.argument_lists[index], a.num_args),
        kept_(a.options->non_donatable_input_indices, a.options->num_non_donatable_input_indices),
        blocks_(program_.slot_bytes.size()) {
    CheckArguments();
  }

  Device& card() const { return *device_.card; }

  void Reserve(Submission& submission) {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      BlockPtr& block = blocks_[kFirstParameterSlot + i] = arguments_[i]->Contents();
      if (NeedsRearranging(i)) {
        block =
            Rearranged(submission, *arguments_[i], executable_.compilation->parameter_layouts[i]);
      }
      if (const Space space = SpaceOf(program_, kFirstParameterSlot + i); block->space != space) {
        block = submission.Clone(block, arguments_[i]->bytes, space);
      }
    }
    loaded_.Allocate(submission, blocks_);
    for (size_t i : executable_.donated) {
      BlockPtr& block = blocks_[kFirstParameterSlot + i];
      // Queued work holds the host's blocks that it uses.
      if (block->space == Space::kPinnedHost && block.use_count() > 2) submission.Mark()->Await();
      // Its users may be only the buffer and this run.
      if (!IsKept(i) && block.use_count() <= 2 && !block->is_borrowed()) continue;
      if (!IsKept(i) && std::ranges::count(arguments_, arguments_[i]) > 1) {
        throw Error(
            Code::kInvalidArgument,
            "Attempt to donate a buffer that is also passed as another argument (argument " +
                std::to_string(i) + ")");
      }
      // Someone else still reads it: the program overwrites a copy.
      block = submission.Clone(block, arguments_[i]->bytes, block->space);
    }
  }

  // Peers must not be sent what is known to be worthless.
  void RefuseFailedArguments() const {
    for (const PJRT_Buffer* argument : arguments_) {
      if (argument->ready->IsReady() && argument->ready->Await()) throw *argument->ready->Await();
    }
  }

  void Run(Submission& submission, const Host& host, std::span<const Seat> seats = {}) {
    for (const PJRT_Buffer* argument : arguments_) submission.DependOn(argument->ready);
    for (size_t i : executable_.donated) {
      if (!IsKept(i)) arguments_[i]->Delete();
    }
    loaded_.Replay(submission, blocks_, host, seats);
    done = submission.Commit();
  }

  void HandOver(PJRT_Buffer** results) {
    for (size_t i = 0; const Port& result : program_.results) {
      const Layout& layout = executable_.compilation->result_layouts[i++];
      PJRT_Memory* memory = device_.memory(blocks_[result.slot]->space);
      *results++ = new PJRT_Buffer(memory, static_cast<PJRT_Buffer_Type>(result.element_type),
                                   layout.Logical(result.dims), layout,
                                   std::move(blocks_[result.slot]), done);
    }
  }

  FuturePtr done;

 private:
  bool IsKept(int64_t i) const { return std::ranges::find(kept_, i) != kept_.end(); }

  // JAX compiles for an argument's layout only if the array is committed to its device.
  bool NeedsRearranging(size_t i) const {
    return arguments_[i]->layout != executable_.compilation->parameter_layouts[i];
  }

  void CheckArguments() const {
    if (arguments_.size() != program_.parameters.size()) {
      throw Error(Code::kInvalidArgument,
                  "Execution supplied " + std::to_string(arguments_.size()) +
                      " buffers but compiled program expected " +
                      std::to_string(program_.parameters.size()) + " buffers");
    }
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (&arguments_[i]->card() != device_.card) {
        throw Error(Code::kInvalidArgument, "argument " + std::to_string(i) + " is on another NPU");
      }
      if (arguments_[i]->bytes != program_.slot_bytes[kFirstParameterSlot + i]) {
        throw Error(Code::kInvalidArgument,
                    "argument " + std::to_string(i) + " has another size than the program expects");
      }
      if (arguments_[i]->dims.size() != program_.parameters[i].dims.size() && NeedsRearranging(i)) {
        throw Error(Code::kInvalidArgument,
                    "argument " + std::to_string(i) + " has another rank than the program expects");
      }
    }
  }

  const PJRT_LoadedExecutable& executable_;
  const Program& program_;
  const PJRT_Device& device_;
  LoadedProgram& loaded_;
  const std::span<PJRT_Buffer* const> arguments_;
  const std::span<const int64_t> kept_;
  std::vector<BlockPtr> blocks_;
};

std::vector<Device*> CardsOf(std::span<const Part> parts) {
  std::vector<Device*> cards;
  for (const Part& part : parts) cards.push_back(&part.card());
  return cards;
}

void RunAlone(Part& part, const Host& host) {
  Submission submission(part.card());
  part.Reserve(submission);
  part.Run(submission, host);
}

void ReserveAll(std::span<Part> parts) {
  for (Part& part : parts) {
    Submission submission(part.card());
    part.Reserve(submission);
  }
}

// For a program without collectives.
void RunApart(std::span<Part> parts, const Compilation& compilation) {
  ReserveAll(parts);
  const auto run = [&](size_t i, const Host& host) {
    Submission submission(parts[i].card());
    parts[i].Run(submission, host);
  };
  if (DeviceThreads threads(std::try_to_lock); threads && !IsBrief(*compilation.program))
    return threads.Run(CardsOf(parts), compilation, run, [] {});
  for (size_t i = 0; i < parts.size(); ++i) run(i, compilation);
}

void RunTogether(std::span<Part> parts, const PJRT_LoadedExecutable& executable) {
  const Compilation& compilation = *executable.compilation;
  DeviceThreads threads;
  const auto cliques = std::make_shared<ProgramCliques>(*executable.cluster, compilation.device_ids,
                                                        compilation.program->groupings);
  const auto abandon = [cliques] { cliques->Abandon(); };
  if (!cliques->Joined()) {
    threads.Run(
        CardsOf(parts), compilation, [&](size_t i, const Host&) { cliques->Join(i); }, abandon);
  }
  const Status refusal = Attempt([&] {
    for (const Part& part : parts) part.RefuseFailedArguments();
    ReserveAll(parts);
  });
  if (refusal && cliques->SpansProcesses()) abandon();  // The others have gone ahead.
  if (refusal) throw Error(*refusal);
  const auto run = [&](size_t i, const Host& host) {
    Submission submission(parts[i].card());
    parts[i].Run(submission, host, cliques->seats(i));
  };
  threads.Run(CardsOf(parts), compilation, run, abandon);

  // Each card's results depend on all the others', so a failure of one is a failure of all.
  std::vector<FuturePtr> each;
  for (const Part& part : parts) {
    each.push_back(part.done);
    part.done->OnReady([cliques](const Status& status) {
      if (status) cliques->Abandon();
    });
  }
  const FuturePtr all = Future::All(each);
  for (Part& part : parts) part.done = all;
}

}  // namespace

void Execute(PJRT_LoadedExecutable_Execute_Args& a) {
  const NoReturnAfterExit guard;
  const PJRT_LoadedExecutable& executable = *a.executable;
  const Compilation& compilation = *executable.compilation;
  if (executable.deleted) throw Error(Code::kInvalidArgument, "the executable has been deleted");
  if (a.num_devices != executable.devices.size()) {
    throw Error(Code::kInvalidArgument, "the program runs on " +
                                            std::to_string(executable.devices.size()) +
                                            " NPUs here, and needs arguments for each");
  }
  std::vector<Part> parts;
  parts.reserve(a.num_devices);
  for (size_t i = 0; i < a.num_devices; ++i) parts.emplace_back(a, i);
  if (!compilation.program->groupings.empty()) {
    RunTogether(parts, executable);
  } else if (parts.size() == 1) {
    RunAlone(parts.front(), compilation);
  } else {
    RunApart(parts, compilation);
  }
  if (DryRun::current) {
    size_t most = 0;
    for (const Part& part : parts) most = std::max(most, part.card().memory_stats().in_use);
    DryRun::current->Ran(compilation, most);
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i].HandOver(a.output_lists[i]);
    if (a.device_complete_events) a.device_complete_events[i] = new PJRT_Event{parts[i].done};
  }
}

}  // namespace npu

#include "pjrt/api/loaded_executable.h"

#include <algorithm>

#include "pjrt/api/buffer.h"
#include "pjrt/api/event.h"
#include "pjrt/api/executable.h"

PJRT_LoadedExecutable::PJRT_LoadedExecutable(const PJRT_Client& client,
                                             std::shared_ptr<const npu::Compilation> compiled)
    : compilation(std::move(compiled)) {
  const npu::Program& program = *compilation->program;
  for (const npu::Port& result : program.results) {
    const auto type = static_cast<PJRT_Buffer_Type>(result.element_type);
    if (npu::ArrayBytes(type, result.dims) != program.slot_bytes[result.slot]) {
      throw npu::Error(npu::Code::kInvalidArgument, "malformed NPU program: a result's size");
    }
    const size_t index = result.slot - npu::kFirstParameterSlot;
    if (index < program.parameters.size()) donated.push_back(index);
  }
  for (int id : compilation->device_ids) {
    devices.push_back(client.Lookup(id));
    programs.push_back(
        std::make_shared<npu::LoadedProgram>(*devices.back()->card, compilation->program));
  }
}

namespace npu {
namespace {

using Buffers = std::span<PJRT_Buffer* const>;

void CheckArguments(const Program& program, const PJRT_Device* device, Buffers arguments) {
  if (arguments.size() != program.parameters.size()) {
    throw Error(Code::kInvalidArgument, "Execution supplied " + std::to_string(arguments.size()) +
                                            " buffers but compiled program expected " +
                                            std::to_string(program.parameters.size()) + " buffers");
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (&arguments[i]->card() != device->card) {
      throw Error(Code::kInvalidArgument, "argument " + std::to_string(i) + " is on another NPU");
    }
    if (arguments[i]->bytes != program.slot_bytes[kFirstParameterSlot + i]) {
      throw Error(Code::kInvalidArgument,
                  "argument " + std::to_string(i) + " has another size than the program expects");
    }
  }
}

// Runs the program of one device. An argument is deleted only once nothing can refuse the run.
FuturePtr ExecuteOn(PJRT_LoadedExecutable& executable, size_t replica, Buffers arguments,
                    std::span<const int64_t> kept, PJRT_Buffer** results) {
  const Program& program = *executable.compilation->program;
  PJRT_Device* device = executable.devices[replica];
  const std::shared_ptr<LoadedProgram>& loaded = executable.programs[replica];
  CheckArguments(program, device, arguments);

  std::vector<BlockPtr> blocks(program.slot_bytes.size());
  Submission submission(*device->card);
  for (size_t i = 0; i < arguments.size(); ++i) {
    BlockPtr& block = blocks[kFirstParameterSlot + i] = arguments[i]->Contents();
    submission.DependOn(arguments[i]->ready);
    if (block->space != Space::kDevice) {
      block = submission.Clone(block, arguments[i]->bytes, Space::kDevice);
    }
  }
  loaded->Allocate(submission, blocks);

  const auto is_kept = [&](int64_t i) { return std::ranges::find(kept, i) != kept.end(); };
  for (size_t i : executable.donated) {
    BlockPtr& block = blocks[kFirstParameterSlot + i];
    if (!is_kept(i) && block.use_count() <= 2) continue;  // The buffer and this run.
    if (!is_kept(i) && std::ranges::count(arguments, arguments[i]) > 1) {
      throw Error(Code::kInvalidArgument,
                  "Attempt to donate a buffer that is also passed as another argument (argument " +
                      std::to_string(i) + ")");
    }
    // Someone else still reads it: the program overwrites a copy.
    block = submission.Clone(block, arguments[i]->bytes, Space::kDevice);
  }
  for (size_t i : executable.donated) {
    if (!is_kept(i)) arguments[i]->Delete();
  }

  loaded->Replay(submission, blocks, *executable.compilation);
  for (size_t i = 0; i < program.results.size(); ++i) {
    const size_t slot = program.results[i].slot;
    if (const Space space = executable.compilation->result_spaces[i]; space != Space::kDevice) {
      blocks[slot] = submission.Clone(blocks[slot], program.slot_bytes[slot], space);
    }
  }
  FuturePtr done = submission.Commit();
  for (const Port& result : program.results) {
    PJRT_Memory* memory = device->memory(blocks[result.slot]->space);
    *results++ = new PJRT_Buffer(memory, static_cast<PJRT_Buffer_Type>(result.element_type),
                                 result.dims, std::move(blocks[result.slot]), done);
  }
  return done;
}

void Execute(PJRT_LoadedExecutable_Execute_Args& a) {
  PJRT_LoadedExecutable& executable = *a.executable;
  if (executable.deleted) throw Error(Code::kInvalidArgument, "the executable has been deleted");
  if (a.num_devices != 1 || executable.devices.size() != 1) {
    throw Error(Code::kUnimplemented, "a program runs on one NPU");
  }
  const std::span kept(a.options->non_donatable_input_indices,
                       a.options->num_non_donatable_input_indices);
  FuturePtr done =
      ExecuteOn(executable, 0, {a.argument_lists[0], a.num_args}, kept, a.output_lists[0]);
  if (a.device_complete_events) a.device_complete_events[0] = new PJRT_Event{std::move(done)};
}

}  // namespace

void BindLoadedExecutable(PJRT_Api& api) {
  Bind(api.PJRT_LoadedExecutable_Execute, [](auto& a) { Execute(a); });
  Bind(api.PJRT_Executable_DeserializeAndLoad, [](auto& a) {
    a.loaded_executable = new PJRT_LoadedExecutable(
        *a.client,
        Compiler::Get().Deserialize({a.serialized_executable, a.serialized_executable_size},
                                    {a.overridden_serialized_compile_options,
                                     a.overridden_serialized_compile_options_size}));
  });
  Bind(api.PJRT_LoadedExecutable_Destroy, [](auto& a) { delete a.executable; });
  Bind(api.PJRT_LoadedExecutable_Delete, [](auto& a) { a.executable->deleted = true; });
  Bind(api.PJRT_LoadedExecutable_IsDeleted, [](auto& a) { a.is_deleted = a.executable->deleted; });
  Bind(api.PJRT_LoadedExecutable_GetExecutable,
       [](auto& a) { a.executable = new PJRT_Executable(a.loaded_executable->compilation); });
  Bind(api.PJRT_LoadedExecutable_AddressableDevices, [](auto& a) {
    Expose(a.executable->devices, a.addressable_devices, a.num_addressable_devices);
  });
  Bind(api.PJRT_LoadedExecutable_Fingerprint, [](auto& a) {
    Expose(a.executable->compilation->fingerprint, a.executable_fingerprint,
           a.executable_fingerprint_size);
  });
  Bind(api.PJRT_LoadedExecutable_GetDeviceAssignment, [](auto& a) {
    Expose(a.executable->compilation->device_assignment, a.serialized_bytes,
           a.serialized_bytes_size);
    a.serialized_device_assignment = nullptr;
    a.serialized_device_assignment_deleter = [](PJRT_DeviceAssignmentSerialized*) {};
  });
}

}  // namespace npu

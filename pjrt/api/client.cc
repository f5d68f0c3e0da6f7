#include "pjrt/api/client.h"

#include <numeric>
#include <sstream>

#include "pjrt/api/key_value_store.h"
#include "pjrt/api/loaded_executable.h"

PJRT_Device* PJRT_Client::Lookup(int id) const {
  for (PJRT_Device* device : devices) {
    if (device->description.id == id) return device;
  }
  throw npu::Error(npu::Code::kInvalidArgument, "there is no NPU with id " + std::to_string(id));
}

namespace npu {
namespace {

// A process has one CANN, however many clients JAX makes.
struct Machine {
  explicit Machine(const std::vector<std::string>& libraries) : driver(libraries) {
    uint32_t count;
    CANN_CALL(driver, aclrtGetDeviceCount, &count);
    if (count == 0) throw Error(Code::kFailedPrecondition, "CANN reports no device");
    for (uint32_t ordinal = 0; ordinal < count; ++ordinal) cards.emplace_back(driver, ordinal);
    soc = CANN_CALL(driver, aclrtGetSocName, );
    // torch_npu ends CANN from an exit handler, and JAX's own may come later. An older CANN does
    // not offer to tell us.
    const auto close = [](void* self) { return static_cast<Machine*>(self)->Close(), 0; };
    Attempt([&] {
      CANN_CALL(driver, aclFinalizeCallbackRegister, cann::ACL_REG_TYPE_OTHER, close, this);
    });
  }

  void Close() {
    if (Attempt(RefuseIfForked)) return;
    for (Device& card : cards) card.Close();
    for (Device& card : cards) {
      if (const ContextPtr context = card.context()) context->Retire();
    }
    closed = true;
  }

  cann::Driver driver;
  std::deque<Device> cards;
  std::string soc;
  std::atomic<bool> closed = false;
};

Machine* machine = nullptr;

const PJRT_NamedValue* Find(const PJRT_Client_Create_Args& a, std::string_view name,
                            PJRT_NamedValue_Type type) {
  for (const PJRT_NamedValue& option : std::span(a.create_options, a.num_options)) {
    if (std::string_view(option.name, option.name_size) == name && option.type == type) {
      return &option;
    }
  }
  return nullptr;
}

std::string Option(const PJRT_Client_Create_Args& a, std::string_view name) {
  if (const PJRT_NamedValue* option = Find(a, name, PJRT_NamedValue_kString)) {
    return {option->string_value, option->value_size};
  }
  throw Error(Code::kInvalidArgument, "the NPU client needs the option " + std::string(name));
}

// JAX passes these two after `jax.distributed.initialize`.
std::unique_ptr<Cluster> JoinCluster(const PJRT_Client_Create_Args& a) {
  const PJRT_NamedValue* process = Find(a, "node_id", PJRT_NamedValue_kInt64);
  const PJRT_NamedValue* processes = Find(a, "num_nodes", PJRT_NamedValue_kInt64);
  if (!process || !processes) return std::make_unique<Cluster>(AllCards(), 0, 1, nullptr);
  return std::make_unique<Cluster>(AllCards(), process->int64_value, processes->int64_value,
                                   StoreOf(a));
}

std::vector<std::string> Lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

void Create(PJRT_Client_Create_Args& a) {
  RefuseIfForked();
  if (machine == nullptr) machine = new Machine(Lines(Option(a, "libraries")));
  machine->driver.deterministic = Option(a, "deterministic") == "on";
  GraphCache::enabled = Option(a, "graphs") == "on";
  auto client = std::make_unique<PJRT_Client>();
  client->version = Option(a, "platform_version");
  client->cluster = JoinCluster(a);
  const std::string kind = machine->soc + Option(a, "kind_suffix");
  for (const auto& [process, card] : client->cluster->members) {
    auto* device = new PJRT_Device(client->devices.size(), process, kind, card);
    client->devices.push_back(device);
    if (card == nullptr) continue;
    client->local_devices.push_back(device);
    client->memories.insert(client->memories.end(), device->memories.begin(),
                            device->memories.end());
  }
  a.client = client.release();
}

void Compile(PJRT_Client_Compile_Args& a) {
  if (std::string_view(a.program->format, a.program->format_size) != "mlir") {
    throw Error(Code::kInvalidArgument, "the NPU compiles StableHLO, in the format 'mlir'");
  }
  a.executable = new PJRT_LoadedExecutable(
      *a.client, Compiler::Get().Compile({a.program->code, a.program->code_size},
                                         {a.compile_options, a.compile_options_size}));
}

}  // namespace

std::vector<Device*> AllCards() {
  std::vector<Device*> cards;
  if (machine == nullptr || Attempt(RefuseIfForked)) return cards;
  for (Device& card : machine->cards) cards.push_back(&card);
  return cards;
}

bool CannHasEnded() { return machine != nullptr && machine->closed; }

void EndCann() {
  if (AllCards().empty() || machine->closed) return;
  machine->Close();
  machine->driver.Finalise();
}

void BindClient(PJRT_Api& api) {
  Bind(api.PJRT_Client_Create, [](auto& a) { Create(a); });
  Bind(api.PJRT_Client_Destroy, [](auto&) {});
  Bind(api.PJRT_Client_Compile, [](auto& a) { Compile(a); });
  Bind(api.PJRT_Client_PlatformName,
       [](auto& a) { Expose(std::string_view("npu"), a.platform_name, a.platform_name_size); });
  Bind(api.PJRT_Client_PlatformVersion,
       [](auto& a) { Expose(a.client->version, a.platform_version, a.platform_version_size); });
  // JAX tells of the health of other processes. HCCL has time-outs of its own for that.
  Bind(api.PJRT_Client_UpdateGlobalProcessInfo, [](auto&) {});
  Bind(api.PJRT_Client_ProcessIndex, [](auto& a) { a.process_index = a.client->cluster->process; });
  Bind(api.PJRT_Client_Devices,
       [](auto& a) { Expose(a.client->devices, a.devices, a.num_devices); });
  Bind(api.PJRT_Client_AddressableDevices, [](auto& a) {
    Expose(a.client->local_devices, a.addressable_devices, a.num_addressable_devices);
  });
  Bind(api.PJRT_Client_AddressableMemories, [](auto& a) {
    Expose(a.client->memories, a.addressable_memories, a.num_addressable_memories);
  });
  Bind(api.PJRT_Client_LookupDevice, [](auto& a) { a.device = a.client->Lookup(a.id); });
  Bind(api.PJRT_Client_LookupAddressableDevice,
       [](auto& a) { a.addressable_device = a.client->local_devices.at(a.local_hardware_id); });
  Bind(api.PJRT_Client_DefaultDeviceAssignment, [](auto& a) {
    std::iota(a.default_assignment, a.default_assignment + a.default_assignment_size, 0);
  });
}

}  // namespace npu

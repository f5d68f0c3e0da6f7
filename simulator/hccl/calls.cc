// HCCL's entry points: what each refuses at once, and the request that it leaves on the stream.
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "simulator/abi/config.h"
#include "simulator/abi/stream.h"
#include "simulator/hccl/root.h"
#include "simulator/inner/tally.h"

namespace sim {
namespace {

struct Communicator {
  Context& context;
  const uint32_t size;
  const uint32_t rank;
  const Duration patience;
  const std::unique_ptr<Member> member;
  const bool deterministic;
  bool linked = false;
  std::atomic<bool> linking = false;
  std::atomic<bool> in_use = false;  // A thread is in a call on it.
  std::atomic<bool> destroyed = false;
  std::atomic<bool> running = false;  // On some stream.
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

std::mutex live_mutex;
auto& live = *new std::map<HcclComm, CommunicatorPtr>;
uintptr_t handles = 0;  // None is used twice, so that a destroyed one is always caught.
// A card makes its communicators one after another.
auto& cards_with_open_roots = *new std::set<const Card*>;
auto& cards_joining = *new std::set<const Card*>;
std::atomic<bool> deterministic = false;  // For the communicators that are made from now on.

// HCCL asks CANN for a thread's card once, and again only as it makes or destroys a communicator.
thread_local const Card* threads_card = nullptr;

CommunicatorPtr From(HcclComm handle) {
  std::lock_guard lock(live_mutex);
  Require(live.contains(handle), "there is no such communicator", HCCL_E_PTR);
  return live.at(handle);
}

struct AtExit {
  ~AtExit() { action(); }
  std::function<void()> action;
};

template <class Body>
HcclResult HcclGuard(const char* call, Body&& body) {
  const int status = Guard(call, body);
  return status < ACL_ERROR_INVALID_PARAM ? static_cast<HcclResult>(status) : HCCL_E_RUNTIME;
}

int64_t Seconds(const std::string& variable, int64_t value, int64_t least, int64_t most) {
  const char* text = std::getenv(variable.c_str());
  if (text == nullptr || *text == '\0') return value;
  const char* end = text + std::strlen(text);
  const auto [stop, error] = std::from_chars(text, end, value);
  if (stop == end && error == std::errc() && value >= least && value <= most) return value;
  throw Failure(HCCL_E_PARA, variable + " is '" + text + "'; it must be whole seconds from " +
                                 std::to_string(least) + " to " + std::to_string(most));
}

Duration ConnectTimeout() {
  // HCCL takes 20 s more, to tell the other ranks why it failed.
  return Duration((Seconds("HCCL_CONNECT_TIMEOUT", 120, 120, 7200) + 20) * config().hccl_second_ms);
}

Duration ExecTimeout() {
  const int64_t seconds = Seconds("HCCL_EXEC_TIMEOUT", 1836, 0, INT32_MAX);
  return Duration((seconds == 0 ? INT32_MAX : seconds) * config().hccl_second_ms);
}

Buffer Checked(const void* address, uint64_t count, HcclDataType type, uint32_t peer = 0) {
  Require(SizeOf(type) != 0, "a 910B does not support this data type", HCCL_E_NOT_SUPPORT);
  Require(address != nullptr, "a buffer is null", HCCL_E_PTR);
  Require(count < uint64_t{1} << 48, "the count is too large", HCCL_E_PARA);
  return {static_cast<char*>(const_cast<void*>(address)), count * SizeOf(type), peer};
}

void CheckReduction(const void* in, const void* out, HcclDataType type, HcclReduceOp op) {
  const bool half_word = type == HCCL_DATA_TYPE_INT16 || type == HCCL_DATA_TYPE_BFP16;
  Require(half_word || (type >= 0 && type <= HCCL_DATA_TYPE_INT64),
          "a 910B does not reduce this data type", HCCL_E_NOT_SUPPORT);
  Require(op >= HCCL_REDUCE_SUM && op <= HCCL_REDUCE_MIN, "there is no such op", HCCL_E_PARA);
  Require(op != HCCL_REDUCE_PROD || !half_word, "a product takes neither int16 nor bfloat16",
          HCCL_E_NOT_SUPPORT);
  Require((reinterpret_cast<uintptr_t>(in) | reinterpret_cast<uintptr_t>(out)) % SizeOf(type) == 0,
          "a buffer is not aligned to its elements", HCCL_E_PARA);
}

// A communicator's first collective blocks the host until every rank has called its own.
void Link(Communicator& comm, Stream& stream) {
  comm.linking = true;
  const AtExit end{[&] { comm.linking = false; }};
  stream.Await(stream.submitted());  // A member does one thing at a time.
  comm.member->Perform({{Collective::kLink}, {}, {}}, ConnectTimeout());
  comm.linked = true;
}

void Submit(const CommunicatorPtr& comm, aclrtStream handle, Request request, bool links = true) {
  Stream& stream = Stream::From(handle);
  Require(&stream.context == &comm->context, "the communicator belongs to another context",
          HCCL_E_PARA);
  if (threads_card == nullptr) threads_card = &stream.card;
  Require(threads_card == &stream.card, "HCCL has this thread on another card", HCCL_E_PARA);
  Require(!stream.capture, "collectives in a graph are not modelled", HCCL_E_NOT_SUPPORT);
  Require(!comm->in_use.exchange(true), "another thread is using the communicator", HCCL_E_PARA);
  const AtExit end{[&] { comm->in_use = false; }};
  stream.context.Check();
  if (!comm->deterministic) TallyCall("unordered_collective");
  if (!comm->linked && links) Link(*comm, stream);

  const auto on_card = [&](const Buffer& b) { return stream.card.memory.Holds(b.data, b.bytes); };
  const bool valid =
      std::ranges::all_of(request.inputs, on_card) && std::ranges::all_of(request.outputs, on_card);
  stream.Submit(false, [&stream, comm, valid, request = std::move(request)] {
    if (!valid) Fault("a collective was given an address that is not on its card");
    // They would share its buffers and its notifications.
    if (comm->running.exchange(true)) Fault("two streams ran a communicator's collectives at once");
    const AtExit end{[&] { comm->running = false; }};
    stream.Block([&] { comm->member->Perform(request, comm->patience); },
                 [&] {
                   if (!comm->destroyed)
                     stream.card.strays.Add(comm.get(), comm->context,
                                            Strays::Clock::time_point::max());
                   comm->member->Leave("has aborted its stream");
                 });
    if (comm->destroyed) Fault("a collective ran in the buffers of a destroyed communicator");
  });
}

}  // namespace

HcclResult HcclSetConfig(HcclConfig option, HcclConfigValue setting) {
  return HcclGuard(__func__, [&] {
    Require(option == HCCL_DETERMINISTIC && (setting.value == 0 || setting.value == 1),
            "only determinism is modelled, which is 0 or 1", HCCL_E_PARA);
    deterministic = setting.value;
  });
}

HcclResult HcclGetRootInfo(HcclRootInfo* info) {
  return HcclGuard(__func__, [&] {
    Require(info != nullptr, "the root info is null", HCCL_E_PTR);
    threads_card = &Card::Current();
    ConnectTimeout(), ExecTimeout();  // HCCL reads its environment at its first call.
    std::lock_guard lock(live_mutex);
    Require(cards_with_open_roots.insert(threads_card).second,
            "this card has yet to join its last root, whose port is in use", HCCL_E_TCP_CONNECT);
    *info = OpenGroup();
  });
}

HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* info, uint32_t rank,
                                HcclComm* handle) {
  // However the call ends, the card is done with its root.
  const AtExit close{[] {
    std::lock_guard lock(live_mutex);
    cards_with_open_roots.erase(threads_card);
  }};
  return HcclGuard(__func__, [&] {
    Context& context = Context::Current();
    threads_card = &context.card;
    Require(info != nullptr && handle != nullptr, "an argument is null", HCCL_E_PTR);
    Require(rank < size && size <= 32768, "the rank or the size is out of range", HCCL_E_PARA);
    if (std::lock_guard lock(live_mutex); !cards_joining.insert(threads_card).second) {
      throw Failure(HCCL_E_PARA, "another thread is making a communicator on this card");
    }
    const AtExit end{[] {
      std::lock_guard lock(live_mutex);
      cards_joining.erase(threads_card);
    }};
    const CommunicatorPtr comm(new Communicator{
        context, size, rank, ExecTimeout(),
        JoinGroup(*info, size, rank, context.card.ordinal, ConnectTimeout()), deterministic});
    ++context.card.communicators;
    std::lock_guard lock(live_mutex);
    *handle = reinterpret_cast<HcclComm>(++handles);
    live.emplace(*handle, comm);
  });
}

// It ends a call that is stuck linking, but no collective that is on a stream.
HcclResult HcclCommDestroy(HcclComm handle) {
  return HcclGuard(__func__, [&] {
    threads_card = &Card::Current();
    const CommunicatorPtr comm = From(handle);
    Require(threads_card == &comm->context.card, "the communicator is another card's", HCCL_E_PARA);
    if (comm->linking) {
      comm->member->Leave("has destroyed its communicator");
    } else {
      Require(!comm->in_use, "the communicator is in use", HCCL_E_AGAIN);
    }
    comm->destroyed = true;
    comm->context.card.strays.Stop(comm.get());
    --comm->context.card.communicators;
    std::lock_guard lock(live_mutex);
    live.erase(handle);
  });
}

HcclResult HcclAllReduce(void* in, void* out, uint64_t count, HcclDataType type, HcclReduceOp op,
                         HcclComm handle, aclrtStream stream) {
  return HcclGuard(__func__, [&] {
    if (count == 0) return;
    CheckReduction(in, out, type, op);
    Submit(From(handle), stream,
           {{Collective::kAllReduce, type, op, 0, count},
            {Checked(in, count, type)},
            {Checked(out, count, type)}});
  });
}

HcclResult HcclReduceScatter(void* in, void* out, uint64_t count, HcclDataType type,
                             HcclReduceOp op, HcclComm handle, aclrtStream stream) {
  return HcclGuard(__func__, [&] {
    if (count == 0) return;
    CheckReduction(in, out, type, op);
    const CommunicatorPtr comm = From(handle);
    Submit(comm, stream,
           {{Collective::kReduceScatter, type, op, 0, count},
            {Checked(in, count * comm->size, type)},
            {Checked(out, count, type)}});
  });
}

HcclResult HcclAllGather(void* in, void* out, uint64_t count, HcclDataType type, HcclComm handle,
                         aclrtStream stream) {
  return HcclGuard(__func__, [&] {
    if (count == 0) return;
    const CommunicatorPtr comm = From(handle);
    Submit(comm, stream,
           {{.collective = Collective::kAllGather, .type = type, .count = count},
            {Checked(in, count, type)},
            {Checked(out, count * comm->size, type)}});
  });
}

HcclResult HcclAlltoAll(const void* in, uint64_t count, HcclDataType type, const void* out,
                        uint64_t out_count, HcclDataType out_type, HcclComm handle,
                        aclrtStream stream) {
  return HcclGuard(__func__, [&] {
    Require(count == out_count && type == out_type, "what is sent and received must be alike",
            HCCL_E_PARA);
    if (count == 0) return;
    Require(in != out, "the two buffers must differ", HCCL_E_PARA);
    const CommunicatorPtr comm = From(handle);
    Submit(comm, stream,
           {{.collective = Collective::kAllToAll, .type = type, .count = count},
            {Checked(in, count * comm->size, type)},
            {Checked(out, count * comm->size, type)}});
  });
}

// The counts and displacements are uint64, one for each rank, and are read at once on the host.
HcclResult HcclAlltoAllV(const void* in, const void* in_counts, const void* in_starts,
                         HcclDataType in_type, const void* out, const void* out_counts,
                         const void* out_starts, HcclDataType out_type, HcclComm handle,
                         aclrtStream stream) {
  return HcclGuard(__func__, [&] {
    Require(in_counts && in_starts && out_counts && out_starts, "a list is null", HCCL_E_PTR);
    Require(in == nullptr || in != out, "the two buffers must differ", HCCL_E_PARA);
    const CommunicatorPtr comm = From(handle);
    const auto parts = [&](const void* base, const void* counts, const void* starts,
                           HcclDataType type) {
      Require(!comm->context.card.memory.Holds(counts, 1) &&
                  !comm->context.card.memory.Holds(starts, 1),
              "the lists must be in the host's memory", HCCL_E_PTR);
      std::vector<Buffer> buffers;
      for (uint32_t peer = 0; peer < comm->size; ++peer) {
        const uint64_t count = static_cast<const uint64_t*>(counts)[peer];
        if (count == 0) continue;
        buffers.push_back(Checked(base, count, type, peer));
        buffers.back().data += static_cast<const uint64_t*>(starts)[peer] * SizeOf(type);
      }
      return buffers;
    };
    Submit(comm, stream,
           {{Collective::kSendRecv},
            parts(in, in_counts, in_starts, in_type),
            parts(out, out_counts, out_starts, out_type)});
  });
}

HcclResult HcclBroadcast(void* address, uint64_t count, HcclDataType type, uint32_t root,
                         HcclComm handle, aclrtStream stream) {
  return HcclGuard(__func__, [&] {
    if (count == 0) return;
    const CommunicatorPtr comm = From(handle);
    Require(root < comm->size, "the root is out of range", HCCL_E_PARA);
    Request request{{Collective::kBroadcast, type, HCCL_REDUCE_SUM, root, count}, {}, {}};
    (comm->rank == root ? request.inputs : request.outputs)
        .push_back(Checked(address, count, type));
    Submit(comm, stream, std::move(request));
  });
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t count, HcclComm handle,
                             aclrtStream stream) {
  return HcclGuard(__func__, [&] {
    Require(items != nullptr, "the items are null", HCCL_E_PTR);
    const CommunicatorPtr comm = From(handle);
    Request request{{Collective::kSendRecv}, {}, {}};
    for (const HcclSendRecvItem& item : std::span(items, count)) {
      Require(item.remoteRank < comm->size && item.remoteRank != comm->rank,
              "a peer must be another rank of the communicator", HCCL_E_PARA);
      Require(item.sendRecvType == HCCL_SEND || item.sendRecvType == HCCL_RECV,
              "an item must be a send or a receive", HCCL_E_PARA);
      (item.sendRecvType == HCCL_SEND ? request.inputs : request.outputs)
          .push_back(Checked(item.buf, item.count, item.dataType, item.remoteRank));
    }
    Submit(comm, stream, std::move(request), /*links=*/false);
  });
}

}  // namespace sim

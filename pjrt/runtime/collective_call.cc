#include "pjrt/runtime/collective_call.h"

namespace npu {
namespace {

using Kind = Collective::Kind;

void Permute(const Collective& collective, const Seat& seat, Submission& submission, char* to,
             char* from) {
  std::vector<cann::HcclSendRecvItem> items;
  for (const auto& [source, target] : collective.pairs) {
    if (source == seat.rank && target == seat.rank) {
      submission.Copy(to, from, collective.to.bytes);
    } else if (source == seat.rank) {
      items.push_back({cann::HCCL_SEND, from, collective.count, collective.type, target});
    } else if (target == seat.rank) {
      items.push_back({cann::HCCL_RECV, to, collective.count, collective.type, source});
    }
  }
  if (items.empty()) return;
  seat.clique->With(seat.rank, [&](cann::HcclComm communicator) {
    CANN_CALL(submission.driver(), HcclBatchSendRecv, items.data(), items.size(), communicator,
              submission.stream());
  });
}

}  // namespace

const char* NameOf(const Collective& collective) {
  constexpr const char* kNames[] = {"HcclAllReduce", "HcclReduceScatter", "HcclAllGather",
                                    "HcclAlltoAll",  "HcclBroadcast",     "HcclBatchSendRecv"};
  return kNames[static_cast<int>(collective.kind)];
}

void Queue(const Collective& collective, const Seat& seat, Submission& submission, Slots slots) {
  if (!seat.clique) return;
  char *to = Address(collective.to, slots), *from = Address(collective.from, slots);
  if (collective.kind == Kind::kPermute) return Permute(collective, seat, submission, to, from);
  const cann::Driver& driver = submission.driver();
  const cann::aclrtStream stream = submission.stream();
  const uint64_t count = collective.count;
  const cann::HcclDataType type = collective.type;
  seat.clique->With(seat.rank, [&](cann::HcclComm comm) {
    switch (collective.kind) {
      case Kind::kAllReduce:
        return CANN_CALL(driver, HcclAllReduce, from, to, count, type, collective.op, comm, stream);
      case Kind::kReduceScatter:
        return CANN_CALL(driver, HcclReduceScatter, from, to, count, type, collective.op, comm,
                         stream);
      case Kind::kAllGather:
        return CANN_CALL(driver, HcclAllGather, from, to, count, type, comm, stream);
      case Kind::kAllToAll:
        return CANN_CALL(driver, HcclAlltoAll, from, count, type, to, count, type, comm, stream);
      default:
        return CANN_CALL(driver, HcclBroadcast, to, count, type, 0, comm, stream);
    }
  });
}

}  // namespace npu

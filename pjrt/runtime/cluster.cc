#include "pjrt/runtime/cluster.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace npu {
namespace {

// A process waits for another's message as long as HCCL waits for its connection.
std::string Hear(const KeyValueStore& store, const std::string& key, const std::string& what) {
  const char* setting = std::getenv("HCCL_CONNECT_TIMEOUT");
  const int seconds = setting && std::atoi(setting) > 0 ? std::atoi(setting) : 120;
  try {
    return store.Get(key, std::chrono::seconds(seconds));
  } catch (const Error& error) {
    throw Error(Code::kAborted, what + " did not come within HCCL_CONNECT_TIMEOUT (" +
                                    std::to_string(seconds) + " s): " + error.what());
  }
}

}  // namespace

Clique::Clique(const cann::Driver& driver, const std::vector<Device*>& cards,
               const KeyValueStore* store, std::string key)
    : spans_processes(store != nullptr),
      driver_(driver),
      store_(store),
      key_(std::move(key)),
      ranks_(cards.size()) {
  for (size_t rank = 0; rank < cards.size(); ++rank) ranks_[rank].card = cards[rank];
  if (cards.front() == nullptr) return;
  const cann::ContextKeeper keeper(driver);
  cards.front()->Bind();
  cann::HcclRootInfo info;
  CANN_CALL(driver, HcclGetRootInfo, &info);
  root_info_.assign(info.internal, sizeof info.internal);
  if (store) store->Put(key_, root_info_);
}

void Clique::Join(size_t rank) {
  const std::string bytes =
      root_info_.empty() ? Hear(*store_, key_, "the root info of another process") : root_info_;
  cann::HcclRootInfo info{};
  bytes.copy(info.internal, sizeof info.internal);
  Rank& own = ranks_[rank];
  std::lock_guard lock(own.mutex);
  own.card->Bind();
  CANN_CALL(driver_, HcclCommInitRootInfo, ranks_.size(), &info, rank, &own.communicator);
  own.joined = true;
}

bool Clique::TryDestroy() {
  bool all = true;
  for (Rank& rank : ranks_) {
    std::unique_lock lock(rank.mutex, std::try_to_lock);
    if (lock && rank.communicator != nullptr) {
      cann::HcclResult result = cann::HCCL_SUCCESS;
      Attempt([&] {  // Whatever else goes wrong, there is an error to report already.
        const cann::ContextKeeper keeper(driver_);
        rank.card->Bind();
        result = driver_.HcclCommDestroy(rank.communicator);
      });
      if (result != cann::HCCL_E_AGAIN) rank.communicator = nullptr;
    }
    all &= lock && rank.communicator == nullptr;
  }
  return all;
}

Cluster::Cluster(const std::vector<Device*>& cards, int process, int processes,
                 std::unique_ptr<const KeyValueStore> store)
    : process(process), driver_(cards.front()->driver), store_(std::move(store)) {
  static std::atomic<int> clients = 0;  // A key is set once, and JAX may make its client anew.
  if (processes > 1) {
    prefix_ = "npu/" + std::to_string(clients++) + "/";
    store_->Put(prefix_ + "cards/" + std::to_string(process), std::to_string(cards.size()));
  }
  for (int each = 0; each < processes; ++each) {
    if (each == process) {
      for (Device* card : cards) members.push_back({each, card});
      continue;
    }
    const std::string name = std::to_string(each);
    const std::string count =
        Hear(*store_, prefix_ + "cards/" + name, "the list of the NPUs of process " + name);
    members.insert(members.end(), std::stoul(count), {each, nullptr});
  }
}

CliquePtr Cluster::CliqueOf(const std::vector<int>& ids) {
  std::lock_guard lock(mutex_);
  CliquePtr& clique = cliques_[ids];
  if (clique && !clique->given_up) return clique;
  if (clique && clique->spans_processes) {
    // Nothing says how far the others got, so a new clique could pair up two different programs.
    throw Error(Code::kFailedPrecondition,
                "a program that these NPUs ran with other processes has failed; restart the job");
  }
  std::vector<Device*> cards;
  std::string key = prefix_ + "root";
  for (int id : ids) {
    cards.push_back(members[id].card);
    key += "-" + std::to_string(id);
  }
  const bool local = std::ranges::count(cards, nullptr) == 0;
  return clique = std::make_shared<Clique>(driver_, cards, local ? nullptr : store_.get(), key);
}

}  // namespace npu

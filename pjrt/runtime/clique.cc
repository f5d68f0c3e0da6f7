#include "pjrt/runtime/clique.h"

#include <algorithm>
#include <cstdlib>

namespace npu {
namespace {

// A call that has lasted this long is inside HCCL, and not just about to use its communicator.
constexpr auto kStuck = std::chrono::milliseconds(500);

Error GivenUp() { return {Code::kAborted, "a collective was abandoned, since an NPU failed"}; }

}  // namespace

std::string KeyValueStore::Hear(const std::string& key, const std::string& what) const {
  const char* setting = std::getenv("HCCL_CONNECT_TIMEOUT");
  const int seconds = setting && std::atoi(setting) > 0 ? std::atoi(setting) : 120;
  try {
    return Get(key, std::chrono::seconds(seconds));
  } catch (const Error& error) {
    throw Error(Code::kAborted, what + " did not come within HCCL_CONNECT_TIMEOUT (" +
                                    std::to_string(seconds) + " s): " + error.what());
  }
}

Clique::Clique(const std::vector<ContextPtr>& contexts, const KeyValueStore* store, std::string key)
    : spans_processes(store != nullptr),
      store_(store),
      key_(std::move(key)),
      ranks_(contexts.size()) {
  for (size_t rank = 0; rank < contexts.size(); ++rank) ranks_[rank].context = contexts[rank];
}

// A root listens on a port until its ranks have joined, so it is opened only as its card joins.
std::string Clique::RootInfo(size_t rank) {
  if (!ranks_.front().context) return store_->Hear(key_, "the root info of another process");
  if (rank == 0) {
    cann::HcclRootInfo info;
    CANN_CALL(ranks_.front().context->driver, HcclGetRootInfo, &info);
    if (store_) store_->Put(key_, {info.internal, sizeof info.internal});
    std::lock_guard lock(mutex_);
    changed_.notify_all();
    return root_info_.assign(info.internal, sizeof info.internal);
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return given_up_ || !root_info_.empty(); });
  if (root_info_.empty()) throw GivenUp();
  return root_info_;
}

void Clique::Join(size_t rank) {
  Rank& own = ranks_[rank];
  own.context->Bind();
  if (own.context->driver.deterministic) {
    CANN_CALL(own.context->driver, HcclSetConfig, cann::HCCL_DETERMINISTIC, {1});
  }
  cann::HcclRootInfo info{};
  RootInfo(rank).copy(info.internal, sizeof info.internal);
  cann::HcclComm communicator;
  CANN_CALL(own.context->driver, HcclCommInitRootInfo, ranks_.size(), &info, rank, &communicator);
  own.context->AddCommunicator([weak = weak_from_this(), rank] {
    if (const CliquePtr self = weak.lock()) {
      std::lock_guard lock(self->mutex_);
      self->given_up_ = true;
      Destroy(self->ranks_[rank]);
    }
  });
  std::lock_guard lock(mutex_);
  own.communicator = communicator;
  own.joined = true;
}

cann::HcclComm Clique::Enter(size_t rank) {
  std::lock_guard lock(mutex_);
  Rank& own = ranks_[rank];
  if (given_up_ || own.context->failed()) throw GivenUp();
  own.in_call_since = Clock::now();
  return own.communicator;
}

void Clique::Exit(size_t rank) {
  std::lock_guard lock(mutex_);
  ranks_[rank].in_call_since.reset();
}

void Clique::GiveUp() {
  std::lock_guard lock(mutex_);
  given_up_ = true;
  changed_.notify_all();
}

bool Clique::usable() const {
  const auto failed = [](const Rank& rank) { return rank.context && rank.context->failed(); };
  return !given_up_ && std::ranges::none_of(ranks_, failed);
}

// A first collective blocks its thread until the peers make theirs. HcclCommDestroy ends that
// wait, and answers any other use with HCCL_E_AGAIN.
bool Clique::InterruptCalls() {
  std::lock_guard lock(mutex_);
  bool any = false;
  for (Rank& rank : ranks_) {
    if (!rank.in_call_since) continue;
    any = true;
    if (Clock::now() - *rank.in_call_since > kStuck) Destroy(rank);
  }
  return any;
}

void Clique::Destroy() {
  std::lock_guard lock(mutex_);
  for (Rank& rank : ranks_) Destroy(rank);
}

void Clique::Destroy(Rank& rank) {
  if (rank.communicator == nullptr) return;
  cann::HcclResult result = cann::HCCL_SUCCESS;
  Attempt([&] {  // Whatever else goes wrong, there is an error to report already.
    rank.context->Bind();
    result = rank.context->driver.HcclCommDestroy(rank.communicator);
  });
  if (result != cann::HCCL_E_AGAIN) rank.communicator = nullptr;
}

}  // namespace npu

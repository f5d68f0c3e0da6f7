#include "simulator/abi/card.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "simulator/abi/config.h"
#include "simulator/abi/stream.h"

namespace sim {
namespace {

// A card has direct links to the others on its board alone.
constexpr int kCardsOnABoard = 8;
constexpr int kQueuesOnACard = 1984;

std::vector<Card*>& cards = *new std::vector<Card*>;
bool initialised = false;
std::atomic<bool> finalised = false;
std::atomic<bool> process_is_deterministic = false;
auto& finalisers = *new std::vector<std::pair<aclFinalizeCallbackFunc, void*>>;

std::mutex context_mutex;
auto& contexts = *new std::vector<Context*>;
thread_local Context* current = nullptr;

// The list ends at its first entry that is no card's number. One out of order hides every card.
int CountVisible(int installed) {
  const char* setting = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (setting == nullptr) return installed;
  std::istringstream list(setting);
  int count = 0, previous = -1;
  for (std::string entry; count < installed && std::getline(list, entry, ','); ++count) {
    int id = -1;
    const char* end = entry.data() + entry.size();
    if (std::from_chars(entry.data(), end, id).ptr != end || id < 0 || id >= installed) break;
    if (id <= previous) return 0;
    previous = id;
  }
  return count;
}

Card& CardAt(int32_t ordinal) {
  Require(initialised, "aclInit has not been called", ACL_ERROR_UNINITIALIZE);
  Require(static_cast<size_t>(ordinal) < cards.size(), "there is no such device",
          ACL_ERROR_RT_INVALID_DEVICEID);
  return *cards[ordinal];
}

bool SharesABoard(int a, int b) { return a / kCardsOnABoard == b / kCardsOnABoard; }

unsigned BitOf(int ordinal) { return 1u << ordinal % kCardsOnABoard; }

void RequirePair(int32_t ordinal, int32_t peer) {
  Require(static_cast<uint32_t>(ordinal) < cards.size() &&
              static_cast<uint32_t>(peer) < cards.size() && ordinal != peer,
          "peers must be two different devices", ACL_ERROR_RT_INVALID_DEVICEID);
}

bool IsDeterminismOn(aclSysParamOpt option, int64_t value) {
  Require(option == ACL_OPT_DETERMINISTIC && (value == 0 || value == 1),
          "only determinism is modelled, which is 0 or 1", ACL_ERROR_RT_PARAM_INVALID);
  return value;
}

}  // namespace

bool IsFinalised() { return finalised; }

Card& Card::Current() { return Context::Current().card; }

void Card::TakeQueues(int count) {
  if ((queues_taken += count) <= kQueuesOnACard) return;
  queues_taken -= count;
  throw Failure(ACL_ERROR_RT_NO_STREAM_RESOURCE, "the card has too many streams and graphs");
}

bool Card::ReachesOnPeer(const void* address, size_t bytes) const {
  return std::ranges::any_of(cards, [&](const Card* peer) {
    return SharesABoard(ordinal, peer->ordinal) && (peers & BitOf(peer->ordinal)) &&
           (peer->peers & BitOf(ordinal)) && peer->memory.Holds(address, bytes);
  });
}

Context& Context::Current() {
  Require(current != nullptr && !current->destroyed, "this thread has no context",
          ACL_ERROR_RT_CONTEXT_NULL);
  return *current;
}

bool Context::IsDeterministic() const { return deterministic && process_is_deterministic; }

std::vector<Context*> Context::All() {
  std::lock_guard lock(context_mutex);
  return contexts;
}

void Context::Stop(std::exception_ptr fault) {
  std::lock_guard lock(mutex_);
  if (stopped_) return;
  fault_ = fault;
  stopped_ = true;
}

void Context::Add(Stream& stream) {
  std::lock_guard lock(mutex_);
  streams_.push_back(&stream);
}

std::vector<Stream*> Context::streams() const {
  std::lock_guard lock(mutex_);
  return streams_;
}

aclError aclInit(const char*) {
  return Guard(__func__, [] {
    Require(!initialised, "aclInit has been called before", ACL_ERROR_REPEAT_INITIALIZE);
    initialised = true;
    const int visible = CountVisible(config().devices);
    for (int i = 0; i < visible; ++i) cards.push_back(new Card{i, Heap(config().memory)});
  });
}

aclError aclFinalizeCallbackRegister(aclRegisterCallbackType, aclFinalizeCallbackFunc function,
                                     void* argument) {
  return Guard(__func__, [&] { finalisers.emplace_back(function, argument); });
}

// It ends CANN for every library in the process, and waits for no stream.
aclError aclFinalize() {
  return Guard(__func__, [] {
    Require(!finalised, "aclFinalize has been called before", ACL_ERROR_REPEAT_FINALIZE);
    for (const auto& [function, argument] : finalisers) function(argument);
    finalised = true;
    for (const Card* card : cards) {
      if (card->communicators == 0) continue;
      // torch_npu destroys them first, since HCCL's threads use CANN. Nobody reads this status.
      std::fputs("simulated CANN: a communicator is alive at aclFinalize\n", stderr);
    }
    for (Context* context : Context::All()) {
      for (Stream* stream : context->streams()) {
        Require(stream->Finished(stream->submitted()), "a stream is still at work",
                ACL_ERROR_INTERNAL_ERROR);
      }
    }
  });
}

const char* aclrtGetSocName() { return config().chip.c_str(); }

aclError aclrtGetDeviceCount(uint32_t* count) {
  return Guard(__func__, [&] {
    *count = initialised ? cards.size() : CountVisible(config().devices);
    Require(*count > 0,
            "ASCEND_RT_VISIBLE_DEVICES must list devices that exist, in ascending order",
            ACL_ERROR_RT_NO_DEVICE);
  });
}

aclError aclrtSetDevice(int32_t ordinal) {
  return Guard(__func__, [&] {
    Card& card = CardAt(ordinal);
    std::lock_guard lock(context_mutex);
    if (card.users++ == 0) card.default_context = contexts.emplace_back(new Context(card));
    current = card.default_context;
  });
}

aclError aclrtResetDevice(int32_t ordinal) {
  return Guard(__func__, [&] {
    Card& card = CardAt(ordinal);
    std::lock_guard lock(context_mutex);
    Require(card.users > 0, "the device has not been set", ACL_ERROR_RT_CONTEXT_NULL);
    if (--card.users == 0) card.default_context->destroyed = true;
  });
}

aclError aclrtGetDevice(int32_t* ordinal) {
  return Guard(__func__, [&] { *ordinal = Card::Current().ordinal; });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t ordinal) {
  return Guard(__func__, [&] {
    Card& card = CardAt(ordinal);
    std::lock_guard lock(context_mutex);
    *context = current = contexts.emplace_back(new Context(card));
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return Guard(__func__, [&] { *context = &Context::Current(); });
}

aclError aclrtSetCurrentContext(aclrtContext handle) {
  return Guard(__func__, [&] {
    auto* context = static_cast<Context*>(handle);
    std::lock_guard lock(context_mutex);
    Require(std::ranges::find(contexts, context) != contexts.end() && !context->destroyed,
            "there is no such context", ACL_ERROR_RT_CONTEXT_NULL);
    current = context;
  });
}

aclError aclrtSetSysParamOpt(aclSysParamOpt option, int64_t value) {
  return Guard(__func__, [&] { process_is_deterministic = IsDeterminismOn(option, value); });
}

aclError aclrtCtxSetSysParamOpt(aclSysParamOpt option, int64_t value) {
  return Guard(__func__,
               [&] { Context::Current().deterministic = IsDeterminismOn(option, value); });
}

aclError aclrtDeviceCanAccessPeer(int32_t* can, int32_t ordinal, int32_t peer) {
  return Guard(__func__, [&] {
    RequirePair(ordinal, peer);
    *can = SharesABoard(ordinal, peer);
  });
}

aclError aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t flags) {
  return Guard(__func__, [&] {
    Card& card = Card::Current();
    RequirePair(card.ordinal, peer);
    Require(flags == 0 && SharesABoard(card.ordinal, peer),
            "the flags must be zero, and the peer on this board", ACL_ERROR_RT_PARAM_INVALID);
    Require(std::popcount(card.peers | BitOf(peer)) <= config().most_peers,
            "the card can have no more peers", ACL_ERROR_INTERNAL_ERROR);
    card.peers |= BitOf(peer);
  });
}

size_t npusimBytesFrom(const void* address) {
  size_t bytes = 0;
  for (const Card* card : cards) bytes += card->memory.BytesFrom(address);
  return bytes;
}

aclError aclrtGetHardwareSyncAddr(void** address) {
  return Guard(__func__, [&] {
    Require(address, "there is nowhere to put the address", ACL_ERROR_RT_PARAM_INVALID);
    *address = &Card::Current().sync_registers;
  });
}

aclError aclrtGetDeviceSatMode(aclrtFloatOverflowMode* mode) {
  return Guard(__func__, [&] { *mode = Card::Current().overflow_mode; });
}

aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode) {
  return Guard(__func__, [&] {
    Require(mode == ACL_RT_OVERFLOW_MODE_SATURATION || mode == ACL_RT_OVERFLOW_MODE_INFNAN,
            "there is no such mode", ACL_ERROR_RT_PARAM_INVALID);
    Card::Current().overflow_mode = mode;
  });
}

}  // namespace sim

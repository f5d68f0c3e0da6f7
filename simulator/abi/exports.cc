#include "simulator/abi/exports.h"

#include <array>
#include <cstdio>
#include <mutex>
#include <utility>

#include "simulator/abi/card.h"
#include "simulator/abi/config.h"
#include "simulator/inner/tally.h"

namespace sim {
namespace {

// No string, since an exit handler may call CANN after this thread's objects have been destroyed.
using Message = std::array<char, 1024>;
thread_local Message recent_message;
std::mutex fail_call_mutex;  // A test may change the name while streams are at work.

void Remember(const char* text) {
  std::snprintf(recent_message.data(), recent_message.size(), "%s", text);
}

}  // namespace

Config& config() {
  static Config& instance = *new Config;
  return instance;
}

void Admit(const char* call) {
  TallyCall(call);
  if (IsFinalised() && call != std::string_view("aclFinalize")) {
    // A destructor would ignore the status, and on a card the call may crash.
    std::fprintf(stderr, "simulated CANN: %s was called after aclFinalize\n", call);
    throw Failure(ACL_ERROR_UNINITIALIZE, "aclFinalize has been called");
  }
  InjectFailure(call);
}

void InjectFailure(const char* call) {
  Config& c = config();
  if (c.fail_in <= 0) return;
  const std::lock_guard lock(fail_call_mutex);
  if (!c.fail_call.empty() && c.fail_call != call) return;
  if (--c.fail_in == 0) throw Failure(ACL_ERROR_INTERNAL_ERROR, "injected failure");
}

int ReportFailure() {
  try {
    throw;
  } catch (const Failure& failure) {
    Remember(failure.what());
    return failure.status;
  } catch (const std::bad_alloc&) {
    Remember("the simulator's host is out of memory");
    return ACL_ERROR_RT_MEMORY_ALLOCATION;
  } catch (const std::exception& error) {
    Remember(error.what());
    return ACL_ERROR_INTERNAL_ERROR;
  }
}

const char* aclGetRecentErrMsg() {
  thread_local Message handed_out;
  TallyCall(__func__);
  handed_out = std::exchange(recent_message, {});
  return handed_out[0] ? handed_out.data() : nullptr;
}

aclError npusimConfigure(const char* name, const char* value) try {
  const std::string_view field = name;
  Config& c = config();
  if (field == "chip") {
    c.chip = value;
  } else if (field == "devices") {
    c.devices = std::stoi(value);
  } else if (field == "holds_data") {
    c.holds_data = std::stoi(value);
  } else if (field == "memory") {
    c.memory = std::stoull(value);
  } else if (field == "openblas") {
    c.openblas = value;
  } else if (field == "release") {
    c.release = std::stoi(value);
  } else if (field == "most_peers") {
    c.most_peers = std::stoi(value);
  } else if (field == "delay_us") {
    c.delay_us = std::stoll(value);
  } else if (field == "tiling_us") {
    c.tiling_us = std::stoll(value);
  } else if (field == "fail_in") {
    c.fail_in = std::stoll(value);
  } else if (field == "fail_call") {
    const std::lock_guard lock(fail_call_mutex);
    c.fail_call = value;
  } else if (field == "hccl_second_ms") {
    c.hccl_second_ms = std::stoll(value);
  } else if (field == "interpreter") {
    c.interpreter = std::stoull(value);
  } else if (field == "tally") {
    c.tally = std::stoi(value);
  } else if (field == "tally_calls") {
    c.tally_calls = std::stoi(value);
  } else {
    throw Failure(ACL_ERROR_INVALID_PARAM, "the simulator has no such setting");
  }
  return ACL_SUCCESS;
} catch (const std::exception&) {
  return ReportFailure();
}

}  // namespace sim

#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace sim {

// Set through npusimConfigure. The first five are read when CANN is initialised.
struct Config {
  std::string chip = "Ascend910B1";  // Only a name: every card behaves as a 910B.
  int devices = 1;
  size_t memory = 60.6 * (1 << 30);  // What a process gets of a card with 64 GiB.
  // For a dry run. Memory is then only addresses, which no copy touches and no host limits.
  bool holds_data = true;
  std::string openblas = "libscipy_openblas.so";

  // Of CANN, as 100 * major + minor, for the few operators whose results depend on it.
  std::atomic<int> release = 901;
  // The peers that a card can enable. In a virtual machine it has none.
  std::atomic<int> most_peers = 8;
  // Each task waits this long on its stream's thread, which exposes a missing synchronisation.
  // A context's later streams wait longer than its first, so that they fall behind it.
  std::atomic<int64_t> delay_us = 0;
  // An operator's tiling takes this long, which exposes two threads that tile at once.
  std::atomic<int64_t> tiling_us = 0;
  // The call that brings this to zero fails. Only calls named `fail_call` count, if that is set.
  std::atomic<int64_t> fail_in = 0;
  std::string fail_call;
  // The length of one second of HCCL's time-outs, the shortest of which is two minutes.
  std::atomic<int64_t> hccl_second_ms = 1000;
  // While this is set, launches are counted for npusimTakeTally.
  std::atomic<bool> tally = false;
  // The same for calls to CANN, from any thread.
  std::atomic<bool> tally_calls = false;
  // The address of a test's function that runs a card's kernels. See loader/interpreter.h.
  std::atomic<uint64_t> interpreter = 0;
};

Config& config();

}  // namespace sim

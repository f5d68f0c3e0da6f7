#include "simulator/relocation.h"

#include <elf.h>

#include <cstring>

namespace sim {

const uint16_t kHostMachine = EM_X86_64;

void WriteJump(char* place, const void* target) {
  const unsigned char jump_through_next_word[] = {0xFF, 0x25, 0, 0, 0, 0};
  std::memcpy(place, jump_through_next_word, sizeof jump_through_next_word);
  std::memcpy(place + sizeof jump_through_next_word, &target, sizeof target);
}

bool Relocate(uint32_t type, char* place, uintptr_t target) {
  const int64_t distance = target - reinterpret_cast<uintptr_t>(place);
  const int32_t word = distance;
  std::memcpy(place, &word, sizeof word);
  return (type == R_X86_64_PC32 || type == R_X86_64_PLT32) && word == distance;
}

}  // namespace sim

// CANN's calls that load and launch fused kernels. Here a kernel is code for the host.
//
// Beside a kernel NAME, a binary may export two functions. NAME_parts() says into how many parts
// the host's threads should divide a launch; without it, a part is a block. NAME_uses_cube is never
// called, and marks a kernel that must be loaded for the cube's cores.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "simulator/abi/stream.h"
#include "simulator/loader/interpreter.h"
#include "simulator/loader/object_file.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

using KernelCode = void (*)(const void* packed_arguments, int64_t part, int64_t parts);
using PartCount = int64_t (*)();

// The packed arguments are words: these, one for each array, and two for the grid's three int32.
enum Word { kSyncAddress, kLock, kWorkspace, kFirstArray };
constexpr size_t kGridWords = 2;

struct Function {
  KernelCode code;
  PartCount parts;  // May be null.
  bool has_its_cores;
  const Card* card;  // A kernel runs only on the card that loaded it.
  std::shared_ptr<const void> lifetime = std::make_shared<char>();
};

struct Binary {
  Binary(std::string_view image, bool has_cube, const Card& card) : file(image) {
    for (const auto& [name, code] : file.functions) {
      const bool has_its_cores = has_cube || !Find(name + "_uses_cube");
      functions[name] = {reinterpret_cast<KernelCode>(code),
                         reinterpret_cast<PartCount>(Find(name + "_parts")), has_its_cores, &card};
    }
  }

  void* Find(const std::string& name) const {
    const auto found = file.functions.find(name);
    return found == file.functions.end() ? nullptr : found->second;
  }

  ObjectFile file;
  std::map<std::string, Function> functions;
};

bool AsksForTheCube(const aclrtBinaryLoadOptions* options) {
  const auto asks = [](const aclrtBinaryLoadOption& option) {
    return option.type == ACL_RT_BINARY_LOAD_OPT_MAGIC &&
           option.value.magic == ACL_RT_BINARY_MAGIC_ELF_AICORE;
  };
  return options && std::ranges::any_of(std::span(options->options, options->numOpt), asks);
}

// Returns what is wrong with the packed arguments, or null. CANN does not look inside them, so a
// mistake shows only when the kernel runs.
const char* MistakeIn(std::span<void* const> words, uint32_t blocks, Stream& stream) {
  if (words.size() < kFirstArray + kGridWords) return "a kernel was given too few arguments";
  if (words[kSyncAddress] != &stream.card.sync_registers) {
    return "a kernel was not given its card's ffts address";
  }
  std::array<uint32_t, 3> grid;
  std::memcpy(grid.data(), words.last(kGridWords).data(), sizeof grid);
  if (grid != std::array{blocks, 1u, 1u}) return "a kernel's grid is not its count of blocks";
  for (size_t i = kLock; i < words.size() - kGridWords; ++i) {
    const bool is_omitted = i < kFirstArray && !words[i];
    if (!is_omitted && !stream.Uses(stream.card.memory, words[i], 1)) {
      return "a kernel was given an address that is not on its card";
    }
  }
  return nullptr;
}

}  // namespace

aclError aclrtBinaryLoadFromData(const void* data, size_t bytes,
                                 const aclrtBinaryLoadOptions* options, aclrtBinHandle* binary) {
  return Guard(__func__, [&] {
    const std::string_view image(static_cast<const char*>(data), bytes);
    *binary = new Binary(image, AsksForTheCube(options), Card::Current());
  });
}

aclError aclrtBinaryUnLoad(aclrtBinHandle binary) {
  return Guard(__func__, [&] { delete static_cast<Binary*>(binary); });
}

aclError aclrtBinaryGetFunction(aclrtBinHandle binary, const char* name, aclrtFuncHandle* kernel) {
  return Guard(__func__, [&] {
    auto& functions = static_cast<Binary*>(binary)->functions;
    Require(functions.contains(name), "the binary has no such kernel", ACL_ERROR_RT_PARAM_INVALID);
    *kernel = &functions.at(name);
  });
}

aclError aclrtLaunchKernelWithHostArgs(aclrtFuncHandle function, uint32_t blocks,
                                       aclrtStream handle, aclrtLaunchKernelCfg*, void* arguments,
                                       size_t bytes, aclrtPlaceHolderInfo*, size_t placeholders) {
  return Guard(__func__, [&] {
    Stream& stream = Stream::From(handle);
    Require(function && arguments && bytes > 0 && bytes % sizeof(void*) == 0 && blocks > 0 &&
                blocks <= UINT16_MAX && placeholders == 0,
            "bad launch parameters", ACL_ERROR_RT_PARAM_INVALID);
    const Function& kernel = *static_cast<Function*>(function);
    Require(kernel.card == &stream.card, "the kernel was loaded on another card",
            ACL_ERROR_RT_PARAM_INVALID);
    std::vector<void*> words(bytes / sizeof(void*));
    std::memcpy(words.data(), arguments, bytes);
    const int64_t parts = kernel.parts ? kernel.parts() : blocks;
    const char* mistake = MistakeIn(words, blocks, stream);
    if (!kernel.has_its_cores) mistake = "a kernel was loaded for the wrong kind of core";
    if (parts < 1) mistake = "a kernel has no parts";
    if (stream.capture) stream.capture->resources.insert(kernel.lifetime);
    stream.Launches(std::array<std::string_view, 1>{"Fused"});
    stream.Submit(parts == 1, [mistake, parts, code = kernel.code, words = std::move(words)] {
      InjectFailure("a running kernel");
      if (mistake) Fault(mistake);
      ParallelEach(parts, [&](int64_t part) {
        code(words.data(), part, parts);
        CheckInterpreter();
      });
    });
  });
}

}  // namespace sim

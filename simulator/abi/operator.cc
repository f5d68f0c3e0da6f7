#include "simulator/abi/operator.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "simulator/abi/config.h"
#include "simulator/abi/stream.h"
#include "simulator/arrays/map.h"
#include "simulator/inner/tally.h"

struct cann::aclOpExecutor {
  std::string_view name;
  std::vector<sim::Operand> operands;
  std::shared_ptr<const sim::Kernel> kernel;
  std::vector<std::string_view> inner_kernels;
  bool in_place, repeatable;
  uint64_t workspace_bytes;
  bool kept = false, declined = false, launched = false;
};

namespace sim {
namespace {

// A card gathers strided tensors in the workspace. The simulator needs none, but asks for some so
// that a caller who mishandles it is caught.
constexpr uint64_t kTokenWorkspace = 1024;

// Some operators tile in global variables, and CANN takes no lock, so two threads would mix their
// shapes in silence. The simulator refuses that of any two operators, on any cards.
std::unique_lock<std::mutex> BeginTiling() {
  static std::mutex mutex;
  std::unique_lock lock(mutex, std::try_to_lock);
  Require(lock.owns_lock(), "another thread is tiling", ACLNN_ERR_INNER);
  std::this_thread::sleep_for(std::chrono::microseconds(config().tiling_us));
  return lock;
}

bool SameView(const View& a, const View& b) {
  return a.data == b.data && SizeOf(a.type) == SizeOf(b.type) && a.size() == b.size() &&
         a.contiguous() && b.contiguous();
}

// What would go wrong on a card, which finds out only when the kernel runs. Null if nothing.
const char* FindFault(const aclOpExecutor& executor, Views views, Stream& stream) {
  for (size_t i = 0; i < views.size(); ++i) {
    const View& view = views[i];
    if (executor.operands[i].tensor == nullptr || view.size() == 0) continue;
    const size_t extent = view.extent();
    if (!stream.Uses(stream.card.memory, view.data, extent)) {
      return "a tensor is not in this card's memory";
    }
    const char* storage = view.data - executor.operands[i].tensor->offset * SizeOf(view.type);
    if (reinterpret_cast<uintptr_t>(storage) % 32) return "a storage is not 32-byte aligned";
    if (!executor.operands[i].written) continue;
    for (const View& other : views) {
      if (&other == &view || other.data == nullptr) continue;
      const bool apart =
          other.data >= view.data + extent || view.data >= other.data + other.extent();
      if (!apart && !(executor.in_place && SameView(view, other))) {
        return "an output overlaps another tensor";
      }
    }
  }
  return nullptr;
}

void Saturate(const View& view) {
  const float most = view.type == ACL_FLOAT16 ? 0x1.FFCp15f
                     : view.type == ACL_BF16  ? 0x1.FEp127f
                                              : 0x1.FFFFFEp127f;
  const auto saturate = [=](float x) { return x != x ? 0 : std::clamp(x, -most, most); };
  Map<float, float>(saturate, view, {&view, 1});
}

aclnnStatus Launch(const char* call, void* workspace, uint64_t workspace_bytes,
                   aclOpExecutor* executor, aclrtStream handle) {
  const std::unique_ptr<aclOpExecutor> spent(executor && !executor->kept ? executor : nullptr);
  return Guard(call, [&] {
    Require(executor != nullptr, "the executor is null", ACLNN_ERR_PARAM_NULLPTR);
    Require(executor->name == call, "the executor belongs to another operator");
    // A generated operator marks it as kept before it declines, and a launch then leaks it.
    Require(!executor->declined, "an executor that could not be kept must be destroyed");
    Stream& stream = Stream::From(handle);
    if (!std::exchange(executor->launched, true)) {
      BeginTiling();  // A kernel without a workspace tiles only now.
      if (!stream.context.IsDeterministic()) TallyCall("unordered_operator");
    }
    const Heap& memory = stream.card.memory;
    Require(workspace_bytes >= executor->workspace_bytes &&
                (workspace_bytes == 0 || stream.Uses(memory, workspace, workspace_bytes)),
            "the workspace is too small, or not on this card");

    std::vector<View> views;
    views.reserve(executor->operands.size());
    size_t bytes = 0;
    bool has_output = false;
    for (const Operand& operand : executor->operands) {
      const View& view = views.emplace_back(operand.tensor ? View(*operand.tensor) : View{});
      bytes += view.size() * SizeOf(view.type);
      has_output |= operand.written && view.size() > 0;
    }
    if (!has_output) return;
    stream.Launches(executor->inner_kernels);
    const char* fault = FindFault(*executor, views, stream);
    std::vector<View> saturated;
    for (size_t i = 0; stream.saturates() && i < views.size(); ++i) {
      const bool filled = executor->operands[i].written && views[i].data && views[i].size() > 0;
      if (filled && kFloats.Has(views[i].type)) saturated.push_back(views[i]);
    }
    stream.Submit(bytes <= kShortTaskBytes,
                  [call, fault, saturated, kernel = executor->kernel, views = std::move(views)] {
                    try {
                      InjectFailure("a running kernel");
                      if (fault) Fault(fault);
                      (*kernel)(views);
                      std::ranges::for_each(saturated, Saturate);
                    } catch (const Failure& failure) {
                      Fault(std::string(call) + ": " + failure.what());
                    }
                  });
  });
}

}  // namespace

#define CANN_OPERATOR(name, ...)                                                      \
  extern "C" [[gnu::visibility("default")]] aclnnStatus name(                         \
      void* workspace, uint64_t bytes, aclOpExecutor* executor, aclrtStream stream) { \
    return Launch(#name, workspace, bytes, executor, stream);                         \
  }
#include "pjrt/cann/operators.inc"
#undef CANN_OPERATOR

aclnnStatus Prepare(const char* call, std::vector<Operand> operands, uint64_t* workspace_bytes,
                    aclOpExecutor** executor, const std::function<Kernel()>& check,
                    const Traits& traits) {
  return Guard(call, [&] {
    const std::unique_lock tiling = BeginTiling();
    Require(workspace_bytes && executor, "a result pointer is null", ACLNN_ERR_PARAM_NULLPTR);
    *workspace_bytes = 0;
    bool has_output = false;
    for (const auto& [tensor, written, optional] : operands) {
      Require(tensor || optional, "a tensor is null", ACLNN_ERR_PARAM_NULLPTR);
      if (tensor == nullptr) continue;
      Require(tensor->rank <= kMaxRank, "a tensor's rank is above 8");
      if (!tensor->contiguous()) *workspace_bytes = kTokenWorkspace;
      has_output |= written && tensor->size() > 0;
    }
    std::string_view name = call;
    name.remove_suffix(std::string_view("GetWorkspaceSize").size());
    auto kernel = std::make_shared<const Kernel>(check());
    InnerKernels inner(operands);
    if (has_output && traits.inner) {
      traits.inner(inner);
    } else if (has_output) {
      inner.Usual(traits.kernel ? traits.kernel : name.substr(std::string_view("aclnn").size()));
    }
    *executor = new aclOpExecutor{name,
                                  std::move(operands),
                                  kernel,
                                  std::move(inner.names),
                                  traits.in_place,
                                  inner.repeatable,
                                  *workspace_bytes};
  });
}

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  return Guard(__func__, [&] {
    Require(executor != nullptr, "the executor is null", ACLNN_ERR_PARAM_NULLPTR);
    executor->declined = !executor->repeatable;
    Require(executor->repeatable, "the executor cannot be repeated", ACLNN_ERR_INNER);
    executor->kept = true;
  });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return Guard(__func__, [&] { delete executor; });
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor,
                             void* address) {
  return Guard(__func__, [&] {
    Require(executor && executor->kept, "the executor is not repeatable");
    Require(
        tensor && index < executor->operands.size() && executor->operands[index].tensor == tensor,
        "that is not the executor's tensor of that index");
    Require(reinterpret_cast<uintptr_t>(address) % 32 == 0, "the address is not 32-byte aligned");
    tensor->data = static_cast<char*>(address) + tensor->offset * SizeOf(tensor->type);
  });
}

void RequireType(In tensor, Types types) {
  if (types.Has(tensor->type)) return;
  throw Failure(ACLNN_ERR_PARAM_INVALID,
                "the 910B has no kernel for aclDataType " + std::to_string(tensor->type));
}

void RequireSameType(In a, In b) { Require(a->type == b->type, "the data types differ"); }

void RequireShape(In tensor, const Shape& shape) {
  Require(tensor->shape() == shape, "a tensor has the wrong shape");
}

void RequireAlike(std::initializer_list<In> tensors, Types types) {
  for (In tensor : tensors) {
    RequireType(tensor, types);
    RequireSameType(tensor, *tensors.begin());
    RequireShape(tensor, (*tensors.begin())->shape());
  }
}

void RequireBroadcast(std::initializer_list<In> inputs, In out) {
  Shape shape;
  for (In input : inputs) {
    if (input->rank > std::ssize(shape)) shape.insert(shape.begin(), input->rank - shape.size(), 1);
    for (int axis = 0; axis < input->rank; ++axis) {
      int64_t& dim = shape[shape.size() - input->rank + axis];
      Require(dim == 1 || input->dims[axis] == 1 || dim == input->dims[axis],
              "the shapes do not broadcast");
      if (dim == 1) dim = input->dims[axis];
    }
  }
  RequireShape(out, shape);

  // These types are broadcast by a kernel that takes five axes, once like neighbours are merged.
  constexpr Types kLimited = kComplex | Types{ACL_DOUBLE, ACL_INT16, ACL_UINT16, ACL_UINT64};
  if (!kLimited.Has((*std::rbegin(inputs))->type)) return;
  int axes = 0;
  for (int axis = 0, previous = -1; axis < out->rank; ++axis) {
    if (shape[axis] == 1) continue;
    int stretched = 0;
    for (In input : inputs) {
      const int own = axis - (out->rank - input->rank);
      stretched = stretched * 2 + (own < 0 || input->dims[own] == 1);
    }
    axes += std::exchange(previous, stretched) != stretched;
  }
  Require(axes < 6, "this data type broadcasts along fewer than six axes");
}

void RequireDense(std::initializer_list<In> tensors) {
  for (In tensor : tensors) Require(!tensor || tensor->contiguous(), "a tensor is not contiguous");
}

void RequireAbsent(std::initializer_list<const void*> arguments, const char* what) {
  if (std::ranges::count(arguments, nullptr) == std::ssize(arguments)) return;
  throw Failure(ACLNN_ERR_PARAM_INVALID, std::string(what) + " are not modelled");
}

In SoleMember(Ins list) { return list && list->tensors.size() == 1 ? list->tensors[0] : nullptr; }

int Axis(int64_t dim, int rank) {
  rank = std::max(rank, 1);
  Require(dim >= -rank && dim < rank, "an axis is out of range");
  return dim < 0 ? dim + rank : dim;
}

}  // namespace sim

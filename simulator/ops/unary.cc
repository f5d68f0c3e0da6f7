#include "simulator/abi/operator.h"
#include "simulator/arrays/map.h"
#include "simulator/arrays/vector_math.h"

namespace sim {
namespace {

// Two kernels are documented to time out on many elements with short last axes.
bool TimesOut(std::string_view call, const View& x) {
  return (call == "aclnnLogGetWorkspaceSize" || call == "aclnnTanGetWorkspaceSize") && x.rank > 2 &&
         x.size() > 1'000'000 && x.size(x.rank - 2, x.rank) < 16;
}

// `function` returns its argument's type, or bool. `name` is that of a card's kernel.
template <Types Allowed, class Function>
aclnnStatus Unary(const char* call, const char* name, In self, Out out, uint64_t* size,
                  aclOpExecutor** executor, Function function) {
  const auto check = [&]() -> Kernel {
    RequireType(self, Allowed);
    RequireShape(out, self->shape());
    Kernel kernel;
    WithType<Allowed>(self->type, [&]<class T>(T) {
      constexpr bool kTests = std::is_same_v<decltype(function(T{})), bool>;
      Require(out->type == (kTests ? ACL_BOOL : self->type), "the output has the wrong type");
      kernel = [=](Views t) {
        Map<std::conditional_t<kTests, uint8_t, T>, T>(function, t[1], t.first(1));
      };
    });
    if (TimesOut(call, *self)) return [](Views) { Fault("the kernel timed out"); };
    return kernel;
  };
  const auto inner = [&](InnerKernels& kernels) {
    if (self->type != ACL_UINT8 || name != std::string_view("Abs")) return kernels.Usual(name);
    kernels.Read(self);
    kernels.Move(self, out);
  };
  return Prepare(call, {self, out}, size, executor, check, {.in_place = true, .inner = inner});
}

template <class T>
T Negate(T x) {
  if constexpr (std::is_integral_v<T>) return T(0 - std::make_unsigned_t<T>(x));
  return -x;
}

template <class T>
T Magnitude(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::fabs(x);
  return x > 0 ? x : std::is_signed_v<T> ? Negate(x) : x;
}

// The vendor promises accuracy in float32 only up to `limit`.
template <class T>
T Angle(T x, float limit) {
  return sizeof(T) == 4 && std::fabs(x) > limit ? x * 0 : x;
}

}  // namespace

#define UNARY(name, kernel, types, ...)                                                     \
  aclnnStatus name##GetWorkspaceSize(In self, Out out, uint64_t* size, aclOpExecutor** e) { \
    return Unary<types>(__func__, #kernel, self, out, size, e,                              \
                        []<class T>(T x) { return __VA_ARGS__; });                          \
  }

UNARY(aclnnAbs, Abs, kNumbers, Magnitude(x))
UNARY(aclnnNeg, Neg, kReals | kIndices | Types{ACL_INT8}, Negate(x))
UNARY(aclnnCeil, Ceil, kReals, std::ceil(x))
UNARY(aclnnFloor, Floor, kReals, std::floor(x))
UNARY(aclnnRound, Round, kReals, std::nearbyint(x) + T{0})  // Documented: [-0.5, -0] gives +0.
UNARY(aclnnExp, Exp, kReals, sizeof(T) == 4 ? math::Exp(x) : std::exp(x))
UNARY(aclnnExpm1, Expm1, kFloats, math::Expm1(x))
UNARY(aclnnLog, Log, kReals, sizeof(T) == 4 ? math::Log(x) : std::log(x))
UNARY(aclnnLog1p, Log1p, kReals, sizeof(T) == 4 ? math::Log1p(x) : std::log1p(x))
UNARY(aclnnSqrt, Sqrt, kReals, std::sqrt(x))
UNARY(aclnnRsqrt, Rsqrt, kReals, 1 / std::sqrt(x))
UNARY(aclnnSin, Sin, kReals, sizeof(T) == 4 ? math::Sine(Angle(x, 1e7), 0) : std::sin(x))
UNARY(aclnnCos, Cos, kReals, sizeof(T) == 4 ? math::Sine(Angle(x, 1e7), 1) : std::cos(x))
UNARY(aclnnTan, Tan, kReals, std::tan(Angle(x, 65504)))
UNARY(aclnnTanh, Tanh, kFloats, math::Tanh(x))
UNARY(aclnnErf, Erf, kReals - Types{ACL_BF16}, sizeof(T) == 4 ? math::Erf(x) : std::erf(x))
UNARY(aclnnIsFinite, IsFinite, kReals, std::fabs(x) < T{INFINITY})
UNARY(aclnnBitwiseNot, Invert, kIntegers, T(~x))
UNARY(aclnnLogicalNot, LogicalNot, kBool, x == 0)

aclnnStatus aclnnSigmoidGetWorkspaceSize(In self, Out out, uint64_t* size,
                                         aclOpExecutor** executor) {
  return Unary<kFloats>(__func__, "Sigmoid", self, out, size, executor,
                        Costly{[](float x) { return math::Sigmoid(x); }});
}

aclnnStatus aclnnClampGetWorkspaceSize(In self, Scalar low, Scalar high, Out out, uint64_t* size,
                                       aclOpExecutor** executor) {
  if (!low && !high) {
    return Guard(__func__, [] { Require(false, "both bounds are null", ACLNN_ERR_PARAM_NULLPTR); });
  }
  // A bound that is null is the type's own.
  const int64_t least = low ? low->as<int64_t>() : INT64_MIN;
  const int64_t greatest = high ? high->as<int64_t>() : INT64_MAX;
  return Unary<kIndices>(__func__, "ClipByValueV2", self, out, size, executor, [=]<class T>(T x) {
    return T(std::min(std::max<int64_t>(x, least), greatest));
  });
}

aclnnStatus aclnnNanToNumGetWorkspaceSize(In self, float nan, float posinf, float neginf, Out out,
                                          uint64_t* size, aclOpExecutor** executor) {
  return Unary<kFloats>(__func__, "NanToNum", self, out, size, executor, [=](float x) {
    return x != x ? nan : x == INFINITY ? posinf : x == -INFINITY ? neginf : x;
  });
}

}  // namespace sim

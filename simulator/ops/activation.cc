// The vendor defines these by their formulas alone, so infinities and NaN follow from those.
#include "simulator/abi/operator.h"
#include "simulator/arrays/map.h"
#include "simulator/arrays/vector_math.h"

namespace sim {
namespace {

// Each activation is x times a gate that rises from 0 to 1.
struct Logistic {
  static float Gate(float x) { return math::Sigmoid(x); }
  static float Slope(float, float gate) { return gate * (1 - gate); }
};

struct Normal {
  static float Gate(float x) { return math::Erfc(x * -0.707106781f) / 2; }
  static float Slope(float x, float) { return 0.398942280f * math::Exp(x * x / -2); }
};

// (1 + tanh(u)) / 2 is sigmoid(2u).
struct NearlyNormal {
  static constexpr float kLinear = 1.59576912f, kCubic = kLinear * 0.044715f;
  static float Gate(float x) { return math::Sigmoid(x * (kLinear + kCubic * x * x)); }
  static float Slope(float x, float gate) {
    return gate * (1 - gate) * (kLinear + 3 * kCubic * x * x);
  }
};

template <class Curve>
void Forward(Views t) {
  Map<float, float>(Costly{[](float x) { return x * Curve::Gate(x); }}, t[1], t.first(1));
}

template <class Curve>
void Backward(Views t) {
  const auto pull_back = [](float cotangent, float x) {
    const float gate = Curve::Gate(x);
    return cotangent * (gate + x * Curve::Slope(x, gate));
  };
  Map<float, float, float>(Costly{pull_back}, t[2], t.first(2));
}

// The gate and the value of a gated linear unit.
std::array<View, 2> HalvesOf(const View& x, int axis) {
  const int64_t half = x.dims[axis] / 2;
  return {x.Slice(axis, 0, half), x.Slice(axis, half, half)};
}

int RequireGated(In x, int64_t dim, In y) {
  RequireType(x, kFloats);
  RequireSameType(x, y);
  RequireDense({x, y});  // Only from 9.0 does the gradient copy a strided input.
  const int axis = Axis(dim, x->rank);
  Require(x->rank > 0 && x->dims[axis] % 2 == 0, "the axis does not split in two");
  RequireShape(y, HalvesOf(*x, axis)[0].shape());
  return axis;
}

void Gate(const View& x, int axis, const View& y) {
  Map<float, float, float>([](float a, float b) { return a * Logistic::Gate(a) * b; }, y,
                           HalvesOf(x, axis));
}

void PullBackGate(const View& dy, const View& x, int axis, const View& dx) {
  const auto [a, b] = HalvesOf(x, axis);
  const auto [da, db] = HalvesOf(dx, axis);
  const auto to_gate = [](float a, float dy, float b) {
    const float gate = Logistic::Gate(a);
    return dy * b * (gate + a * Logistic::Slope(a, gate));
  };
  const std::array inputs{a, dy, b};
  Map<float, float, float, float>(to_gate, da, inputs);
  Map<float, float, float>([](float a, float dy) { return a * Logistic::Gate(a) * dy; }, db,
                           std::span(inputs).first(2));
}

}  // namespace

aclnnStatus aclnnSwiGluGetWorkspaceSize(In x, int64_t dim, Out y, uint64_t* size,
                                        aclOpExecutor** executor) {
  return Prepare(__func__, {x, y}, size, executor, [&] {
    return [axis = RequireGated(x, dim, y)](Views t) { Gate(t[0], axis, t[1]); };
  });
}

aclnnStatus aclnnSwiGluGradGetWorkspaceSize(In dy, In x, int64_t dim, Out dx, uint64_t* size,
                                            aclOpExecutor** executor) {
  return Prepare(__func__, {dy, x, dx}, size, executor, [&] {
    const int axis = RequireGated(x, dim, dy);
    RequireAlike({x, dx}, kFloats);
    RequireDense({dx});
    Require(x->size() > 0, "the input is empty");
    Require(dy->size(axis, dy->rank) * SizeOf(dy->type) % 64 == 0, "a half is not 64-byte aligned");
    return [=](Views t) { PullBackGate(t[0], t[1], axis, t[2]); };
  });
}

aclnnStatus aclnnSiluGetWorkspaceSize(In self, Out out, uint64_t* size, aclOpExecutor** executor) {
  const auto check = [&] {
    RequireAlike({self, out}, kFloats);
    return Forward<Logistic>;
  };
  return Prepare(__func__, {self, out}, size, executor, check,
                 {.in_place = true, .kernel = "Swish"});
}

aclnnStatus aclnnSiluBackwardGetWorkspaceSize(In cotangent, In self, Out out, uint64_t* size,
                                              aclOpExecutor** executor) {
  const auto check = [&] {
    RequireAlike({cotangent, self, out}, kFloats);
    return Backward<Logistic>;
  };
  return Prepare(__func__, {cotangent, self, out}, size, executor, check,
                 {.in_place = true, .kernel = "SiluGrad"});
}

aclnnStatus aclnnGeluV2GetWorkspaceSize(In self, int64_t approximate, Out out, uint64_t* size,
                                        aclOpExecutor** executor) {
  const auto check = [&] {
    RequireAlike({self, out}, kFloats);
    Require(approximate == 0 || approximate == 1, "approximate is neither 0 nor 1");
    return approximate ? Forward<NearlyNormal> : Forward<Normal>;
  };
  return Prepare(__func__, {self, out}, size, executor, check, {.in_place = true});
}

aclnnStatus aclnnGeluBackwardV2GetWorkspaceSize(In cotangent, In self, char* approximate, Out out,
                                                uint64_t* size, aclOpExecutor** executor) {
  const auto check = [&] {
    Require(approximate != nullptr, "approximate is null", ACLNN_ERR_PARAM_NULLPTR);
    RequireAlike({cotangent, self, out}, kFloats);
    const std::string_view how = approximate;
    Require(how == "none" || how == "tanh", "approximate is neither none nor tanh");
    return how == "tanh" ? Backward<NearlyNormal> : Backward<Normal>;
  };
  return Prepare(__func__, {cotangent, self, out}, size, executor, check,
                 {.in_place = true, .kernel = "GeluGradV2"});
}

}  // namespace sim

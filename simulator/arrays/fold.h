// Monoids, and the folding of a row by one, in a way that vectorises.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace sim {

// The cost of an element of a softmax or a norm, in elements of cheap work.
inline constexpr int64_t kRowCost = 4;

template <class T>
using Limits = std::numeric_limits<T>;

struct Sum {
  template <class T>
  static constexpr T kIdentity = 0;
  template <class T>
  static T Of(T a, T b) {
    if constexpr (std::is_integral_v<T>) return std::make_unsigned_t<T>(a) + b;
    return a + b;
  }
};

struct Product {
  template <class T>
  static constexpr T kIdentity = 1;
  template <class T>
  static T Of(T a, T b) {
    if constexpr (std::is_integral_v<T>) return uint64_t(a) * uint64_t(b);
    return a * b;
  }
};

// What NaN does in these two is unspecified. Here it loses.
struct Greatest {
  template <class T>
  static constexpr T kIdentity =
      Limits<T>::has_infinity ? -Limits<T>::infinity() : Limits<T>::min();
  template <class T>
  static T Of(T a, T b) {
    return b > a ? b : a;
  }
};

struct Least {
  template <class T>
  static constexpr T kIdentity = Limits<T>::has_infinity ? Limits<T>::infinity() : Limits<T>::max();
  template <class T>
  static T Of(T a, T b) {
    return b < a ? b : a;
  }
};

// Combines `element(i)` for each i below `length`. Call it inside `Vectorised`.
template <class Op, class Element>
auto Fold(int64_t length, Element element) {
  using T = decltype(element(0));
  constexpr int kLanes = 32, kVector = 8;
  T result = Op::template kIdentity<T>;
  int64_t i = 0;
  if (length >= kLanes) {
    // A loop over one vector becomes one instruction, and then its array can stay in a register.
    T lanes[kVector], second[kVector], third[kVector], fourth[kVector];
    for (int k = 0; k < kVector; ++k) lanes[k] = second[k] = third[k] = fourth[k] = result;
    const auto absorb = [=](T(&into)[kVector], int64_t first) {
#pragma GCC unroll 1
      for (int k = 0; k < kVector; ++k) into[k] = Op::Of(into[k], element(first + k));
    };
    for (; i + kLanes <= length; i += kLanes) {
      absorb(lanes, i), absorb(second, i + 8), absorb(third, i + 16), absorb(fourth, i + 24);
    }
    for (; i + kVector <= length; i += kVector) absorb(lanes, i);
#pragma GCC unroll 1
    for (int k = 0; k < kVector; ++k) {
      lanes[k] = Op::Of(Op::Of(lanes[k], second[k]), Op::Of(third[k], fourth[k]));
    }
    for (int k = 0; k < 4; ++k) lanes[k] = Op::Of(lanes[k], lanes[k + 4]);
    result = Op::Of(Op::Of(lanes[0], lanes[2]), Op::Of(lanes[1], lanes[3]));
  }
  for (; i < length; ++i) result = Op::Of(result, element(i));
  return result;
}

// Calls `body(i)`, which writes only element i of its results, for each i of the row at `x`.
// Meanwhile it prefetches the next row, whose first pass would have nothing to do but wait.
template <class Body>
void AlongRow(const float* x, int64_t length, Body body) {
  constexpr int64_t kLine = 16, kStretch = 4 * kLine;
  int64_t first = 0;
  for (; first + kStretch <= length; first += kStretch) {
    for (int64_t i = 0; i < kStretch; i += kLine) __builtin_prefetch(x + length + first + i);
#pragma GCC ivdep
    for (int64_t i = 0; i < kStretch; ++i) body(first + i);
  }
#pragma GCC ivdep
  for (int64_t i = first; i < length; ++i) body(i);
}

// As `Fold<Sum>`, in segments, so that the rounding error stays small however long the row.
template <class Element>
float Total(int64_t length, Element element) {
  constexpr int64_t kSegment = 4096;
  double total = 0;
  for (int64_t first = 0; first < length; first += kSegment) {
    total += Fold<Sum>(std::min(kSegment, length - first),
                       [=](int64_t i) { return element(first + i); });
  }
  return total;
}

}  // namespace sim

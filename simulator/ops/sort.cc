#include <bit>
#include <limits>
#include <numeric>

#include "simulator/dense.h"
#include "simulator/map.h"
#include "simulator/operator.h"
#include "simulator/ordering.h"
#include "simulator/pool.h"

// The declarations of what follows.
#include "pjrt/cann/operators/sort.inc"

namespace sim {
namespace {

// Between elements and integer keys that ascend in the order asked for. The vendor specifies
// nothing about NaN or signed zeros: here every NaN is below -inf, and -0.0 is below 0.0.
template <class T>
struct Coding {
  using Key = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  using Bits = std::make_unsigned_t<Key>;

  explicit Coding(bool descending) : flip(-Key{descending}) {}

  Key Encode(T x) const {
    if constexpr (std::is_integral_v<T>) {
      return x ^ flip;
    } else {
      return (Mirror(std::bit_cast<Key>(x)) + Nans()) ^ flip;
    }
  }

  T Decode(Key key) const {
    if constexpr (std::is_integral_v<T>) {
      return key ^ flip;
    } else {
      return std::bit_cast<T>(Mirror((key ^ flip) - Nans()));
    }
  }

  // Adding their number wraps the positive NaNs around.
  static constexpr Bits Nans() { return (Bits{1} << (std::numeric_limits<T>::digits - 1)) - 1; }
  static Key Mirror(Key bits) { return bits < 0 ? bits ^ std::numeric_limits<Key>::max() : bits; }

  Key flip;
};

View AxisLast(const View& view, int axis) {
  if (view.rank == 0) return view.Collapse();
  std::vector<int> order(view.rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order.back());
  return view.Permute(order);
}

int64_t RowLength(const View& view) { return view.dims[view.rank - 1]; }

template <class Key>
View ViewOf(const Scratch& keys, const View& like) {
  return View::Dense(keys.as<Key>(), sizeof(Key) == 8 ? ACL_INT64 : ACL_INT32, like.shape());
}

template <class T>
void WriteValues(Coding<T> coding, const Scratch& keys, const View& values) {
  using Key = Coding<T>::Key;
  const View from = ViewOf<Key>(keys, values);
  Map<T, Key>([=](Key key) { return coding.Decode(key); }, values, {&from, 1});
}

// What a sort that is not stable may do.
template <class Key>
void ReverseTies(const Key* keys, int64_t* order, int64_t rows, int64_t length) {
  for (int64_t row = 0, first = 0; row < rows; ++row) {
    for (int64_t end = first + 1; first < (row + 1) * length; first = end++) {
      while (end < (row + 1) * length && keys[end] == keys[first]) ++end;
      std::reverse(order + first, order + end);
    }
  }
}

template <class T>
void Sort(Coding<T> coding, bool stable, const View& self, const View& values, const View& order) {
  using Key = Coding<T>::Key;
  const int64_t length = RowLength(self), rows = self.size() / length;
  const Scratch keys(self.size() * sizeof(Key));
  const DenseOutput origins(order);
  Map<Key, T>([=](T x) { return coding.Encode(x); }, ViewOf<Key>(keys, self), {&self, 1});
  SortRows(keys.as<Key>(), origins.as<int64_t>(), rows, length);
  if (!stable) ReverseTies(keys.as<Key>(), origins.as<int64_t>(), rows, length);
  WriteValues(coding, keys, values);
}

// Fills `keys` and `origins` with the `k` least of each of `rows` rows. `read(first, count, to)`
// gives the keys of a range of elements.
template <class Key>
void SelectInRows(const std::function<void(int64_t, int64_t, Key*)>& read, int64_t rows,
                  int64_t length, int64_t k, Key* keys, int64_t* origins) {
  // A long row goes in parts that fit the cache, and their winners then meet.
  const int64_t parts = std::max<int64_t>(length / std::max(kGrain, 64 * k), 1);
  const Scratch part_keys(parts > 1 ? rows * parts * k * sizeof(Key) : 0);
  const Scratch part_origins(parts > 1 ? rows * parts * k * sizeof(int64_t) : 0);
  Key* winners = parts > 1 ? part_keys.as<Key>() : keys;
  int64_t* from = parts > 1 ? part_origins.as<int64_t>() : origins;
  const int64_t most = length / parts + 1;
  ParallelFor(rows * parts, kGrain / 2 / most, [&](int64_t begin, int64_t end) {
    const Scratch memory((most + k + SelectionWork(most)) * sizeof(Key));
    Key *part = memory.as<Key>(), *positions = part + most;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = length * (i % parts) / parts;
      const int64_t count = length * (i % parts + 1) / parts - first;
      read(i / parts * length + first, count, part);
      SelectLeast(part, count, k, positions, positions + k);
      for (int64_t j = 0; j < k; ++j) {
        winners[i * k + j] = part[positions[j]];
        from[i * k + j] = first + positions[j];
      }
    }
  });
  if (parts == 1) return;
  const auto copy = [=](int64_t first, int64_t count, Key* to) {
    std::copy_n(winners + first, count, to);
  };
  SelectInRows<Key>(copy, rows, parts * k, k, keys, origins);
  for (int64_t i = 0; i < rows * k; ++i) origins[i] = from[i / k * parts * k + origins[i]];
}

template <class Key>
void SortWinners(Key* keys, const int64_t* origins, int64_t* order, int64_t rows, int64_t k) {
  SortRows(keys, order, rows, k);
  ParallelFor(rows, kGrain / k, [=](int64_t begin, int64_t end) {
    for (int64_t first = begin * k; first < end * k; first += k) {
      for (int64_t i = first; i < first + k; ++i) order[i] = origins[first + order[i]];
    }
  });
}

// Which of equal elements are taken, and in which order, is unspecified.
template <class T>
void Topk(Coding<T> coding, bool sorted, const View& self, const View& values, const View& order) {
  using Key = Coding<T>::Key;
  const int64_t length = RowLength(self), rows = self.size() / length, k = RowLength(values);
  const DenseInput input(self);
  const DenseOutput result(order);
  const Scratch keys(rows * k * sizeof(Key)), unsorted(sorted ? rows * k * sizeof(int64_t) : 0);
  int64_t* origins = sorted ? unsorted.as<int64_t>() : result.as<int64_t>();
  const auto encode = [=, x = input.as<T>()](int64_t first, int64_t count, Key* to) {
    Vectorised([=] {
#pragma GCC ivdep
      for (int64_t i = 0; i < count; ++i) to[i] = coding.Encode(x[first + i]);
    });
  };
  SelectInRows<Key>(encode, rows, length, k, keys.as<Key>(), origins);
  if (sorted) SortWinners(keys.as<Key>(), origins, result.as<int64_t>(), rows, k);
  WriteValues(coding, keys, values);
}

// The axis, once the tensors are known to fit. The kernels count positions in 32 bits.
int CheckedAxis(In self, int64_t dim, In values, In order) {
  RequireSameType(self, values);
  RequireType(order, Types{ACL_INT64});
  RequireShape(order, values->shape());
  const int axis = Axis(dim, self->rank);
  Require(RowLength(AxisLast(*self, axis)) <= INT32_MAX, "the axis is too long");
  return axis;
}

}  // namespace

aclnnStatus aclnnSortGetWorkspaceSize(In self, bool stable, int64_t dim, bool descending,
                                      Out values, Out order, uint64_t* size,
                                      aclOpExecutor** executor) {
  return Prepare(__func__, {self, values, order}, size, executor, [&] {
    static constexpr Types kTypes = kBool | kIntegers | kFloats;
    RequireType(self, kTypes);
    RequireShape(values, self->shape());
    const int axis = CheckedAxis(self, dim, values, order);
    return [=](Views t) {
      WithType<kTypes>(t[0].type, [&]<class T>(T) {
        Sort(Coding<T>(descending), stable, AxisLast(t[0], axis), AxisLast(t[1], axis),
             AxisLast(t[2], axis));
      });
    };
  });
}

aclnnStatus aclnnTopkGetWorkspaceSize(In self, int64_t k, int64_t dim, bool largest, bool sorted,
                                      Out values, Out order, uint64_t* size,
                                      aclOpExecutor** executor) {
  return Prepare(__func__, {self, values, order}, size, executor, [&] {
    RequireType(self, kNumbers);
    Require(self->rank > 0, "a scalar has no axis");
    const int axis = CheckedAxis(self, dim, values, order);
    Require(k >= 0 && k <= self->dims[axis], "k is out of range");
    RequireShape(values, self->Slice(axis, 0, k).shape());
    return [=](Views t) {
      WithType<kNumbers>(t[0].type, [&]<class T>(T) {
        Topk(Coding<T>(largest), sorted, AxisLast(t[0], axis), AxisLast(t[1], axis),
             AxisLast(t[2], axis));
      });
    };
  });
}

}  // namespace sim

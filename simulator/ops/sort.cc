#include <bit>
#include <limits>
#include <numeric>

#include "simulator/abi/operator.h"
#include "simulator/arrays/dense.h"
#include "simulator/arrays/map.h"
#include "simulator/arrays/ordering.h"
#include "simulator/threads/pool.h"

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
void SortBand(Coding<T> coding, bool stable, const View& self, const View& values,
              const View& order) {
  using Key = Coding<T>::Key;
  const int64_t length = RowLength(self), rows = self.size() / length;
  const Scratch keys(self.size() * sizeof(Key));
  const DenseOutput origins(order);
  const aclDataType type = sizeof(Key) == 8 ? ACL_INT64 : ACL_INT32;
  const View coded = View::Dense(keys.as<Key>(), type, self.shape());
  Map<Key, T>([=](T x) { return coding.Encode(x); }, coded, {&self, 1});
  SortRows(keys.as<Key>(), origins.as<int64_t>(), rows, length);
  if (!stable) ReverseTies(keys.as<Key>(), origins.as<int64_t>(), rows, length);
  Map<T, Key>([=](Key key) { return coding.Decode(key); }, values, {&coded, 1});
}

// In bands, so that the keys stay in the cache from their coding to their decoding.
template <class T>
void Sort(Coding<T> coding, bool stable, const View& self, const View& values, const View& order) {
  const int64_t count = self.dims[0], band = std::max<int64_t>(kGrain / 2 * count / self.size(), 1);
  if (self.rank == 1 || count < 2 * ThreadCount() * band) {
    return SortBand(coding, stable, self, values, order);
  }
  ParallelEach((count + band - 1) / band, [&](int64_t i) {
    const auto part = [&](const View& x) {
      return x.Slice(0, i * band, std::min(band, count - i * band));
    };
    SortBand(coding, stable, part(self), part(values), part(order));
  });
}

// Which of equal elements are taken, and in what order, is unspecified. Here the last comes first.
void TakeFirst(Coding<float> coding, const View& self, const View& values, const View& order) {
  const int64_t length = RowLength(self), k = RowLength(values);
  const DenseInput input(self);
  const DenseOutput taken(values), origins(order);
  ParallelFor(self.size() / length, kGrain / length, [&](int64_t begin, int64_t end) {
    std::vector<std::pair<int32_t, int64_t>> best;  // A key, and minus its position.
    for (int64_t row = begin; row < end; ++row) {
      const float* x = input.as<float>() + row * length;
      const auto trim = [&] {
        std::ranges::nth_element(best, best.begin() + k - 1);
        best.resize(k);
        return best.back().first;
      };
      best.clear();
      for (int64_t i = length - 1, bar = INT64_MAX; i >= 0; --i) {
        if (coding.Encode(x[i]) >= bar) continue;
        best.emplace_back(coding.Encode(x[i]), -i);
        if (std::ssize(best) == 2 * k) bar = trim();
      }
      trim();
      std::ranges::sort(best);
      for (int64_t i = 0; i < k; ++i) {
        origins.as<int64_t>()[row * k + i] = -best[i].second;
        taken.as<float>()[row * k + i] = x[-best[i].second];
      }
    }
  });
}

void ListTopk(InnerKernels& kernels, int64_t k, bool along_last) {
  kernels.Usual("TopKV2");
  kernels.Run("Cast");
  if (!along_last) return kernels.Run("Transpose", 3);
  // It takes 32 first, and then the few from those.
  for (const char* kernel : {"TopKV2", "GatherElements"}) kernels.Run(kernel, k < 8);
}

void ListSort(InnerKernels& kernels, In self, int axis, In values, In order) {
  if (self->rank == 0 || self->dims[axis] == 1) {
    kernels.Read(self);
    kernels.Move(self, values);
    kernels.Run(self->rank == 0 ? "ZerosLike" : "Fill");
    if (self->rank == 0) kernels.Cast(self->type, ACL_INT64);
    return kernels.Write(order);
  }
  kernels.Usual("Sort");
  kernels.Cast(ACL_INT32, order->type);
  if (self->type == ACL_BF16 || self->type == ACL_BOOL) kernels.Run("Cast", 2);
  if (axis != self->rank - 1) kernels.Run("Transpose", 3);
}

}  // namespace

aclnnStatus aclnnSortGetWorkspaceSize(In self, bool stable, int64_t dim, bool descending,
                                      Out values, Out order, uint64_t* size,
                                      aclOpExecutor** executor) {
  const auto check = [&] {
    static constexpr Types kTypes = kBool | kIntegers | kFloats;
    RequireType(self, kTypes);
    RequireShape(values, self->shape());
    RequireSameType(self, values);
    RequireType(order, Types{ACL_INT64});
    RequireShape(order, self->shape());
    const int axis = Axis(dim, self->rank);
    // The card's kernels count positions in int32.
    Require(RowLength(AxisLast(*self, axis)) <= INT32_MAX, "the axis is too long");
    return [=](Views t) {
      const int64_t most = t[0].type == ACL_INT64 ? 150'000'000 : 725'000'000;
      if (!kFloats.Has(t[0].type) && t[0].size() > most) Fault("the AI CPU timed out");
      WithType<kTypes>(t[0].type, [&]<class T>(T) {
        Sort(Coding<T>(descending), stable, AxisLast(t[0], axis), AxisLast(t[1], axis),
             AxisLast(t[2], axis));
      });
    };
  };
  const auto inner = [&](InnerKernels& kernels) {
    ListSort(kernels, self, Axis(dim, self->rank), values, order);
  };
  return Prepare(__func__, {self, values, order}, size, executor, check, {.inner = inner});
}

aclnnStatus aclnnTopkGetWorkspaceSize(In self, int64_t k, int64_t dim, bool largest, bool sorted,
                                      Out values, Out order, uint64_t* size,
                                      aclOpExecutor** executor) {
  const auto check = [&] {
    RequireType(self, kFloats);
    RequireSameType(self, values);
    RequireType(order, Types{ACL_INT64});
    Require(sorted, "the result must be sorted");
    Require(self->rank > 0, "a scalar is not modelled");
    const int axis = Axis(dim, self->rank);
    Require(k >= 0 && k <= self->dims[axis], "k is out of range");
    Require(self->dims[axis] <= INT32_MAX, "the axis is too long");
    for (In result : {values, order}) RequireShape(result, self->Slice(axis, 0, k).shape());
    return [=](Views t) {
      TakeFirst(Coding<float>(largest), AxisLast(t[0], axis), AxisLast(t[1], axis),
                AxisLast(t[2], axis));
    };
  };
  const auto inner = [&](InnerKernels& kernels) {
    ListTopk(kernels, k, Axis(dim, self->rank) == self->rank - 1);
  };
  return Prepare(__func__, {self, values, order}, size, executor, check, {.inner = inner});
}

}  // namespace sim

#include <cstring>

#include "simulator/abi/operator.h"
#include "simulator/arrays/indices.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

// Reads in no order hide from the processor which row is next, so this asks for it as it goes.
template <class T, class Index>
void TakeElements(T* to, const T* from, const Index* at, int64_t count, std::span<const T> next) {
  constexpr int64_t kLine = 64 / sizeof(T);
  int64_t i = 0;
  for (; i + kLine <= count; i += kLine) {
    if (i < std::ssize(next)) __builtin_prefetch(&next[i]);
    T line[kLine];
#pragma GCC unroll 16
    for (int64_t j = 0; j < kLine; ++j) line[j] = from[at[i + j]];
    std::memcpy(to + i, line, sizeof line);
  }
  for (; i < count; ++i) to[i] = from[at[i]];
}

template <class Index>
void Select(const View& self, int axis, std::span<const Index> index, const View& out) {
  const int64_t length = self.dims[axis], inner = self.size(axis + 1, self.rank);
  const int64_t taken = index.size();
  ConfirmIndices(index.data(), taken, length);
  // Gathering a strided source first would cost its whole size for each call.
  if (taken == 1) return Copy(out, self.Slice(axis, index[0], 1));
  const DenseInput source(self, /*widen=*/false);
  const DenseOutput result(out, /*widen=*/false);
  WithBits(self.type, [&]<class T>(T) {
    ParallelFor(out.size() / inner, kGrain / inner, [&](int64_t begin, int64_t end) {
      for (int64_t count; begin < end; begin += count) {
        const Index* at = index.data() + begin % taken;
        const T* from = source.as<T>() + begin / taken * length * inner;
        T* to = result.as<T>() + begin * inner;
        count = std::min(end - begin, taken - begin % taken);
        if (inner == 1) {
          const std::span next(from + length, begin + count < end ? length : 0);
          Vectorised([=] { TakeElements(to, from, at, count, next); });
        } else {
          for (int64_t i = 0; i < count; ++i)
            std::copy_n(from + at[i] * inner, inner, to + i * inner);
        }
      }
    });
  });
}

// Each slab is [depth, inner]. It gets its hot elements while it is still in the cache.
template <class T, class Label>
void FillOneHot(T* y, const Label* labels, int64_t slabs, int64_t depth, int64_t inner, T on,
                T off) {
  const int64_t size = depth * inner, batch = std::max<int64_t>(kGrain / 8 / size, 1);
  ParallelFor(slabs, kGrain / size, [=](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = std::min(batch, end - first);
      ParallelFor(count * size, kGrain, [=](int64_t from, int64_t to) {
        if (off == 0) return void(std::memset(y + first * size + from, 0, (to - from) * sizeof(T)));
        std::fill_n(y + first * size + from, to - from, off);
      });
      for (int64_t slab = first; slab < first + count; ++slab) {
        for (int64_t i = 0; i < inner; ++i) {
          // A label that is too large gives no hot element. A negative one is unspecified.
          const int64_t label = std::max<Label>(labels[slab * inner + i], 0);
          if (label < depth) y[slab * size + label * inner + i] = on;
        }
      }
    }
  });
}

void OneHot(Views t, int axis) {
  const DenseInput labels(t[0]);
  const DenseOutput result(t[3], /*widen=*/false);
  WithType<kIndices>(t[0].type, [&]<class Label>(Label) {
    WithBits(t[3].type, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        FillOneHot(result.as<T>(), labels.as<Label>(), t[3].size(0, axis), t[3].dims[axis],
                   t[3].size(axis + 1, t[3].rank), *reinterpret_cast<T*>(t[1].data),
                   *reinterpret_cast<T*>(t[2].data));
      }
    });
  });
}

}  // namespace

aclnnStatus aclnnIndexSelectGetWorkspaceSize(In self, int64_t dim, In index, Out out,
                                             uint64_t* size, aclOpExecutor** executor) {
  const auto check = [&] {
    const int axis = Axis(dim, self->rank);
    RequireSameType(self, out);
    RequireType(index, kIndices);
    Require(self->rank > 0 && index->rank <= 1, "self needs an axis, and the index one at most");
    RequireShape(out, self->Slice(axis, 0, index->size()).shape());
    return [=](Views t) {
      const DenseInput indices(t[1]);
      WithType<kIndices>(t[1].type, [&]<class Index>(Index) {
        Select(t[0], axis, std::span<const Index>(indices.as<Index>(), t[1].size()), t[2]);
      });
    };
  };
  const auto inner = [&](InnerKernels& kernels) {
    kernels.Usual((kDouble | kComplex).Has(self->type) ? "GatherV2" : "GatherV3");
  };
  return Prepare(__func__, {self, index, out}, size, executor, check, {.inner = inner});
}

aclnnStatus aclnnOneHotGetWorkspaceSize(In self, int depth, In on, In off, int64_t dim, Out out,
                                        uint64_t* size, aclOpExecutor** executor) {
  return Prepare(__func__, {self, on, off, out}, size, executor, [&] {
    RequireType(self, kIndices);
    RequireType(out, kIndices | Types{ACL_FLOAT16, ACL_FLOAT});
    RequireSameType(on, out);
    RequireSameType(off, out);
    // The library hands these two to the kernel as they are, and a kernel is told of the storage.
    Require(on->size() == 1 && off->size() == 1 && on->storage == 1 && off->storage == 1,
            "the on and off values must be single elements, and no views of more");
    Require(depth >= (self->size() == 0) && dim >= -1, "the depth or the axis is out of range");
    const int axis = Axis(dim, self->rank + 1);
    Shape shape = self->shape();
    shape.insert(shape.begin() + axis, depth);
    RequireShape(out, shape);
    return [=](Views t) { OneHot(t, axis); };
  });
}

}  // namespace sim

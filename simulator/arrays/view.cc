#include "simulator/arrays/view.h"

#include <cstring>
#include <numeric>

#include "simulator/arrays/numeric.h"
#include "simulator/arrays/transpose.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

// Calls `run(first, done, length)` for each piece of a row in the range. `first` is its offset.
template <class Run>
void ForEachRun(const View& view, int64_t start, int64_t count, Run run) {
  const int last = view.rank - 1;
  std::array<int64_t, kMaxRank> index;
  int64_t offset = 0;
  for (int axis = last; axis >= 0; start /= view.dims[axis--]) {
    index[axis] = start % view.dims[axis];
    offset += index[axis] * view.strides[axis];
  }
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(count - done, view.dims[last] - index[last]);
    run(offset, done, length);
    done += length;
    offset -= index[last] * view.strides[last];
    index[last] = 0;
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += view.strides[axis];
      if (++index[axis] < view.dims[axis]) break;
      offset -= view.dims[axis] * view.strides[axis];
      index[axis] = 0;
    }
  }
}

int64_t OffsetOf(const View& view, int64_t element) {
  int64_t offset = 0;
  for (int axis = view.rank - 1; axis >= 0; element /= view.dims[axis--]) {
    offset += element % view.dims[axis] * view.strides[axis];
  }
  return offset;
}

// For a run so short that the call of memcpy would cost more than the copy.
template <size_t Chunk = 32>
[[gnu::always_inline]] inline void CopyFewBytes(char* to, const char* from, size_t bytes) {
  if constexpr (Chunk > 1) {
    if (bytes < Chunk) return CopyFewBytes<Chunk / 2>(to, from, bytes);
  }
  if (Chunk == 32 && bytes > 2 * Chunk) {
    std::memcpy(to + Chunk, from + Chunk, Chunk);
    std::memcpy(to + bytes - 2 * Chunk, from + bytes - 2 * Chunk, Chunk);
  }
  std::memcpy(to, from, Chunk);
  std::memcpy(to + bytes - Chunk, from + bytes - Chunk, Chunk);
}

template <class T>
void CopyRun(T* to, int64_t to_step, const T* from, int64_t from_step, int64_t length) {
  if (to_step == 1 && from_step == 1) {
    const size_t bytes = length * sizeof(T);
    if (bytes > 128) return void(std::memcpy(to, from, bytes));
    CopyFewBytes(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from), bytes);
  } else if (to_step == 1 && from_step == 0) {
    const T value = *from;
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i) to[i] = value;
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i) to[i * to_step] = from[i * from_step];
  }
}

// Calls `copy(to, from, rows, columns)` on blocks that cover the last two axes. A block has a
// multiple of `height` rows and of `width` columns, or else reaches the end.
template <class T, class CopyBlock>
void ForEachBlock(const View& to, const View& from, int64_t height, int64_t width, CopyBlock copy) {
  const int r = to.rank - 2, c = to.rank - 1;
  const int64_t rows = to.dims[r], columns = to.dims[c];
  width = std::min(width, columns);
  height = std::min(std::max<int64_t>(kGrain / 4 / (height * width), 1) * height, rows);
  const int64_t bands = (rows + height - 1) / height, groups = (columns + width - 1) / width;
  const int64_t blocks = to.size(0, r) * bands * groups;
  ParallelFor(blocks, kGrain * blocks / to.size(), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block / groups % bands * height, column = block % groups * width;
      const int64_t corner = (block / groups / bands * rows + row) * columns + column;
      copy(reinterpret_cast<T*>(to.data) + OffsetOf(to, corner),
           reinterpret_cast<const T*>(from.data) + OffsetOf(from, corner),
           std::min(height, rows - row), std::min(width, columns - column));
    }
  });
}

// The last two axes are the ones along which `from` and `to` are dense.
template <class T>
void CopyTransposing(const View& to, const View& from) {
  const int64_t to_step = to.strides[to.rank - 2], from_step = from.strides[from.rank - 1];
  ForEachBlock<T>(to, from, 4 * kTransposedRows, 256,
                  [=](T* out, const T* in, int64_t rows, int64_t columns) {
                    Transpose(out, to_step, in, from_step, rows, columns);
                  });
}

template <class T>
void CopyRows(const View& to, const View& from) {
  const int r = to.rank - 2, c = to.rank - 1;
  ForEachBlock<T>(to, from, 1, kGrain, [&](T* out, const T* in, int64_t rows, int64_t columns) {
    const int64_t to_row = to.strides[r], from_row = from.strides[r];
    const int64_t to_step = to.strides[c], from_step = from.strides[c];
    for (int64_t i = 0; i < rows; ++i) {
      CopyRun(out + i * to_row, to_step, in + i * from_row, from_step, columns);
    }
  });
}

// Orders the axes as `to` lies in memory, and merges those that both views allow.
void Simplify(View& to, View& from) {
  std::array<int, kMaxRank> order;
  std::iota(order.begin(), order.end(), 0);
  const std::span axes(order.data(), to.rank);
  const auto stride = [&](int axis) { return to.strides[axis]; };
  if (!std::ranges::is_sorted(axes, std::greater(), stride)) {
    std::ranges::stable_sort(axes, std::greater(), stride);
  }
  const View a = to.Permute(axes), b = from.Permute(axes);
  int rank = 0;
  for (int axis = 0; axis < a.rank; ++axis) {
    const int64_t dim = a.dims[axis];
    if (dim == 1) continue;
    const bool merges = rank > 0 && to.strides[rank - 1] == dim * a.strides[axis] &&
                        from.strides[rank - 1] == dim * b.strides[axis];
    if (!merges) to.dims[rank++] = 1;
    from.dims[rank - 1] = to.dims[rank - 1] *= dim;
    to.strides[rank - 1] = a.strides[axis];
    from.strides[rank - 1] = b.strides[axis];
  }
  to.rank = from.rank = rank;
}

}  // namespace

View View::Dense(void* data, aclDataType type, std::span<const int64_t> dims) {
  View view{static_cast<char*>(data), type, static_cast<int>(dims.size()), {}, {}};
  for (int64_t axis = view.rank - 1, stride = 1; axis >= 0; stride *= dims[axis--]) {
    view.dims[axis] = dims[axis];
    view.strides[axis] = stride;
  }
  return view;
}

int64_t View::size(int first, int last) const {
  return std::reduce(dims.begin() + first, dims.begin() + last, int64_t{1}, std::multiplies());
}

size_t View::extent() const {
  if (size() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < rank; ++axis) last += (dims[axis] - 1) * strides[axis];
  return (last + 1) * SizeOf(type);
}

bool View::contiguous() const {
  for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= dims[axis--]) {
    if (dims[axis] != 1 && strides[axis] != stride) return false;
  }
  return true;
}

View View::Slice(int axis, int64_t start, int64_t count) const {
  View view = *this;
  view.data += start * strides[axis] * static_cast<int64_t>(SizeOf(type));
  view.dims[axis] = count;
  return view;
}

View View::Permute(std::span<const int> order) const {
  View view = *this;
  for (int axis = 0; axis < rank; ++axis) {
    view.dims[axis] = dims[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

View View::BroadcastTo(const View& other) const {
  View view{data, type, other.rank, other.dims, {}};
  for (int axis = 0; axis < rank; ++axis) {
    if (dims[axis] != 1) view.strides[axis + other.rank - rank] = strides[axis];
  }
  return view;
}

View View::Collapse() const {
  View view{data, type, 0, {1}, {1}};
  for (int axis = 0; axis < rank; ++axis) {
    if (dims[axis] == 1) continue;
    if (view.rank == 0 || view.strides[view.rank - 1] != dims[axis] * strides[axis]) {
      view.dims[view.rank++] = 1;
    }
    view.dims[view.rank - 1] *= dims[axis];
    view.strides[view.rank - 1] = strides[axis];
  }
  view.rank = std::max(view.rank, 1);
  return view;
}

const void* ReadRange(const View& strided, int64_t start, int64_t count, void* tile) {
  const View view = strided.Collapse();
  const int64_t row = view.dims[view.rank - 1], step = view.strides[view.rank - 1];
  if (step == 1 && start % row + count <= row) {
    return view.data + OffsetOf(view, start) * static_cast<int64_t>(SizeOf(view.type));
  }
  WithBits(view.type, [&]<class T>(T) {
    ForEachRun(view, start, count, [&](int64_t offset, int64_t done, int64_t length) {
      CopyRun(static_cast<T*>(tile) + done, 1, reinterpret_cast<T*>(view.data) + offset, step,
              length);
    });
  });
  return tile;
}

void WriteRange(const View& strided, int64_t start, int64_t count, const void* tile) {
  const View view = strided.Collapse();
  WithBits(view.type, [&]<class T>(T) {
    ForEachRun(view, start, count, [&](int64_t offset, int64_t done, int64_t length) {
      CopyRun(reinterpret_cast<T*>(view.data) + offset, view.strides[view.rank - 1],
              static_cast<const T*>(tile) + done, 1, length);
    });
  });
}

void Copy(const View& destination, const View& source) {
  if (destination.size() == 0) return;
  View to = destination, from = source;
  Simplify(to, from);
  const int last = to.rank - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (from.strides[axis] != 1 || to.strides[last] != 1 || from.strides[last] <= 1) continue;
    if (to.dims[axis] * to.dims[last] < 64) break;
    for (View* view : {&to, &from}) {
      std::swap(view->dims[axis], view->dims[last - 1]);
      std::swap(view->strides[axis], view->strides[last - 1]);
    }
    return WithBits(to.type, [&]<class T>(T) { CopyTransposing<T>(to, from); });
  }
  // Finding a block takes some divisions, which a small one does not repay.
  if (last == 1 || (last > 1 && to.size(last - 1, to.rank) >= 512)) {
    return WithBits(to.type, [&]<class T>(T) { CopyRows<T>(to, from); });
  }
  const int64_t element = SizeOf(to.type);
  ParallelFor(to.size(), kGrain, [&](int64_t begin, int64_t end) {
    if (from.contiguous()) return WriteRange(to, begin, end - begin, from.data + begin * element);
    if (to.contiguous()) {
      char* out = to.data + begin * element;
      const void* read = ReadRange(from, begin, end - begin, out);
      if (read != out) std::memcpy(out, read, (end - begin) * element);
      return;
    }
    alignas(64) char tile[16 << 10];
    for (int64_t count; begin < end; begin += count) {
      count = std::min<int64_t>(end - begin, sizeof tile / element);
      WriteRange(to, begin, count, ReadRange(from, begin, count, tile));
    }
  });
}

}  // namespace sim

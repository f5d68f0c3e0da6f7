#include "simulator/arrays/transpose.h"

#include <algorithm>
#include <utility>

#include "simulator/arrays/vectors.h"

namespace sim {
namespace {

// Each round zips the first half of the vectors with the second, which moves one bit of an
// element's index from its row to its column.
template <class V, size_t... I>
void TransposeByZipping(V (&square)[sizeof...(I)], std::index_sequence<I...>) {
  constexpr size_t kSide = sizeof...(I), kHalf = kSide / 2;
#pragma GCC unroll 4
  for (size_t round = 1; round < kSide; round *= 2) {
    const V before[] = {square[I]...};
#pragma GCC unroll 8
    for (size_t i = 0; i < kHalf; ++i) {
      const V &a = before[i], &b = before[i + kHalf];
      square[2 * i] = __builtin_shufflevector(a, b, (I / 2 + I % 2 * kSide)...);
      square[2 * i + 1] = __builtin_shufflevector(a, b, (kHalf + I / 2 + I % 2 * kSide)...);
    }
  }
}

template <int Side, class T>
void TransposeSquare(T* to, int64_t to_step, const T* from, int64_t from_step) {
  typedef std::conditional_t<sizeof(T) == sizeof(float), float, T> Lane;
  typedef Lane V __attribute__((vector_size(Side * sizeof(T)), aligned(sizeof(T)), may_alias));
  V square[Side];
#pragma GCC unroll 16
  for (int j = 0; j < Side; ++j) square[j] = *reinterpret_cast<const V*>(from + j * from_step);
  if constexpr (sizeof(V) == sizeof(Eight)) {
    Transpose(square);
  } else {
    TransposeByZipping(square, std::make_index_sequence<Side>());
  }
#pragma GCC unroll 16
  for (int i = 0; i < Side; ++i) *reinterpret_cast<V*>(to + i * to_step) = square[i];
}

// The last square along each axis overlaps the one before it.
template <int Side, class T>
void TransposeInSquares(T* to, int64_t to_step, const T* from, int64_t from_step, int64_t rows,
                        int64_t columns) {
  for (int64_t band = 0; band < rows; band += kTransposedRows) {
    const int64_t end = std::min(band + kTransposedRows, rows);
    for (int64_t column = 0; column < columns; column += Side) {
      for (int64_t row = band; row < end; row += Side) {
        const int64_t i = std::min(row, rows - Side), j = std::min(column, columns - Side);
        TransposeSquare<Side>(to + i * to_step + j, to_step, from + j * from_step + i, from_step);
      }
    }
  }
}

}  // namespace

template <class T>
void Transpose(T* to, int64_t to_step, const T* from, int64_t from_step, int64_t rows,
               int64_t columns) {
  const int64_t side = std::min(rows, columns);
#if defined(__x86_64__)
  if constexpr (sizeof(T) == sizeof(float)) {
    if (side >= 8 && HasAvx2()) {
      return WithAvx2([=] { TransposeInSquares<8>(to, to_step, from, from_step, rows, columns); });
    }
  }
#endif
  if constexpr (constexpr int kSide = 16 / sizeof(T); kSide > 1) {
    if (side >= kSide)
      return TransposeInSquares<kSide>(to, to_step, from, from_step, rows, columns);
  }
  if (columns < rows) {
    for (int64_t j = 0; j < columns; ++j) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < rows; ++i) to[i * to_step + j] = from[j * from_step + i];
    }
  } else {
    for (int64_t i = 0; i < rows; ++i) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < columns; ++j) to[i * to_step + j] = from[j * from_step + i];
    }
  }
}

template void Transpose(uint8_t*, int64_t, const uint8_t*, int64_t, int64_t, int64_t);
template void Transpose(uint16_t*, int64_t, const uint16_t*, int64_t, int64_t, int64_t);
template void Transpose(uint32_t*, int64_t, const uint32_t*, int64_t, int64_t, int64_t);
template void Transpose(uint64_t*, int64_t, const uint64_t*, int64_t, int64_t, int64_t);
template void Transpose(Bits128*, int64_t, const Bits128*, int64_t, int64_t, int64_t);
template void Transpose(float*, int64_t, const float*, int64_t, int64_t, int64_t);

}  // namespace sim

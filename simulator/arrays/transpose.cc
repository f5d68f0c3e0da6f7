#include "simulator/arrays/transpose.h"

#include <algorithm>
#include <cstring>

#include "simulator/arrays/vectors.h"

namespace sim {
namespace {

template <int Side, class T>
void TransposeSquare(T* to, int64_t to_step, const T* from, int64_t from_step) {
  if constexpr (sizeof(T) == sizeof(float)) {
    using V = typename Vector<Side>::Type;
    V square[Side];
#pragma GCC unroll 8
    for (int j = 0; j < Side; ++j) square[j] = *reinterpret_cast<const V*>(from + j * from_step);
    Transpose(square);
#pragma GCC unroll 8
    for (int i = 0; i < Side; ++i) *reinterpret_cast<V*>(to + i * to_step) = square[i];
  } else {
    T square[Side][Side];
    for (int j = 0; j < Side; ++j) std::memcpy(square[j], from + j * from_step, sizeof square[j]);
    for (int i = 0; i < Side; ++i) {
      for (int j = 0; j < Side; ++j) to[i * to_step + j] = square[j][i];
    }
  }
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
  if constexpr (sizeof(T) != sizeof(float)) {
    if (side >= 16) return TransposeInSquares<16>(to, to_step, from, from_step, rows, columns);
  } else {
#if defined(__x86_64__)
    if (side >= 8 && HasAvx2()) {
      return WithAvx2([=] { TransposeInSquares<8>(to, to_step, from, from_step, rows, columns); });
    }
#endif
    if (side >= 4) return TransposeInSquares<4>(to, to_step, from, from_step, rows, columns);
  }
  if (columns < rows) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) to[i * to_step + j] = from[j * from_step + i];
    }
  } else {
    for (int64_t i = 0; i < rows; ++i) {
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

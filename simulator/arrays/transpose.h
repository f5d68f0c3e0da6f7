// The transposition of a matrix, on the calling thread.
#pragma once

#include <cstdint>

namespace sim {

// to[i * to_step + j] = from[j * from_step + i], for each i below `rows` and j below `columns`.
template <class T>
void Transpose(T* to, int64_t to_step, const T* from, int64_t from_step, int64_t rows,
               int64_t columns);

// A band of so many rows uses whole cache lines of a `from` of float32.
inline constexpr int64_t kTransposedRows = 16;

}  // namespace sim

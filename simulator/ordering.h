// Sorting and selection on signed integer keys, of 32 or 64 bits.
#pragma once

#include <cstdint>

namespace sim {

// Sorts each of `rows` rows of `length` keys in place, stably. `order` gets where each came from.
template <class Key>
void SortRows(Key* keys, int64_t* order, int64_t rows, int64_t length);

// Finds the positions of the `k` least of `count` keys, in no particular order and with no promise
// about ties. `work` has room for `SelectionWork(count)` keys.
template <class Key>
void SelectLeast(const Key* keys, int64_t count, int64_t k, Key* positions, Key* work);

constexpr int64_t SelectionWork(int64_t count) { return 4 * count + 64; }

}  // namespace sim

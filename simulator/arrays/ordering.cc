#include "simulator/arrays/ordering.h"

#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "simulator/arrays/dense.h"
#include "simulator/arrays/numeric.h"
#include "simulator/threads/pool.h"

namespace sim {
namespace {

constexpr int64_t kShortRow = 192;
constexpr int kMostBits = 11;  // In a digit.

// A key's place is the number of keys that go before it. That is quadratic, but has no branches.
template <class Key>
void SortByCounting(Key* keys, int64_t* order, int64_t length) {
  typedef Key Lanes __attribute__((vector_size(32)));
  constexpr int kLanes = sizeof(Lanes) / sizeof(Key);
  Key row[kShortRow + kLanes];
  std::copy_n(keys, length, row);
  std::fill_n(row + length, kLanes, 0);
  Lanes lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  for (int64_t first = 0; first < length; first += kLanes) {
    const int64_t end = std::min(first + kLanes, length);
    Lanes own, place = Lanes{} + static_cast<Key>(first);  // A true comparison is -1.
    std::memcpy(&own, row + first, sizeof own);
#pragma GCC unroll 4
    for (int64_t j = 0; j < first; ++j) place += row[j] > own;
#pragma GCC unroll 4
    for (int64_t j = first; j < length; ++j) place -= row[j] < own;
    for (Key j = 0; j < end - first; ++j) place -= (row[first + j] == own) & (j < lane);
    for (int64_t i = first; i < end; ++i) {
      keys[place[i - first]] = row[i];
      order[place[i - first]] = i;
    }
  }
}

// A radix sort from the lowest digit up, of one row at a time, in `pieces` parallel pieces.
template <class Key>
class RadixSorter {
 public:
  RadixSorter(int64_t length, int64_t pieces)
      : length_(length),
        pieces_(pieces),
        most_bits_(length < 2048 ? 8 : kMostBits),
        leading_bits_(std::clamp<int>(std::bit_width<uint64_t>(length), 8, kMostBits)),
        spread_out_(length <= 4 << kMostBits),
        entries_(2 * length * sizeof(Entry)),
        counts_(pieces << most_bits_) {}

  void Sort(Key* keys, int64_t* order) {
    // Only the bits from the lowest to the highest that varies take part.
    Bits varying = 0;
    Vectorised([&varying, keys, length = length_] {
      Bits bits = 0;
      for (int64_t i = 0; i < length; ++i) bits |= keys[i] ^ keys[0];
      varying = bits;
    });
    if (varying == 0) return std::iota(order, order + length_, 0);
    const int low = std::countr_zero(varying), span = std::bit_width(varying) - low;
    if (span > 2 * leading_bits_ && spread_out_) {
      // The next rows are likely to be as this one.
      if ((spread_out_ = SortByLeadingBits(keys, order, low + span))) return;
    }
    const int passes = std::max((span + most_bits_ - 1) / most_bits_, 2);
    const int bits = (span + passes - 1) / passes;

    Entry *from = entries_.as<Entry>(), *to = from + length_;
    const auto load = [](const Entry* entries) { return [=](int64_t i) { return entries[i]; }; };
    const auto store = [](Entry* entries) { return [=](uint32_t i, Entry e) { entries[i] = e; }; };
    Pass(low, bits, [=](uint32_t i) { return Entry{keys[i] ^ kSign, i}; }, store(from));
    for (int pass = 1; pass < passes - 1; ++pass, std::swap(from, to)) {
      Pass(low + pass * bits, bits, load(from), store(to));
    }
    const int last = std::min(low + (passes - 1) * bits, std::numeric_limits<Bits>::digits - 1);
    Pass(last, bits, load(from), [=](uint32_t i, Entry entry) {
      keys[i] = entry.key ^ kSign;
      order[i] = entry.position;
    });
  }

 private:
  using Bits = std::make_unsigned_t<Key>;
  static constexpr Bits kSign = std::numeric_limits<Key>::min();
  struct Entry {
    Bits key;
    uint32_t position;
  };

  // Sorts by the two digits below bit `end`, and then inserts the few keys that those do not tell
  // apart. If they are many, it gives up and leaves the keys as they were.
  bool SortByLeadingBits(Key* keys, int64_t* order, int end) {
    const int high = end - leading_bits_, low = high - leading_bits_;
    const uint32_t length = length_, mask = (1 << leading_bits_) - 1;
    Entry *const by_low = entries_.as<Entry>(), *const sorted = by_low + length;
    bool done = false;
    Vectorised([=, &done] {
      // One word counts both digits, so that one running sum serves both.
      uint32_t counts[1 << kMostBits];
      uint16_t lows[1 << kMostBits], highs[1 << kMostBits];
      std::fill_n(counts, mask + 1, 0);
      for (uint32_t i = 0; i < length; ++i) {
        const Bits key = keys[i] ^ kSign;
        counts[key >> low & mask] += 1, counts[key >> high & mask] += 1 << 16;
      }
      std::exclusive_scan(counts, counts + mask + 1, counts, 0u);
      for (uint32_t i = 0; i <= mask; ++i) lows[i] = counts[i], highs[i] = counts[i] >> 16;
      for (uint32_t i = 0; i < length; ++i) {
        const Bits key = keys[i] ^ kSign;
        by_low[lows[key >> low & mask]++] = {key, i};
      }
      for (uint32_t i = 0; i < length; ++i)
        sorted[highs[by_low[i].key >> high & mask]++] = by_low[i];
      if (!Insert(sorted, length, 2 * length)) return;
      for (uint32_t i = 0; i < length; ++i) {
        keys[i] = sorted[i].key ^ kSign;
        order[i] = sorted[i].position;
      }
      done = true;
    });
    return done;
  }

  // An insertion sort. Returns whether `moves` were enough.
  static bool Insert(Entry* entries, int64_t length, int64_t moves) {
    for (int64_t i = 1; i < length; ++i) {
      if (entries[i - 1].key <= entries[i].key) [[likely]]
        continue;
      const Entry entry = entries[i];
      int64_t j = i;
      for (; j > 0 && entries[j - 1].key > entry.key; --j) entries[j] = entries[j - 1];
      entries[j] = entry;
      if ((moves -= i - j) < 0) return false;
    }
    return true;
  }

  template <class Body>
  void EachPiece(const Body& body) {
    const auto run = [&](int64_t i) {
      body(&counts_[i << most_bits_], length_ * i / pieces_, length_ * (i + 1) / pieces_);
    };
    pieces_ == 1 ? run(0) : ParallelEach(pieces_, run);
  }

  template <class Load, class Store>
  void Pass(int shift, int bits, Load load, Store store) {
    const uint32_t mask = (1 << bits) - 1;
    EachPiece([=](uint32_t* counts, int64_t begin, int64_t end) {
      std::fill_n(counts, mask + 1, 0);
      Vectorised([=] {
        for (int64_t i = begin; i < end; ++i) ++counts[load(i).key >> shift & mask];
      });
    });
    uint32_t *counts = counts_.data(), total = 0;
    if (pieces_ == 1) {
      std::exclusive_scan(counts, counts + mask + 1, counts, 0u);
    } else {
      for (uint32_t digit = 0; digit <= mask; ++digit) {
        for (int64_t i = 0; i < pieces_; ++i) {
          total += std::exchange(counts[i << most_bits_ | digit], total);
        }
      }
    }
    EachPiece([=](uint32_t* places, int64_t begin, int64_t end) {
      Vectorised([=] {
        for (int64_t i = begin; i < end; ++i) {
          const Entry entry = load(i);
          store(places[entry.key >> shift & mask]++, entry);
        }
      });
    });
  }

  const int64_t length_, pieces_;
  const int most_bits_, leading_bits_;
  bool spread_out_;  // Whether the leading bits are expected to tell most keys apart.
  Scratch entries_;
  std::vector<uint32_t> counts_;
};

}  // namespace

template <class Key>
void SortRows(Key* keys, int64_t* order, int64_t rows, int64_t length) {
  if (length <= kShortRow) {
    return ParallelFor(rows, kGrain / 8 / length, [=](int64_t begin, int64_t end) {
      Vectorised([=] {
        for (int64_t at = begin * length; at < end * length; at += length) {
          SortByCounting(keys + at, order + at, length);
        }
      });
    });
  }
  const bool few_rows = rows < ThreadCount() && length >= kGrain;
  ParallelFor(rows, few_rows ? rows : kGrain / 8 / length, [=](int64_t begin, int64_t end) {
    RadixSorter<Key> sorter(length, few_rows ? ThreadCount() : 1);
    for (; begin < end; ++begin) sorter.Sort(keys + begin * length, order + begin * length);
  });
}

template void SortRows(int32_t*, int64_t*, int64_t, int64_t);
template void SortRows(int64_t*, int64_t*, int64_t, int64_t);

}  // namespace sim

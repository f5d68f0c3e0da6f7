#include "simulator/arrays/indices.h"

#include <algorithm>
#include <atomic>
#include <limits>

#include "simulator/arrays/map.h"
#include "simulator/threads/pool.h"

namespace sim {

template <class Index>
void ConfirmIndices(const Index* indices, int64_t count, int64_t limit) {
  const Index last = std::min<int64_t>(limit - 1, std::numeric_limits<Index>::max());
  const auto strays = [=](Index index) { return (index < 0) | (index > last); };
  std::atomic<bool> found = false;
  ParallelFor(count, kGrain, [&](int64_t begin, int64_t end) {
    Vectorised([=, &found] {
      Index any = 0;
      for (int64_t i = begin; i < end; ++i) any |= strays(indices[i]);
      if (any) found = true;
    });
  });
  if (!found) return;
  const Index stray = *std::find_if(indices, indices + count, strays);
  Fault("index " + std::to_string(stray) + " is outside [0, " + std::to_string(limit) + ")");
}

template void ConfirmIndices(const int32_t*, int64_t, int64_t);
template void ConfirmIndices(const int64_t*, int64_t, int64_t);

Indices::Indices(const View& tensor, int64_t limit)
    : count(tensor.size()), values_(count * sizeof(int64_t)) {
  const View dense = View::Dense(values_.as<int64_t>(), ACL_INT64, tensor.shape());
  WithType<kIndices>(tensor.type, [&]<class T>(T) {
    Map<int64_t, T>([](T index) { return index; }, dense, {&tensor, 1});
  });
  ConfirmIndices(data(), count, limit);
}

}  // namespace sim

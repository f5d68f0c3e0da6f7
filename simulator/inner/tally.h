// A count of the kernels that have been launched, or of the calls made, for tests. See
// `Config::tally`. Beside the calls, `unordered_operator` and `unordered_collective` count the work
// whose sums a card would be free to order anew on each run.
#pragma once

#include <span>
#include <string_view>

namespace sim {

void Tally(std::span<const std::string_view> kernels);
void TallyCall(const char* call);

}  // namespace sim

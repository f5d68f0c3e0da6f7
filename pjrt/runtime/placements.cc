#include "pjrt/runtime/placements.h"

#include <algorithm>

namespace npu {
namespace {

constexpr size_t kMostPlacements = 64;  // One function may serve each layer of a model.
constexpr double kMostCredit = 64;
constexpr size_t kFewSlots = 16;
constexpr size_t kScalarBytes = 64;

}  // namespace

Placements::Placements(const Program& program, const StraightRuns& runs)
    : program_(program), one_graph_(runs.cover_the_program), is_result_(program.slot_bytes.size()) {
  for (const Port& result : program.results) is_result_[result.slot] = true;
  // The copies must stay small beside the launches, in number and in bytes.
  double bytes = 0;
  for (const StraightRun& run : runs.all) most_staged_ += run.tasks / 2, bytes += run.bytes;
  if (one_graph_) most_staged_ = std::max(most_staged_, kFewSlots);
  most_staged_bytes_ = std::clamp<double>(bytes / 16, 256 << 10, 64 << 20);
}

bool Placements::IsParameter(size_t slot) const {
  return slot - kFirstParameterSlot < program_.parameters.size();
}

std::shared_ptr<Placement> Placements::For(std::span<char* const> slots) {
  credit_ = std::min(credit_ + 1.0 / 64, kMostCredit);
  const auto match =
      std::ranges::find_if(known_, [&](const auto& each) { return Matches(*each, slots); });
  if (match != known_.end()) {
    std::rotate(known_.begin(), match, match + 1);
    if (!known_.front()->stage) return credit_ < 1 ? nullptr : known_.front();
    credit_ += 0.5;
    return known_.front();
  }
  for (auto each = known_.begin(); each != known_.end(); ++each) {
    const std::shared_ptr<Placement> wider = Widened(**each, slots);
    if (!wider) continue;
    if (credit_ < 1) return nullptr;
    known_.erase(each);
    return known_.emplace_front(wider);
  }
  if (known_.size() == kMostPlacements) known_.pop_back();
  std::vector<char*>& addresses = known_.emplace_front(std::make_shared<Placement>())->addresses;
  addresses.resize(program_.slot_bytes.size());
  for (size_t slot = kFirstParameterSlot; slot < addresses.size(); ++slot) {
    // No graph touches the host's memory.
    if (program_.slot_bytes[slot] > 0 && !program_.pinned[slot]) addresses[slot] = slots[slot];
  }
  return nullptr;
}

bool Placements::Matches(const Placement& placement, std::span<char* const> slots) const {
  return std::equal(placement.addresses.begin(), placement.addresses.end(), slots.begin(),
                    [](char* fixed, char* now) { return fixed == nullptr || fixed == now; });
}

// `placement` with the slots that have moved staged too. Null if that would copy too much.
std::shared_ptr<Placement> Placements::Widened(const Placement& placement,
                                               std::span<char* const> slots) const {
  std::vector<size_t> staged = placement.staged;
  size_t bytes = 0;
  for (size_t slot : staged) bytes += program_.slot_bytes[slot];
  const auto stage = [&](size_t slot, size_t most) {
    const size_t more = program_.slot_bytes[slot];
    if (staged.size() >= most || bytes + more > most_staged_bytes_) return false;
    return staged.push_back(slot), bytes += more, true;
  };
  const std::vector<char*>& fixed = placement.addresses;
  for (size_t slot = 0; slot < fixed.size(); ++slot) {
    if (fixed[slot] && fixed[slot] != slots[slot] && !stage(slot, most_staged_)) return nullptr;
  }
  // New results and scalars kept their addresses only by luck, which would cost another capture.
  for (size_t slot = fixed.size(); one_graph_ && slot-- > 0;) {
    const bool fresh = !IsParameter(slot) || program_.slot_bytes[slot] <= kScalarBytes;
    if (fresh && fixed[slot] && fixed[slot] == slots[slot]) stage(slot, kFewSlots);
  }
  const auto wider = std::make_shared<Placement>();
  wider->addresses = fixed;
  for (size_t slot : staged) wider->addresses[slot] = nullptr;
  wider->staged = std::move(staged);
  return wider;
}

}  // namespace npu

// What a root info stands for: a group in this process, or the way to one in another.
//
// A rank in another process sends each request to a thread beside the group, which takes part in
// its name and sends the outputs back.
#pragma once

#include <memory>

#include "simulator/hccl/member.h"

namespace sim {

HcclRootInfo OpenGroup();

std::unique_ptr<Member> JoinGroup(const HcclRootInfo& info, uint32_t size, uint32_t rank,
                                  int ordinal, Duration patience);

}  // namespace sim

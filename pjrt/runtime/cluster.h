// The cards of all the processes of a job, and the HCCL communicators among them.
#pragma once

#include <map>

#include "pjrt/runtime/clique.h"
#include "pjrt/runtime/device.h"

namespace npu {

class Cluster {
 public:
  struct Member {
    int process;
    Device* card;  // Null in another process.
  };

  // Waits to hear from each of the other processes. `store` may be null if there are none.
  Cluster(const std::vector<Device*>& cards, int process, int processes,
          std::unique_ptr<const KeyValueStore> store);

  // The clique of these members, in this order. A new one has yet to be joined. The caller must
  // have the device threads, and have opened the cards.
  CliquePtr CliqueOf(const std::vector<int>& ids);

  const int process;
  std::vector<Member> members;  // By device id.

 private:
  void DestroyBroken();

  const std::unique_ptr<const KeyValueStore> store_;
  std::string prefix_;
  std::map<std::vector<int>, CliquePtr> cliques_;
};

}  // namespace npu

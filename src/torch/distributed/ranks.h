// The ranks of one process group: their devices, and the connections between their hosts.
#pragma once

#include "torch/distributed/carrier.h"

extern "C" {
#include "runtime/ranks/comm.h"
#include "runtime/ranks/group.h"
}

namespace systolic {

class Ranks {
 public:
  // A plugin that has no links of its own uses the connections of `gloo`, and `device_ids` may then be empty.
  Ranks(c10::intrusive_ptr<c10d::Backend> gloo, std::chrono::milliseconds timeout,
        const std::vector<int64_t> &device_ids);
  Ranks(const Ranks &) = delete;
  Ranks &operator=(const Ranks &) = delete;
  ~Ranks();

  [[nodiscard]] const sy_group &group() const { return *group_; }
  [[nodiscard]] sy_comm *comm() const { return comm_; }

  void shutdown(); // finishes the group's work, or aborts it if the caller has already given up waiting for that
  void abort();    // from any thread

 private:
  std::unique_ptr<Carrier> carrier_;
  sy_comm *comm_ = nullptr;
  sy_group *group_ = nullptr;
};

} // namespace systolic

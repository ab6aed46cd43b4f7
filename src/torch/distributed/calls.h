// The three kinds of call that ranks make: a send, a receive and a collective. Their tensors may be on the CPU.
#pragma once

#include <optional>

#include "torch/core/pending_call.h"

extern "C" {
#include "aten/call/collective.h"
}

namespace systolic {

// A message is the tensor's elements in row-major order. They are read from the device at once.
class Send final : public Pending {
 public:
  Send(const at::Tensor &tensor, int target, int tag);

 private:
  void submit(sy_comm *comm) override { sy_comm_send(comm, &request_); }
  void release() override { elements_.reset(); }

  at::Tensor elements_;
};

class Receive final : public Pending {
 public:
  Receive(const at::Tensor &tensor, int source, int tag);

 private:
  void submit(sy_comm *comm) override { sy_comm_receive(comm, &request_); }
  void deliver() override;
  void release() override;

  at::Tensor target_, elements_;
};

// One or more launches, which are made together when the call's turn has come.
class Collective final : public Pending {
 public:
  explicit Collective(const sy_group &group);

  // The name and the input's type and sizes must be the same on every rank that makes this launch, and all must make
  // the first. The input is taken as it is at this moment.
  void add(const std::string &name, sy_collective collective, const at::Tensor &in, const at::Tensor &out);
  void then_copy(const at::Tensor &from, const at::Tensor &to);
  void copy_later(const at::Tensor &from, const at::Tensor &to); // of a device tensor as it is at this moment
  // Offers one launch that does the work of all the launches and copies that are added after it. It replaces them if
  // every rank offers the same. Returns false if these tensors cannot be offered.
  bool offer_shortcut(const std::string &name, sy_collective collective, const at::Tensor &in, const at::Tensor &out);

 private:
  struct Launch {
    std::string label;
    sy_collective collective;
    at::Tensor source, target;
    sy_tensor from, to;
  };

  sy_error *launch() noexcept;
  sy_error *launch(Launch &each) noexcept;
  void submit(sy_comm *comm) override { sy_comm_collective(comm, &request_); }
  void await_device(std::chrono::milliseconds timeout) override;
  void deliver() override;
  void release() override;

  const sy_group &group_; // outlives the request
  const Session &session_;
  const bool linked_;
  std::vector<Launch> launches_;
  std::optional<Launch> shortcut_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

} // namespace systolic

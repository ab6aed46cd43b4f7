// A call of torch.distributed that ends in the background, and the tensors that it has yet to write.
//
// The communicator's threads run no PyTorch code. What is left to do when a call has ended, its delivery, is done by
// the first thread that waits for it, polls it or uses one of those tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "torch/core/mode.h"

extern "C" {
#include "runtime/ranks/comm.h"
}

namespace systolic {

class Pending : public std::enable_shared_from_this<Pending> {
 public:
  Pending() = default;
  Pending(const Pending &) = delete;
  Pending &operator=(const Pending &) = delete;
  virtual ~Pending() { sy_error_release(request_.error); }

  void start(sy_comm *comm); // the call is kept alive from here until it has been delivered
  void wait(std::chrono::milliseconds timeout);
  bool poll();
  bool has_failed() { return sy_request_poll(&request_) == SY_ENDED && request_.error; }
  int peer() { return !is_collective() && sy_request_poll(&request_) == SY_ENDED ? request_.peer : -1; }
  [[nodiscard]] bool is_collective() const { return request_.launch != nullptr; }

 protected:
  void watch(const sy_tensor &tensor); // makes users of the tensor wait for this call; it precedes start

  virtual void submit(sy_comm *comm) = 0;
  virtual void await_device(std::chrono::milliseconds) {}
  virtual void deliver() {}
  virtual void release() = 0; // lets go of the tensors

  std::string label_;
  sy_request request_{};

 private:
  friend class Register;
  struct Span {
    uintptr_t begin, end; // of cells' addresses
  };
  using Watches = std::multimap<uintptr_t, std::pair<uintptr_t, Pending *>>;

  void await_end(std::chrono::milliseconds timeout);
  bool conclude(); // delivers the call, and returns false if that had been done before
  void raise_failure() const;

  std::vector<Span> spans_;
  std::vector<Watches::iterator> watches_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::mutex concluding_;
  bool concluded_ = false;
};

// While this guard lives, ops run at once and without autograd, whatever mode or recording the thread is in.
class PlainOps {
  c10::impl::ForceDispatchKeyGuard keys_{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  decltype(enter({})) scope_ = enter({});
};

inline std::atomic<bool> any_watched;
// Call one of these before using a tensor, if any are watched. It waits for a collective that is to write there, and
// for a receive whose message is on its way. A receive that has none may be for another part of the tensor, and is left
// alone.
void settle_writes(const sy_tensor &tensor);
void settle_writes(const sy_cell *cell);

void deliver_ended();
void launch_collectives(); // waits until those that this thread has called are among the device's work

} // namespace systolic

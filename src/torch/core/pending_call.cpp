#include "torch/core/pending_call.h"

#include <torch/csrc/utils/pybind.h>

#include <unordered_set>

namespace systolic {
namespace {

using PendingVector = std::vector<std::shared_ptr<Pending>>;

thread_local bool is_delivering;

// Some of PyTorch's calls keep the GIL, and the thread that another rank waits for may need it.
std::optional<py::gil_scoped_release> without_gil() {
  if (!PyGILState_Check()) return std::nullopt;
  return std::optional<py::gil_scoped_release>(std::in_place);
}

} // namespace

// The calls that have been started and not concluded.
class Register {
 public:
  static Register &get() {
    static auto *const instance = new Register; // never destroyed, since it holds tensors
    return *instance;
  }

  static Pending::Span span_of(const sy_tensor &tensor) {
    int64_t last = 0;
    for (int d = 0; d < tensor.rank; d++) {
      if (tensor.sizes[d] == 0) return {};
      last += (tensor.sizes[d] - 1) * tensor.strides[d];
    }
    const int64_t width = sy_dtype_bytes(tensor.dtype);
    const uintptr_t begin = sy_cell_address(tensor.cell) + tensor.offset * width;
    return {begin, begin + (last + 1) * width};
  }

  void start(Pending &call, sy_comm *comm) {
    if (is_crowded()) deliver_ended();
    const std::scoped_lock guard(mutex_);
    calls_.insert(call.shared_from_this());
    for (const auto [begin, end] : call.spans_) {
      call.watches_.push_back(watches_.insert({begin, {end, &call}}));
      longest_ = std::max(longest_, end - begin);
    }
    any_watched = !watches_.empty();
    call.submit(comm);
  }

  void forget(Pending &call) {
    const std::scoped_lock guard(mutex_);
    for (const auto watch : call.watches_) watches_.erase(watch);
    any_watched = !watches_.empty();
    if (!any_watched) longest_ = 0;
    calls_.erase(call.shared_from_this());
    fewest_ = std::min(fewest_, calls_.size());
  }

  void settle(Pending::Span span) {
    if (is_delivering || is_forked() || span.begin == span.end) return;
    for (const auto &call : writers_of(span)) {
      if (!call->is_collective() && sy_request_poll(&call->request_) == SY_WAITING) continue;
      call->await_end({});
      if (call->conclude()) call->raise_failure();
    }
  }

  // A failure is left for the call's handle to report, and a collective's for the next read too.
  void deliver_ended() {
    for (const auto &call : all()) {
      if (sy_request_poll(&call->request_) == SY_ENDED) call->conclude();
    }
    const std::scoped_lock guard(mutex_);
    fewest_ = calls_.size();
  }

  void launch_collectives() {
    for (const auto &call : all()) {
      if (!call->is_collective() || call->caller_ != std::this_thread::get_id()) continue;
      call->await_end({});
      call->conclude();
    }
  }

 private:
  // Nobody concludes a call whose handle was dropped. Looking for those whenever the calls have doubled takes linear
  // time.
  bool is_crowded() {
    const std::scoped_lock guard(mutex_);
    return calls_.size() > 2 * fewest_;
  }

  PendingVector all() {
    const std::scoped_lock guard(mutex_);
    return {calls_.begin(), calls_.end()};
  }

  PendingVector writers_of(Pending::Span span) {
    const std::scoped_lock guard(mutex_);
    PendingVector found;
    for (auto watch = watches_.upper_bound(span.begin - std::min(span.begin, longest_));
         watch != watches_.end() && watch->first < span.end; ++watch) {
      const auto [end, call] = watch->second;
      if (end > span.begin) found.push_back(call->shared_from_this());
    }
    return found;
  }

  std::mutex mutex_;
  std::unordered_set<std::shared_ptr<Pending>> calls_;
  size_t fewest_ = 0; // since the last search for ended ones
  Pending::Watches watches_;
  uintptr_t longest_ = 0;
};

void Pending::watch(const sy_tensor &tensor) { spans_.push_back(Register::span_of(tensor)); }

void Pending::start(sy_comm *comm) {
  session(); // fails in a forked child
  request_.label = label_.c_str();
  Register::get().start(*this, comm);
}

void Pending::await_end(std::chrono::milliseconds timeout) {
  session();
  const auto gil = without_gil();
  check(sy_request_wait(&request_, timeout.count()));
}

bool Pending::conclude() {
  const auto gil = without_gil();
  const std::scoped_lock guard(concluding_);
  if (concluded_) return false;
  std::exception_ptr failure;
  if (!request_.error) {
    const PlainOps plain;
    const auto restore = c10::make_scope_exit([outer = std::exchange(is_delivering, true)] { is_delivering = outer; });
    try {
      deliver();
    } catch (const c10::Error &error) { // unlike an interrupt, it would come again in every call that delivers
      request_.error = sy_errorf(SY_INTERNAL, "%s: %s", request_.label, error.what_without_backtrace());
      failure = std::current_exception();
    }
  }
  concluded_ = true;
  Register::get().forget(*this);
  release();
  if (failure) std::rethrow_exception(failure);
  return true;
}

// A collective's failure is the device's too, which reports it once.
void Pending::raise_failure() const {
  if (!request_.error) return;
  if (is_collective()) synchronize();
  raise(sy_error_clone(request_.error));
}

void Pending::wait(std::chrono::milliseconds timeout) {
  await_end(timeout);
  if (!request_.error) await_device(timeout);
  conclude();
  raise_failure();
}

bool Pending::poll() {
  sy_device *device = session().device;
  if (sy_request_poll(&request_) != SY_ENDED) return false;
  if (request_.error) return true;
  if (is_collective() && !sy_device_idle(device)) return false;
  conclude();
  return true;
}

void settle_writes(const sy_tensor &tensor) { Register::get().settle(Register::span_of(tensor)); }

void settle_writes(const sy_cell *cell) {
  Register::get().settle({sy_cell_address(cell), sy_cell_address(cell) + sy_cell_bytes(cell)});
}

void deliver_ended() { Register::get().deliver_ended(); }

void launch_collectives() {
  if (is_open()) Register::get().launch_collectives();
}

} // namespace systolic

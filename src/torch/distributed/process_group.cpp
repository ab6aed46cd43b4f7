// The "tpu_dist" backend of torch.distributed: each of its calls in terms of the few that the core has.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <atomic>
#include <mutex>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "torch/bindings.h"
#include "torch/distributed/calls.h"
#include "torch/distributed/ranks.h"

namespace systolic {
namespace {

using TensorVector = std::vector<at::Tensor>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

class GroupWork final : public c10d::Work {
 public:
  GroupWork(std::shared_ptr<Ranks> ranks, std::shared_ptr<Pending> call, TensorVector results)
      : ranks_(std::move(ranks)), call_(std::move(call)), results_(std::move(results)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    call_->wait(timeout);
    return true;
  }
  bool isCompleted() override { return call_->poll(); }
  bool isSuccess() const override { return !call_->has_failed(); }
  int sourceRank() const override { return call_->peer(); }
  TensorVector result() override { return results_; }

  // Whatever uses a collective's results on the device waits for them, so the future need not.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    if (!call_->is_collective() || !std::ranges::all_of(results_, &at::Tensor::is_privateuseone)) wait(kNoTimeout);
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(results_);
    return future;
  }

 private:
  std::shared_ptr<Ranks> ranks_; // so that the connections outlast the call
  std::shared_ptr<Pending> call_;
  TensorVector results_;
};

template <typename T>
T &only(std::vector<T> &items) {
  TORCH_CHECK_VALUE(items.size() == 1, "tpu_dist has one device in each process, and was given tensors for ",
                    items.size());
  return items[0];
}

bool all_alike(const TensorVector &tensors) {
  return std::ranges::all_of(tensors, [&](const at::Tensor &each) { return each.sizes() == tensors[0].sizes(); });
}

class ProcessGroup final : public c10d::Backend {
 public:
  ProcessGroup(c10::intrusive_ptr<c10d::Backend> gloo, c10::intrusive_ptr<c10d::Store> store,
               std::chrono::milliseconds timeout)
      : Backend(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        store_(std::move(store)),
        timeout_(timeout) {}

  // The first call opens the plugin.
  const std::shared_ptr<Ranks> &ranks() const {
    if (joined_) return ranks_;
    const std::scoped_lock guard(joining_);
    if (!joined_) {
      ranks_ = std::make_shared<Ranks>(gloo_, timeout_, device_ids());
      gloo_.reset(); // the connections close when the ranks drop them
      joined_ = true;
    }
    return ranks_;
  }

  const std::string getBackendName() const override { return "tpu_dist"; } // NOLINT(readability-const-return-type)
  void shutdown() override {
    if (joined_) ranks_->shutdown();
  }
  void abort() override {
    if (joined_) ranks_->abort();
  }

  WorkPointer allreduce(TensorVector &tensors, const c10d::AllreduceOptions &options) override {
    const Call call = begin();
    for (const at::Tensor &tensor : tensors)
      combine(*call, "all_reduce", SY_ALL_REDUCE, options.reduceOp, tensor, tensor);
    return start(call, tensors);
  }

  WorkPointer allreduce_coalesced(TensorVector &tensors, const c10d::AllreduceCoalescedOptions &options) override {
    return allreduce(tensors, options);
  }

  WorkPointer reduce(TensorVector &tensors, const c10d::ReduceOptions &options) override {
    const Call call = begin();
    reduce_to(*call, "reduce", checked(options.rootRank), options.reduceOp, only(tensors), only(tensors));
    return start(call, tensors);
  }

  WorkPointer broadcast(TensorVector &tensors, const c10d::BroadcastOptions &options) override {
    const Call call = begin();
    broadcast_from(*call, "broadcast", checked(options.rootRank), only(tensors), only(tensors));
    return start(call, tensors);
  }

  WorkPointer _allgather_base(at::Tensor &out, at::Tensor &in, const c10d::AllgatherOptions &options) override {
    TensorVector outs = {out}, ins = {in};
    return allgather_into_tensor_coalesced(outs, ins, options);
  }

  WorkPointer allgather_into_tensor_coalesced(TensorVector &outs, TensorVector &ins,
                                              const c10d::AllgatherOptions &) override {
    const Call call = begin();
    for (size_t i = 0; i < ins.size(); i++) call->add("all_gather", plain(SY_ALL_GATHER), ins[i], outs.at(i));
    return start(call, outs);
  }

  WorkPointer allgather(std::vector<TensorVector> &lists, TensorVector &ins, const c10d::AllgatherOptions &) override {
    const TensorVector &outs = for_each_rank(only(lists));
    const at::Tensor &in = only(ins);
    const Call call = begin();
    if (all_alike(outs)) {
      const at::Tensor joined = at::empty({size_, outs[0].numel()}, outs[0].options().device(our_device()));
      call->add("all_gather", plain(SY_ALL_GATHER), in, joined);
      for (int r = 0; r < size_; r++) call->then_copy(joined[r].view(outs[r].sizes()), outs[r]);
    } else {
      for (int r = 0; r < size_; r++) broadcast_from(*call, "all_gather", r, r == rank_ ? in : outs[r], outs[r]);
    }
    return start(call, outs);
  }

  WorkPointer _reduce_scatter_base(at::Tensor &out, at::Tensor &in,
                                   const c10d::ReduceScatterOptions &options) override {
    TensorVector outs = {out}, ins = {in};
    return reduce_scatter_tensor_coalesced(outs, ins, options);
  }

  WorkPointer reduce_scatter_tensor_coalesced(TensorVector &outs, TensorVector &ins,
                                              const c10d::ReduceScatterOptions &options) override {
    const Call call = begin();
    for (size_t i = 0; i < ins.size(); i++)
      combine(*call, "reduce_scatter", SY_REDUCE_SCATTER, options.reduceOp, ins[i], outs.at(i));
    return start(call, outs);
  }

  WorkPointer reduce_scatter(TensorVector &outs, std::vector<TensorVector> &lists,
                             const c10d::ReduceScatterOptions &options) override {
    const TensorVector &ins = for_each_rank(only(lists));
    const Call call = begin();
    if (all_alike(ins)) {
      combine(*call, "reduce_scatter", SY_REDUCE_SCATTER, options.reduceOp, at::stack(ins), only(outs));
    } else {
      for (int r = 0; r < size_; r++) reduce_to(*call, "reduce_scatter", r, options.reduceOp, ins[r], only(outs));
    }
    return start(call, outs);
  }

  WorkPointer alltoall_base(at::Tensor &out, at::Tensor &in, std::vector<int64_t> &out_sizes,
                            std::vector<int64_t> &in_sizes, const c10d::AllToAllOptions &) override {
    c10d::checkSplitSizes(in_sizes, in, size_);
    c10d::checkSplitSizes(out_sizes, out, size_);
    const auto split = [&](const at::Tensor &tensor, const std::vector<int64_t> &sizes) {
      return sizes.empty() ? tensor.detach().tensor_split(size_) : tensor.detach().split_with_sizes(sizes);
    };
    const Call call = begin();
    if (in_sizes.empty() && out_sizes.empty()) {
      call->add("all_to_all", plain(SY_ALL_TO_ALL), in, out);
    } else {
      // The functional collectives give sizes even for equal parts. A rank knows only its own, so all must agree.
      const TensorVector ins = split(in, in_sizes), outs = split(out, out_sizes);
      const bool is_even = all_alike(ins) && all_alike(outs) && in.sizes() == out.sizes();
      exchange(*call, ins, outs, is_even && call->offer_shortcut("all_to_all", plain(SY_ALL_TO_ALL), in, out));
    }
    return start(call, {out});
  }

  WorkPointer alltoall(TensorVector &outs, TensorVector &ins, const c10d::AllToAllOptions &) override {
    const Call call = begin();
    exchange(*call, for_each_rank(ins), for_each_rank(outs));
    return start(call, outs);
  }

  WorkPointer gather(std::vector<TensorVector> &lists, TensorVector &ins, const c10d::GatherOptions &options) override {
    const int root = checked(options.rootRank);
    const TensorVector outs = rank_ == root ? for_each_rank(only(lists)) : TensorVector(size_);
    const Call call = begin();
    meet(*call, c10::str("gather to rank ", root));
    for (int r = 0; r < size_; r++) move(*call, "gather", r, root, only(ins), outs[r]);
    return start(call, rank_ == root ? outs : TensorVector());
  }

  WorkPointer scatter(TensorVector &outs, std::vector<TensorVector> &lists,
                      const c10d::ScatterOptions &options) override {
    const int root = checked(options.rootRank);
    const TensorVector ins = rank_ == root ? for_each_rank(only(lists)) : TensorVector(size_);
    const Call call = begin();
    meet(*call, c10::str("scatter from rank ", root));
    for (int r = 0; r < size_; r++) move(*call, "scatter", root, r, ins[r], only(outs));
    return start(call, outs);
  }

  WorkPointer send(TensorVector &tensors, int target, int tag) override {
    return start(std::make_shared<Send>(only(tensors), other(target), tag), tensors);
  }

  WorkPointer recv(TensorVector &tensors, int source, int tag) override {
    return start(std::make_shared<Receive>(only(tensors), other(source), tag), tensors);
  }

  WorkPointer recvAnysource(TensorVector &tensors, int tag) override {
    TORCH_CHECK_VALUE(size_ > 1, "there is no other rank to receive from");
    return start(std::make_shared<Receive>(only(tensors), SY_ANY_RANK, tag), tensors);
  }

  WorkPointer barrier(const c10d::BarrierOptions &options) override {
    const Call call = begin();
    meet(*call, "barrier");
    WorkPointer work = start(call, {});
    if (options.asyncOp) return work;
    work->wait();
    synchronize();
    deliver_ended();
    return work;
  }

 private:
  using Call = std::shared_ptr<Collective>;

  static sy_collective plain(sy_collective_kind kind) { return {kind, SY_SUM, 0, 0, nullptr}; }

  // The ids of all the ranks' chips, or none if the plugin has no use for them.
  std::vector<int64_t> device_ids() const {
    std::vector<int64_t> ids;
    if (!sy_device_needs_chip_ids(session().device)) return ids;
    store_->set(c10::str("device/", rank_), std::to_string(sy_chip_id(session().device)));
    for (int r = 0; r < size_; r++) ids.push_back(std::stoll(store_->get_to_str(c10::str("device/", r))));
    return ids;
  }

  Call begin() const { return std::make_shared<Collective>(ranks()->group()); }

  WorkPointer start(const std::shared_ptr<Pending> &call, TensorVector results) const {
    call->start(ranks()->comm());
    return c10::make_intrusive<GroupWork>(ranks_, call, std::move(results));
  }

  int other(int rank) const {
    TORCH_CHECK_VALUE(rank != rank_, "a rank cannot send to itself");
    return checked(rank);
  }

  int checked(int64_t rank) const {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "there is no rank ", rank, " in a group of ", size_);
    return static_cast<int>(rank);
  }

  TensorVector &for_each_rank(TensorVector &tensors) const {
    TORCH_CHECK_VALUE(std::ssize(tensors) == size_, "expected one tensor for each of ", size_, " ranks, not ",
                      tensors.size());
    return tensors;
  }

  // A launch that is the same on every rank, so it also gives the call a name that they can compare.
  static void meet(Collective &call, const std::string &name) {
    const at::Tensor token = at::empty({}, at::TensorOptions(our_device()).dtype(at::kInt));
    call.add(name, plain(SY_ALL_REDUCE), token, token);
  }

  // The products of f16 and bf16 stay in f32 until they have been added.
  static void scale_and_add(Collective &call, const std::string &name, sy_collective_kind kind,
                            const c10d::ReduceOp &op, const at::Tensor &in, const at::Tensor &out) {
    const auto *factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement *>(op.supplement_.get());
    TORCH_CHECK_VALUE(factor, name, ": PREMUL_SUM needs a factor");
    const bool widens = c10::isReducedFloatingType(in.scalar_type()) && out.dtype() == in.dtype();
    const at::Tensor terms = widens ? in.detach().to(at::kFloat) : in.detach();
    const at::Tensor sum = widens ? at::empty(out.sizes(), terms.options().device(our_device())) : out;
    combine(call, name, kind, c10d::ReduceOp::SUM,
            factor->tensor_factor.defined() ? terms * factor->tensor_factor.reshape({}) : terms * factor->double_factor,
            sum);
    if (widens) call.then_copy(sum, out);
  }

  static void combine(Collective &call, const std::string &name, sy_collective_kind kind, const c10d::ReduceOp &op,
                      const at::Tensor &in, const at::Tensor &out) {
    if (op.op_ == c10d::ReduceOp::PREMUL_SUM) return scale_and_add(call, name, kind, op, in, out);
    static_assert(+c10d::ReduceOp::AVG == SY_AVERAGE && +c10d::ReduceOp::MAX == SY_MAXIMUM, "the orders are the same");
    constexpr std::array names = {"sum", "avg", "product", "min", "max"};
    TORCH_CHECK_NOT_IMPLEMENTED(op.op_ < names.size(), name,
                                ": tpu_dist reduces by SUM, AVG, PRODUCT, MIN, MAX or PREMUL_SUM");
    call.add(c10::str(name, " (", names[op.op_], ")"), {kind, static_cast<sy_reduction>(op.op_), 0, 0, nullptr}, in,
             out);
  }

  void reduce_to(Collective &call, const char *name, int root, const c10d::ReduceOp &op, const at::Tensor &in,
                 const at::Tensor &out) const {
    combine(call, c10::str(name, " to rank ", root), SY_ALL_REDUCE, op, in,
            root == rank_ ? out : at::empty(in.sizes(), in.options().device(our_device())));
  }

  static void broadcast_from(Collective &call, const char *name, int root, const at::Tensor &in,
                             const at::Tensor &out) {
    call.add(c10::str(name, " from rank ", root), {SY_BROADCAST, SY_SUM, root, 0, nullptr}, in, out);
  }

  // Sends the source's `in` to the target's `out`. Only those two launch it, so all ranks must take their pairs in one
  // order.
  void move(Collective &call, const char *name, int source, int target, const at::Tensor &in,
            const at::Tensor &out) const {
    if (source == rank_ && target == rank_) {
      out.detach().copy_(in.detach().reshape(out.sizes()));
    } else if (source == rank_ || target == rank_) {
      const at::Tensor &own = source == rank_ ? in : out;
      const at::Tensor unused = at::empty(own.sizes(), own.options().device(our_device()));
      call.add(c10::str(name, " from rank ", source, " to rank ", target),
               {SY_PERMUTE, SY_SUM, source, target, nullptr}, source == rank_ ? in : unused,
               source == rank_ ? unused : out);
    }
  }

  // With a shortcut on offer, the rank's own part is not copied until that has been declined.
  void exchange(Collective &call, const TensorVector &ins, const TensorVector &outs, bool has_shortcut = false) const {
    meet(call, "all_to_all");
    for (int source = 0; source < size_; source++) {
      for (int target = 0; target < size_; target++) {
        if (has_shortcut && source == rank_ && target == rank_) {
          call.copy_later(ins[target], outs[source]);
        } else {
          move(call, "all_to_all", source, target, ins[target], outs[source]);
        }
      }
    }
  }

  mutable c10::intrusive_ptr<c10d::Backend> gloo_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::chrono::milliseconds timeout_;
  mutable std::mutex joining_;
  mutable std::atomic<bool> joined_ = false;
  mutable std::shared_ptr<Ranks> ranks_;
};

} // namespace

void bind_process_group(py::module_ &module) {
  using Pointer = c10::intrusive_ptr<c10d::Backend>;
  module.def(
      "process_group",
      [](const Pointer &gloo, const c10::intrusive_ptr<c10d::Store> &store, std::chrono::milliseconds timeout,
         bool lazily) -> Pointer {
        const auto group = c10::make_intrusive<ProcessGroup>(gloo, store, timeout);
        if (!lazily) group->ranks();
        return group;
      },
      py::call_guard<py::gil_scoped_release>());
}

} // namespace systolic

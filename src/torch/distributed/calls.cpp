#include "torch/distributed/calls.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_real.h>

#include "torch/core/tensor.h"

extern "C" {
#include "aten/aten.h"
}

namespace systolic {
namespace {

bool has_device_elements(const at::Tensor &tensor) { return tensor.is_privateuseone() && tensor.numel() > 0; }

std::string label_of(const std::string &name, const at::Tensor &tensor) {
  std::string label = c10::str(name, " of ", tensor.scalar_type(), tensor.sizes());
  TORCH_CHECK(!graph_scope.capture, label, ": a call between ranks cannot be part of a recorded graph");
  TORCH_CHECK(tensor.layout() == at::kStrided, label, ": sparse tensors are not supported");
  return label;
}

std::string with_tag(int tag) { return tag ? c10::str(" with tag ", tag) : ""; }

bool is_lazy(const at::Tensor &tensor) { return tensor.is_conj() || tensor.is_neg(); }
bool is_message(const at::Tensor &tensor) { return tensor.is_cpu() && tensor.is_contiguous() && !is_lazy(tensor); }
at::Tensor room_for(const at::Tensor &tensor) { return at::empty(tensor.sizes(), tensor.scalar_type()); }

sy_request message(const at::Tensor &elements, int peer, int tag) {
  sy_request request{};
  request.peer = peer;
  request.tag = tag;
  request.data = elements.data_ptr();
  request.bytes = static_cast<int64_t>(elements.nbytes());
  return request;
}

// What the core takes for a tensor: real, on the device, and not empty, since a program that computes nothing is never
// launched, and the other ranks might wait for it.
at::Tensor sendable(const at::Tensor &tensor, int64_t least) {
  const at::Tensor real = tensor.is_complex() ? at::view_as_real(tensor) : tensor.detach();
  return real.numel() ? real.to(our_device()) : at::empty({least}, real.options().device(our_device()));
}

// The same view of another cell, which shares the buffer until one of the two is written.
at::Tensor snapshot(const at::Tensor &tensor) {
  const sy_tensor view = describe(tensor);
  const int64_t bytes = sy_cell_bytes(view.cell), stride = 1;
  const sy_tensor whole = {view.cell, &bytes, &stride, 0, 1, SY_U8};
  sy_cell *cell = nullptr;
  check(sy_aten_snapshot(session().context, &whole, &cell));
  return make_tensor(own_storage(cell), tensor.scalar_type(), tensor.sizes(), tensor.strides(), view.offset);
}

} // namespace

Send::Send(const at::Tensor &tensor, int target, int tag) {
  label_ = c10::str(label_of("send", tensor), " to rank ", target, with_tag(tag));
  const PlainOps plain;
  elements_ = is_message(tensor) ? tensor.detach() : room_for(tensor).copy_(tensor);
  request_ = message(elements_, target, tag);
}

Receive::Receive(const at::Tensor &tensor, int source, int tag) {
  label_ =
      c10::str(label_of("recv", tensor), " from ", source < 0 ? "any rank" : c10::str("rank ", source), with_tag(tag));
  const PlainOps plain;
  at::assert_no_internal_overlap(tensor);
  target_ = tensor.detach();
  elements_ = is_message(target_) ? target_ : room_for(target_);
  request_ = message(elements_, source, tag);
  if (has_device_elements(target_)) watch(describe(target_));
}

// A short message leaves the rest of the tensor as it is.
void Receive::deliver() {
  if (elements_.is_same(target_) || request_.bytes == 0) return;
  if (std::cmp_less(request_.bytes, elements_.nbytes())) {
    const at::Tensor whole = room_for(target_).copy_(target_);
    std::memcpy(whole.data_ptr(), elements_.data_ptr(), request_.bytes);
    elements_ = whole;
  }
  target_.copy_(elements_);
}

void Receive::release() {
  target_.reset();
  elements_.reset();
}

Collective::Collective(const sy_group &group) : group_(group), session_(session()), linked_(group.linked) {
  request_.launch = [](void *self) { return static_cast<Collective *>(self)->launch(); };
  request_.user = this;
}

void Collective::add(const std::string &name, sy_collective collective, const at::Tensor &in, const at::Tensor &out) {
  const std::string label = label_of(name, in);
  TORCH_CHECK(!in.is_complex() || collective.reduction <= SY_AVERAGE, label, ": complex numbers can only be added");
  TORCH_CHECK(!in.numel() == !out.numel(), label, ": the output has ", out.numel(), " elements");
  at::assert_no_internal_overlap(out);
  const bool splits = collective.kind == SY_REDUCE_SCATTER || collective.kind == SY_ALL_TO_ALL;
  const bool joins = collective.kind == SY_ALL_GATHER || collective.kind == SY_ALL_TO_ALL;
  const PlainOps plain;
  at::Tensor source = sendable(in.resolve_conj().resolve_neg(), splits ? group_.size : 1);
  const bool direct = out.is_privateuseone() && !is_lazy(out);
  const at::Tensor result = direct ? out : at::empty(out.sizes(), out.options().device(our_device()));
  const at::Tensor target = sendable(result, joins ? group_.size : 1);
  flush(); // so that this thread hears of the failures of its deferred ops
  if (source.is_alias_of(target)) {
    if (has_device_elements(source)) watch(describe(source));
  } else {
    source = snapshot(source);
  }
  const sy_tensor from = describe(source), to = describe(target);
  if (sy_error *error = sy_collective_check(&group_, &collective, &from, &to)) raise(error, label.c_str());
  launches_.push_back({label, collective, source, target, from, to});
  if (collective.kind != SY_PERMUTE)
    label_ = launches_.size() == 1 ? label : c10::str(launches_[0].label, " and ", launches_.size() - 1, " more");
  if (has_device_elements(target)) watch(describe(target));
  if (!direct) then_copy(result, out);
}

void Collective::then_copy(const at::Tensor &from, const at::Tensor &to) {
  const PlainOps plain;
  copies_.emplace_back(from, to.detach());
  if (has_device_elements(to)) watch(describe(to));
}

void Collective::copy_later(const at::Tensor &from, const at::Tensor &to) { then_copy(snapshot(from), to); }

bool Collective::offer_shortcut(const std::string &name, sy_collective collective, const at::Tensor &in,
                                const at::Tensor &out) {
  const auto is_plain = [](const at::Tensor &tensor) { return has_device_elements(tensor) && !is_lazy(tensor); };
  if (!is_plain(in) || !is_plain(out) || in.is_alias_of(out)) return false;
  add(name, collective, in, out);
  request_.shortcut = std::hash<std::string>{}(launches_.back().label);
  shortcut_ = std::move(launches_.back());
  launches_.pop_back();
  return true;
}

sy_error *Collective::launch(Launch &each) noexcept {
  each.collective.name = each.label.c_str();
  return sy_aten_collective(session_.context, &group_, &each.collective, &each.from, &each.to);
}

sy_error *Collective::launch() noexcept {
  if (request_.takes_shortcut && shortcut_) return launch(*shortcut_);
  for (Launch &each : launches_) SY_TRY(launch(each));
  return nullptr;
}

// The device runs its launches in order, so the results may be used at once. The host waits if there is a timeout, or
// if the plugin uses its connections, so that their failure is raised by the call that failed.
void Collective::await_device(std::chrono::milliseconds timeout) {
  if (timeout.count() > 0) {
    if (sy_error *error = sy_device_wait_at_most(session_.device, timeout.count()))
      raise(error, c10::str("a wait of ", timeout.count(), " ms for ", label_).c_str());
  }
  if (linked_) synchronize();
}

void Collective::deliver() {
  if (request_.takes_shortcut) return;
  for (const auto &[from, to] : copies_) to.copy_(from);
}

void Collective::release() {
  launches_.clear();
  shortcut_.reset();
  copies_.clear();
}

} // namespace systolic

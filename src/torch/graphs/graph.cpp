#include "torch/graphs/graph.h"

#include <ATen/ThreadLocalState.h>

#include <unordered_map>

#include "torch/core/generator.h"
#include "torch/core/mode.h"
#include "torch/core/tensor.h"

extern "C" {
#include "aten/record/capture.h"
}

namespace systolic {
namespace {

std::vector<sy_tensor> describe_all(const Inputs &inputs) {
  std::vector<sy_tensor> described;
  described.reserve(inputs.size());
  for (const at::Tensor *input : inputs) described.push_back(describe(*input));
  return described;
}

at::Tensor pack(const at::Tensor &view) {
  const sy_tensor described = describe(view);
  sy_cell *cell = nullptr;
  check(sy_aten_pack(session().context, &described, &cell));
  return make_tensor(own_storage(cell), view.scalar_type(), view.sizes(), packed_strides(view));
}

void destroy(sy_capture *capture) {
  if (!is_forked()) sy_capture_destroy(capture);
}

} // namespace

Prepared prepare(Inputs inputs) {
  if (graph_scope.capture || graph_scope.deferring) return {};
  Prepared prepared;
  for (size_t i = 0; i < inputs.size(); i++) {
    if (!inputs[i]->is_privateuseone() || inputs[i]->is_conj() || inputs[i]->is_neg()) return {};
    const sy_tensor described = describe(*inputs[i]);
    sy_fit fit = SY_FITS;
    check(sy_capture_fit(&described, &fit));
    if (fit == SY_DOES_NOT_FIT) return {};
    if (fit == SY_FITS_PACKED) prepared.packed.emplace_back(i, at::Tensor());
  }
  for (auto &[index, copy] : prepared.packed) {
    copy = pack(*inputs[index]);
    inputs[index] = &copy;
  }
  prepared.key.push_back(static_cast<char>(sy_precisions_key(current_precisions())));
  if (chosen_options) prepared.key += std::to_string(reinterpret_cast<uintptr_t>(chosen_options));
  const auto append = [](void *key, const void *bytes, size_t count) {
    static_cast<std::string *>(key)->append(static_cast<const char *>(bytes), count);
  };
  check(sy_capture_key(session().context, static_cast<int>(inputs.size()), describe_all(inputs).data(), append,
                       &prepared.key));
  return prepared;
}

struct Graph::Numbering {
  std::unordered_map<const c10::TensorImpl *, size_t> tensors;
  std::unordered_map<const sy_cell *, size_t> storages;
  std::vector<sy_cell *> new_cells;
};

Graph::Graph(const Inputs &inputs, const std::function<Tensors(const Tensors &)> &function)
    : capture_(nullptr, destroy), inputs_(inputs.size()) {
  std::vector<sy_cell *> cells(inputs_);
  sy_capture *capture = nullptr;
  check(sy_capture_begin(session().context, static_cast<int>(inputs_), describe_all(inputs).data(), cells.data(),
                         &capture));
  capture_.reset(capture);
  Tensors stand_ins;
  for (size_t i = 0; i < inputs_; i++) {
    stand_ins.push_back(
        make_tensor(own_storage(cells[i]), inputs[i]->scalar_type(), inputs[i]->sizes(), inputs[i]->strides()));
  }

  const auto scope = enter({.capture = capture});
  // The function may stop half way, inside a region of autocast, vmap or the like.
  const at::ThreadLocalStateGuard modes{at::ThreadLocalState()};
  const Tensors outputs = function(stand_ins);
  Numbering numbering;
  for (size_t i = 0; i < inputs_; i++) {
    const at::Tensor &after = stand_ins[i];
    TORCH_CHECK(cell_of(after.storage()) == cells[i] && after.sizes() == inputs[i]->sizes() &&
                    after.strides() == inputs[i]->strides() && after.storage_offset() == 0,
                "the graph changes the sizes or the storage of an input");
    numbering.tensors.emplace(after.unsafeGetTensorImpl(), i);
    numbering.storages.emplace(cells[i], i);
  }
  for (const at::Tensor &output : outputs) {
    outputs_.push_back(note(output, numbering));
    const size_t storage = numbering.storages.at(cell_of(output.storage()));
    if (storage < inputs_) touched_.push_back(storage);
  }
  new_cells_ = numbering.new_cells.size();
  check(sy_capture_finish(capture, static_cast<int>(new_cells_), numbering.new_cells.data()));
  for (size_t i = 0; i < inputs_; i++) {
    if (sy_capture_writes(capture, static_cast<int>(i))) touched_.push_back(i);
  }
}

size_t Graph::note(const at::Tensor &tensor, Numbering &numbering) {
  const auto known = numbering.tensors.find(tensor.unsafeGetTensorImpl());
  if (known != numbering.tensors.end()) return known->second;
  TORCH_CHECK(tensor.is_privateuseone() && !tensor.is_conj() && !tensor.is_neg(),
              "the graph returns a tensor that is not plain");
  std::optional<size_t> base;
  if (tensor.is_view() && tensor._base().dtype() == tensor.dtype() && tensor._base().is_alias_of(tensor))
    base = note(at::Tensor(tensor._base()), numbering);
  sy_cell *cell = cell_of(tensor.storage());
  const auto [storage, is_new] = numbering.storages.emplace(cell, inputs_ + numbering.new_cells.size());
  if (is_new) numbering.new_cells.push_back(cell);
  made_.push_back({storage->second, base, tensor.scalar_type(), c10::DimVector(tensor.sizes()),
                   c10::DimVector(tensor.strides()), tensor.storage_offset()});
  return numbering.tensors[tensor.unsafeGetTensorImpl()] = inputs_ + made_.size() - 1;
}

int64_t Graph::bytes() const { return sy_capture_bytes(capture_.get()); }

Tensors Graph::run(const Inputs &inputs) const {
  TORCH_CHECK(inputs.size() == inputs_, "the graph takes ", inputs_, " tensors, not ", inputs.size());
  session(); // fails in a forked child
  const std::vector<sy_tensor> described = describe_all(inputs);
  const Draw draw = next_draw(std::nullopt, sy_capture_draws(capture_.get()));
  std::vector<sy_cell *> cells(new_cells_);
  const sy_replay replay = {described.data(), draw.seed, draw.number, cells.data()};
  check(sy_capture_replay(capture_.get(), &replay));
  std::vector<c10::Storage> storages;
  storages.reserve(new_cells_);
  for (sy_cell *cell : cells) storages.push_back(own_storage(cell));
  for (const size_t i : touched_) {
    if (sy_capture_writes(capture_.get(), static_cast<int>(i)) && !inputs[i]->is_inference()) {
      inputs[i]->unsafeGetTensorImpl()->bump_version();
    }
  }

  Tensors made, results;
  made.reserve(made_.size());
  const auto tensor = [&](size_t i) -> const at::Tensor & { return i < inputs_ ? *inputs[i] : made[i - inputs_]; };
  for (const Made &m : made_) {
    const c10::Storage &storage = m.storage < inputs_ ? inputs[m.storage]->storage() : storages[m.storage - inputs_];
    made.push_back(m.base ? tensor(*m.base).as_strided(m.sizes, m.strides, m.offset)
                          : make_tensor(storage, m.dtype, m.sizes, m.strides, m.offset));
  }
  results.reserve(outputs_.size());
  for (const size_t output : outputs_) results.push_back(tensor(output));
  block_if_asked();
  return results;
}

void run_deferred(const std::function<void()> &function) {
  if (graph_scope.capture || graph_scope.deferring) {
    function();
    return;
  }
  flush();
  {
    const auto scope = enter({.deferring = true});
    function();
  }
  flush();
  block_if_asked();
}

} // namespace systolic

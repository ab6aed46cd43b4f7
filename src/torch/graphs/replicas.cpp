// systolic.replicate: a function of tensors, recorded once and run on several chips of this process.
#include <ATen/ops/empty_like.h>
#include <c10/util/ScopeExit.h>
#include <pybind11/functional.h>

#include "torch/bindings.h"
#include "torch/core/generator.h"
#include "torch/core/mode.h"
#include "torch/core/tensor.h"
#include "torch/graphs/graph.h"

extern "C" {
#include "aten/call/collective.h"
#include "aten/record/capture.h"
#include "aten/record/replicate.h"
#include "runtime/replicas/metadata.h"
}

namespace systolic {
namespace {

using IntLists = std::vector<std::vector<int64_t>>;

std::vector<int64_t> replica_devices(const py::dict &attributes) {
  const auto topology = attributes["topology"].cast<std::string>();
  const auto assignment = attributes["device_assignment"].cast<std::vector<int64_t>>();
  const auto marker = attributes["step_marker_location"].cast<std::string>();
  const sy_replication replication = {attributes["num_replicas"].cast<int64_t>(),
                                      attributes["num_cores_per_replica"].cast<int64_t>(),
                                      topology.data(),
                                      topology.size(),
                                      assignment.data(),
                                      assignment.size(),
                                      attributes["use_tpu"].cast<bool>(),
                                      attributes["use_spmd_for_xla_partitioning"].cast<bool>(),
                                      marker.c_str(),
                                      py::len(attributes["computation_shape"]),
                                      py::len(attributes["host_compute_core"]),
                                      py::len(attributes["padding_map"]),
                                      py::len(attributes["tpu_compile_options_proto"])};
  std::vector<int64_t> ids(sy_client_device_count(session().client));
  if (sy_error *error = sy_replication_devices(session().client, &replication, ids.data())) {
    if (sy_error_code(error) != SY_INVALID) raise(error);
    const std::string message = sy_error_message(error);
    sy_error_release(error);
    throw py::value_error(message);
  }
  ids.resize(replication.num_replicas * replication.num_cores_per_replica);
  return ids;
}

std::vector<sy_sharding> to_shardings(const IntLists &lists, size_t count) {
  std::vector<sy_sharding> shardings(count);
  for (size_t i = 0; i < std::min(count, lists.size()); i++) {
    TORCH_CHECK_VALUE(lists[i].size() <= SY_MAX_RANK, "a sharding has too many dimensions");
    shardings[i].rank = static_cast<int>(lists[i].size());
    std::ranges::copy(lists[i], shardings[i].tiles);
  }
  return shardings;
}

// `inputs` and the result have each replica's tensors in turn. The function gives its outputs and their shardings.
Tensors replicate(const std::vector<int64_t> &devices, int cores, const Tensors &inputs,
                  const IntLists &input_shardings,
                  const std::function<std::pair<Tensors, IntLists>(const Tensors &)> &function) {
  TORCH_CHECK(!graph_scope.capture, "replicate cannot be called from a function that is being recorded");
  const size_t replicas = devices.size() / cores, count = inputs.size() / replicas;
  std::vector<sy_tensor> described;
  for (const at::Tensor &input : inputs) described.push_back(describe(input));
  std::vector<sy_cell *> cells(count);
  sy_capture *capture = nullptr;
  check(sy_capture_begin(session().context, static_cast<int>(count), described.data(), cells.data(), &capture));
  const auto destroy_capture = c10::make_scope_exit([capture, count, context = session().context] {
    sy_capture_disown(context, capture, static_cast<int>(count));
    sy_capture_destroy(capture);
  });
  Tensors stand_ins;
  for (size_t i = 0; i < count; i++) {
    stand_ins.push_back(
        make_tensor(own_storage(cells[i]), inputs[i].scalar_type(), inputs[i].sizes(), inputs[i].strides()));
  }
  const auto [outputs, output_shardings] = [&] {
    const auto scope = enter({.capture = capture});
    return function(stand_ins);
  }();

  std::vector<sy_cell *> returned, result_cells;
  Tensors results;
  for (const at::Tensor &output : outputs) returned.push_back(cell_of(output.storage()));
  for (size_t i = 0; i < replicas * outputs.size(); i++) {
    results.push_back(at::empty_like(outputs[i % outputs.size()]));
    result_cells.push_back(cell_of(results.back().storage()));
  }
  const std::vector<sy_sharding> in = to_shardings(input_shardings, count),
                                 out = to_shardings(output_shardings, outputs.size());
  const Draw draw = next_draw(std::nullopt);
  const sy_replicated_call call = {static_cast<int>(replicas),
                                   cores,
                                   devices.data(),
                                   static_cast<int>(count),
                                   static_cast<int>(outputs.size()),
                                   described.data(),
                                   returned.data(),
                                   in.data(),
                                   out.data(),
                                   draw.seed,
                                   draw.number};
  check(sy_capture_replicate(session().context, capture, &call, result_cells.data()));
  block_if_asked();
  return results;
}

at::Tensor cross_replica(sy_collective_kind kind, const std::optional<at::Tensor> &tensor, int dim, int64_t columns,
                         const std::vector<int64_t> &replicas) {
  TORCH_CHECK(graph_scope.capture, "a cross-replica op can only be called from a function under systolic.replicate");
  const sy_cross_replica op = {kind,    SY_SUM,         dim, std::ssize(replicas) / std::max<int64_t>(1, columns),
                               columns, replicas.data()};
  const sy_tensor described = tensor ? describe(*tensor) : sy_tensor{};
  sy_results results;
  check(sy_aten_cross_replica(session().context, graph_scope.capture, &op, tensor ? &described : nullptr, &results));
  return make_tensor(results.items[0]);
}

} // namespace

void bind_replicas(py::module_ &module) {
  py::enum_<sy_collective_kind>(module, "Collective")
      .value("ALL_REDUCE", SY_ALL_REDUCE)
      .value("REDUCE_SCATTER", SY_REDUCE_SCATTER)
      .value("ALL_GATHER", SY_ALL_GATHER)
      .value("ALL_TO_ALL", SY_ALL_TO_ALL)
      .value("PERMUTE", SY_PERMUTE)
      .value("REPLICA_ID", SY_REPLICA_ID);
  module.def("replica_devices", replica_devices);
  module.def("replicate", replicate, py::call_guard<py::gil_scoped_release>());
  module.def("cross_replica", cross_replica, py::call_guard<py::gil_scoped_release>());
}

} // namespace systolic

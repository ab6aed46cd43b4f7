// The Python module systolic._C. The rest of torch.tpu goes through torch.accelerator.
#include <pybind11/functional.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <map>

#include "torch/bindings.h"
#include "torch/core/cache.h"
#include "torch/core/generator.h"
#include "torch/core/mode.h"
#include "torch/core/threads.h"
#include "torch/device/device.h"
#include "torch/graphs/graph.h"
#include "torch/ops/registration.h"
#include "torch/ops/schemas.h"

namespace systolic {
namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

void register_backend() {
  register_device();
  register_storage_ops();
  register_transfer_ops();
  register_lowered_ops();
  if (!is_changed("linear") && !is_changed("linear_backward")) register_linear_autograd();
  register_foreach_ops();
  // PyTorch has no kernel of its own for this op. Without a choice, it builds attention from products and softmax.
  const std::string fused = "_scaled_dot_product_fused_attention_overrideable";
  if (!is_changed(fused) && !is_changed(fused + "_backward")) register_attention_choice();
  register_derivatives();
  register_autocast();
  register_fallback();
}

// In bytes, since a path need not be UTF-8.
py::dict info() {
  const sy_plugin *plugin = sy_client_plugin(session().client);
  py::dict facts;
  facts["plugin"] = py::bytes(plugin->name);
  facts["library"] = py::bytes(plugin->library);
  facts["reason"] = py::bytes(plugin->reason);
  facts["devices"] = py::bytes(std::to_string(sy_client_device_count(session().client)));
  int count = 0;
  const sy_property *properties = sy_device_properties(session().device, &count);
  for (int i = 0; i < count; i++) facts[properties[i].name] = py::bytes(properties[i].value);
  return facts;
}

using Counts = std::map<std::string, int64_t>;

Counts stats() {
  Counts counts;
  for (int i = 0; i < SY_COUNTERS; i++)
    counts[sy_counter_name(static_cast<sy_counter>(i))] = sy_counter_value(static_cast<sy_counter>(i));
  return counts;
}

Counts compiled_ops() {
  Counts counts;
  const auto add = [](void *user, const char *name, int64_t count) { (*static_cast<Counts *>(user))[name] = count; };
  if (is_open()) sy_context_visit_compiled(session().context, add, &counts);
  return counts;
}

Inputs borrow(const py::list &tensors) {
  Inputs inputs;
  inputs.reserve(tensors.size());
  for (const py::handle tensor : tensors) {
    TORCH_CHECK_TYPE(THPVariable_Check(tensor.ptr()), "expected a list of tensors");
    inputs.push_back(&THPVariable_Unpack(tensor.ptr()));
  }
  return inputs;
}

// Calls `function` on the tensors without the GIL, since it may wait for the device.
template <typename Function>
auto with_inputs(const py::list &tensors, Function function) {
  const Inputs inputs = borrow(tensors);
  const py::gil_scoped_release released;
  return function(inputs);
}

void bind_graphs(py::module_ &module) {
  module.def("prepare", [](const py::list &tensors) {
    const Prepared prepared = with_inputs(tensors, prepare);
    return std::pair(py::bytes(prepared.key), prepared.packed);
  });
  py::class_<Graph>(module, "Graph")
      .def(py::init([](const py::list &tensors, const std::function<Tensors(const Tensors &)> &function) {
        return with_inputs(tensors, [&](const Inputs &inputs) { return std::make_unique<Graph>(inputs, function); });
      }))
      .def("run",
           [](const Graph &graph, const py::list &tensors) {
             return with_inputs(tensors, [&](const Inputs &inputs) { return graph.run(inputs); });
           })
      .def_property_readonly("touched", &Graph::touched)
      .def_property_readonly("nbytes", &Graph::bytes);
  // A compiled graph keeps between 4 and 128 programs, as many as the device's bound in bytes allows.
  py::class_<Cache<py::object>>(module, "GraphCache")
      .def(py::init())
      .def("find", &Cache<py::object>::find)
      .def("put", [](Cache<py::object> &cache, std::string_view key, py::object value, int64_t bytes) {
        cache.put(key, std::move(value), bytes, {sy_context_cache_bound(session().context), 4, 128});
      });
  module.def("flush", flush, WithoutGil());
  module.def("run_deferred", run_deferred, WithoutGil());
}

} // namespace
} // namespace systolic

PYBIND11_MODULE(_C, module) { // NOLINT(bugprone-reserved-identifier)
  using namespace systolic;
  module.def("configure", configure);
  module.def("register", register_backend);
  module.def("dismiss_threads", dismiss_threads);
  module.def("is_compiling", sy_is_compiling);
  module.def("exchange_precision", [](std::optional<int> level) -> std::optional<int> {
    return std::exchange(chosen_precision, level ? std::optional(static_cast<sy_precision>(*level)) : std::nullopt);
  });
  module.def("info", info);
  module.def("stats", stats);
  module.def("compiled_ops", compiled_ops, WithoutGil());
  module.def("default_generator", [] { return default_generator(); });
  module.def("device_index", [] { return static_cast<int>(our_device().index()); });
  module.def("tpu_chip_count", tpu_chip_count);
  module.def("is_open", is_open);
  module.def("is_forked", is_forked);
  module.def("eager_mode", [] { return static_cast<int>(eager_mode.load()); });
  module.def(
      "set_eager_mode",
      [](uint8_t mode) {
        eager_mode = static_cast<EagerMode>(mode);
        flush();
      },
      WithoutGil());
  bind_backward(module);
  bind_checks(module);
  bind_chips(module);
  bind_graphs(module);
  bind_engines(module);
  bind_kernels(module);
  bind_process_group(module);
  bind_replicas(module);
  bind_schemas(module);
}

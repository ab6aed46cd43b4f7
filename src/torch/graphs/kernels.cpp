// What Python needs for kernels that JAX exports, and for the user's compiler options.
#include <map>

#include "torch/bindings.h"
#include "torch/core/mode.h"
#include "torch/core/tensor.h"
#include "torch/graphs/graph.h"

extern "C" {
#include "aten/call/exported.h"
#include "runtime/client/compile.h"
#include "runtime/kernels/exporter.h"
}

namespace systolic {
namespace {

void configure_exporter(const std::vector<std::string> &command, const std::string &identity) {
  std::vector<const char *> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](const std::string &word) { return word.c_str(); });
  check(sy_exporter_configure(words.data(), identity.c_str()));
}

// Whether programs run on a TPU, whether they are dumped for one, and the name of that chip if it is known.
std::tuple<bool, bool, const char *> tpu_targets() {
  const sy_target *own = sy_device_target(session().device), *dumped = sy_device_dump_target(session().device);
  const sy_chip *chip = own->tpu || !dumped ? own->tpu : dumped->tpu;
  return {own->kind == SY_TARGET_TPU, dumped && dumped->kind == SY_TARGET_TPU, chip ? chip->name : nullptr};
}

void call_exported(std::string_view native, std::string_view interpreted, const Tensors &inputs,
                   const Tensors &outputs) {
  std::vector<sy_tensor> tensors;
  for (const Tensors *list : {&inputs, &outputs}) std::ranges::transform(*list, std::back_inserter(tensors), describe);
  sy_call settings{};
  settings.options = chosen_options;
  settings.timing = current_timing();
  settings.capture = graph_scope.capture;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): each pointer goes with its size
  const sy_exported function = {{native.data(), native.size()}, {interpreted.data(), interpreted.size()}};
  check(sy_aten_call_exported(session().context, &settings, &function, static_cast<int>(inputs.size()),
                              static_cast<int>(outputs.size()), tensors.data()));
  block_if_asked();
}

// The map's order makes equal sets of options equal lists.
void set_compiler_options(const std::map<std::string, std::string> &options) {
  std::vector<sy_option> list;
  list.reserve(options.size());
  for (const auto &[name, value] : options) list.push_back({name.c_str(), value.c_str()});
  const sy_user_options *interned = nullptr;
  if (sy_error *error = sy_user_options_intern(static_cast<int>(list.size()), list.data(), &interned)) {
    const std::string message = sy_error_message(error);
    sy_error_release(error);
    throw py::value_error(message);
  }
  chosen_options = interned;
}

} // namespace

void bind_kernels(py::module_ &module) {
  module.def("configure_exporter", configure_exporter);
  module.def("tpu_targets", tpu_targets);
  module.def("call_exported", call_exported, py::call_guard<py::gil_scoped_release>());
  module.def("set_compiler_options", set_compiler_options);
}

} // namespace systolic

#include "torch/ops/schemas.h"

#include <cstring>
#include <map>
#include <set>

#include "torch/bindings.h"
#include "torch/core/session.h"

extern "C" {
#include "engine/engine.h"
}

namespace systolic {
namespace {

std::set<std::string> &changed_ops() {
  static auto *const names = new std::set<std::string>;
  return *names;
}

std::string spell_type(const c10::Argument &argument) {
  std::string type = argument.real_type()->str();
  return type.starts_with("SymInt") ? type.replace(0, std::strlen("SymInt"), "int") : type;
}

// The schema in the notation of the op table. Defaults are left out, since a boxed kernel is given every argument.
std::optional<std::string> spell_schema(const std::string &name) {
  const std::optional<c10::OperatorHandle> op = find_op(name);
  if (!op) return std::nullopt;
  std::string parameters, results;
  for (const c10::Argument &argument : op->schema().arguments()) {
    const bool written = argument.alias_info() && argument.alias_info()->isWrite();
    parameters += (parameters.empty() ? "" : ", ") + spell_type(argument) + (written ? "! " : " ") + argument.name();
  }
  for (const c10::Argument &result : op->schema().returns())
    results += (results.empty() ? "" : ", ") + spell_type(result);
  return results == "Tensor" ? parameters : parameters + " -> (" + results + ")";
}

// Every op of the core by name: the lowered ones, and those that only engines have.
std::map<std::string, std::string> declarations() {
  std::map<std::string, std::string> all;
  for (int i = 0; const sy_schema *schema = sy_engine_op_at(i); i++) all[schema->name] = schema->declaration;
  for (int i = 0; const sy_aten_op *op = sy_aten_op_at(i); i++) all[op->schema->name] = op->declaration;
  return all;
}

} // namespace

std::optional<c10::OperatorHandle> find_op(const std::string &name) {
  const std::string qualified = name.find("::") == std::string::npos ? "aten::" + name : name;
  const size_t dot = qualified.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {qualified.substr(0, dot), dot == std::string::npos ? "" : qualified.substr(dot + 1)});
}

bool is_changed(const std::string &name) { return changed_ops().contains(name); }

void bind_schemas(py::module_ &module) {
  module.def("pytorch_schema", spell_schema);
  module.def("declarations", declarations);
  module.def("declaration_accepts", sy_declaration_accepts);
  module.def("engine_runs", [](const std::string &op) { return sy_engine_op_named(op.c_str()) && !is_changed(op); });
  module.def("set_changed_ops", [](std::set<std::string> names) { changed_ops() = std::move(names); });
}

} // namespace systolic

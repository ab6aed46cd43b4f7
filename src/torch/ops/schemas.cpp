#include "torch/ops/schemas.h"

#include <set>
#include <sstream>

#include "torch/bindings.h"
#include "torch/device/session.h"

namespace systolic {
namespace {

std::set<std::string> &changed_ops() {
  static auto *const names = new std::set<std::string>;
  return *names;
}

std::string spell(c10::ArrayRef<c10::Argument> arguments, bool named) {
  std::string text;
  for (const c10::Argument &argument : arguments) {
    text += (text.empty() ? "" : ", ") + argument.real_type()->str();
    if (argument.alias_info() && argument.alias_info()->isWrite()) text += '!';
    if (named) text += ' ' + argument.name();
  }
  return text;
}

// All of a schema that a lowering relies on. Defaults are left out, since a boxed kernel is given every argument.
std::optional<std::string> signature_of(const std::string &name) {
  const std::optional<c10::OperatorHandle> op = find_op(name);
  if (!op) return std::nullopt;
  return c10::str("(", spell(op->schema().arguments(), true), ") -> (", spell(op->schema().returns(), false), ")");
}

std::vector<std::string> lowered_ops() {
  std::vector<std::string> all;
  for (int row = 0; const sy_aten_op *op = sy_aten_op_at(row); row++) {
    std::istringstream names(op->names);
    for (std::string name; names >> name;) all.push_back(name);
  }
  return all;
}

} // namespace

std::optional<c10::OperatorHandle> find_op(const std::string &name) {
  const size_t dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {"aten::" + name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
}

bool is_changed(const std::string &name) { return changed_ops().contains(name); }

void bind_schemas(py::module_ &module) {
  module.def("signature", signature_of);
  module.def("lowered_ops", lowered_ops);
  module.def("set_changed_ops", [](std::set<std::string> names) { changed_ops() = std::move(names); });
}

} // namespace systolic

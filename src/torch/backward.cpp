// Whether a backward pass concerns this device.
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/autograd/python_function.h>
#include <torch/csrc/autograd/python_variable.h>

#include <unordered_set>

#include "torch/bindings.h"
#include "torch/session.h"

namespace systolic {
namespace {

// The node of a tensor or of a GradientEdge. Null for a leaf, and for whatever autograd is going to refuse.
torch::autograd::Node *root_node(py::handle root) {
  if (THPVariable_Check(root.ptr())) return THPVariable_Unpack(root.ptr()).grad_fn().get();
  const py::object node = py::getattr(root, "node", py::none());
  if (THPFunction_Check(node.ptr())) return reinterpret_cast<THPFunction *>(node.ptr())->cdata.get();
  if (!torch::autograd::THPCppFunction_Check(node.ptr())) return nullptr;
  return reinterpret_cast<torch::autograd::THPCppFunction *>(node.ptr())->cdata.get();
}

bool backward_reaches_device(const py::iterable &roots) {
  std::vector<torch::autograd::Node *> pending;
  for (const py::handle root : roots) {
    if (THPVariable_Check(root.ptr()) && THPVariable_Unpack(root.ptr()).is_privateuseone()) return true;
    pending.push_back(root_node(root));
  }
  std::unordered_set<const torch::autograd::Node *> seen{nullptr};
  while (!pending.empty()) {
    torch::autograd::Node *node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    if (node->device().type() == kTpu) return true;
    for (const torch::autograd::Edge &edge : node->next_edges()) pending.push_back(edge.function.get());
  }
  return false;
}

} // namespace

void bind_backward(py::module_ &module) { module.def("backward_reaches_device", backward_reaches_device); }

} // namespace systolic

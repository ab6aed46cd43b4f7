// Whether a backward pass concerns this device, and when autograd starts its threads for it.
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/autograd/python_function.h>
#include <torch/csrc/autograd/python_variable.h>

#include <unordered_set>

#include "torch/bindings.h"
#include "torch/core/autograd_threads.h"
#include "torch/core/session.h"

namespace systolic {
namespace {

// Only the first call in a process has any effect, and only if no pass has come before it.
void start_autograd() {
  if (is_open()) return;
  start_autograd_without_device();
  if (is_open()) start_deferred_autograd_threads(); // another thread has opened it meanwhile
}

// Before PyTorch 2.13, a Python function refers to its node weakly.
torch::autograd::Node *node_in(const auto &pointer) {
  if constexpr (requires { pointer.lock(); }) {
    return pointer.lock().get();
  } else {
    return pointer.get();
  }
}

// Returns the node of a tensor or of a GradientEdge. It is null for a leaf, and for a root that autograd will refuse.
torch::autograd::Node *root_node(py::handle root) {
  if (THPVariable_Check(root.ptr())) return THPVariable_Unpack(root.ptr()).grad_fn().get();
  const py::object node = py::getattr(root, "node", py::none());
  if (THPFunction_Check(node.ptr())) return node_in(reinterpret_cast<THPFunction *>(node.ptr())->cdata);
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

void bind_backward(py::module_ &module) {
  module.def("backward_reaches_device", backward_reaches_device);
  module.def("start_autograd", start_autograd);
}

} // namespace systolic

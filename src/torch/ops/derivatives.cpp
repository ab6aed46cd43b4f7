// Sends a fused op to Python when autograd's formula for it would raise an error: for forward mode, and for attention's
// second derivative. Every other call goes on to that formula.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/utils/pybind.h>

#include "torch/ops/registration.h"
#include "torch/ops/schemas.h"

namespace torch::jit {
py::object toPyObject(c10::IValue ivalue); // NOLINT(readability-redundant-declaration): as in decompose.cpp
}

namespace systolic {
namespace {

void differentiate_in_python(const c10::FunctionSchema &schema, bool has_tangent, torch::jit::Stack &stack) {
  const py::gil_scoped_acquire gil;
  const size_t count = schema.arguments().size();
  py::list positional;
  const py::dict named;
  for (size_t i = 0; i < count; i++) {
    const py::object value = torch::jit::toPyObject(torch::jit::peek(stack, i, count));
    if (schema.arguments()[i].kwarg_only()) {
      named[schema.arguments()[i].name().c_str()] = value;
    } else {
      positional.append(value);
    }
  }
  const py::tuple results = py::module_::import("systolic.adapters.torch.func")
                                .attr("differentiate")(schema.name(), has_tangent, positional, named);
  torch::jit::drop(stack, count);
  for (const py::handle result : results) {
    if (py::isinstance<py::int_>(result)) {
      stack.emplace_back(result.cast<int64_t>());
    } else {
      stack.emplace_back(result.is_none() ? at::Tensor() : result.cast<at::Tensor>());
    }
  }
}

template <bool kHasReverseMode>
void differentiate(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  bool has_tangent = false, requires_grad = false;
  for (const c10::IValue &value : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    has_tangent = has_tangent || value.toTensor()._fw_grad(/*level=*/0).defined();
    requires_grad = requires_grad || value.toTensor().requires_grad();
  }
  if (has_tangent || (!kHasReverseMode && requires_grad && c10::GradMode::is_enabled())) {
    differentiate_in_python(op.schema(), has_tangent, *stack);
  } else {
    op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
  }
}

} // namespace

void register_derivatives() {
  torch::Library &aten = library(c10::DispatchKey::AutogradPrivateUse1);
  for (const char *name : {"_fused_rms_norm_backward", "_native_multi_head_attention", "_transformer_encoder_layer_fwd",
                           "_scaled_dot_product_fused_attention_overrideable", "linear_backward"}) {
    offer(aten, name, torch::CppFunction::makeFromBoxedFunction<&differentiate<true>>());
  }
  offer(aten, "_scaled_dot_product_fused_attention_overrideable_backward",
        torch::CppFunction::makeFromBoxedFunction<&differentiate<false>>());
}

} // namespace systolic

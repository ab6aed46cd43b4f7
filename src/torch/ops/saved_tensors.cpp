#include "torch/ops/saved_tensors.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/alias.h>
#include <ATen/ops/linear_native.h>
#include <ATen/ops/linear_ops.h>

#include "torch/ops/registration.h"
#include "torch/ops/schemas.h"

namespace systolic {
namespace {

bool has_tangent(const at::Tensor &tensor) { return tensor.defined() && tensor._fw_grad(/*level=*/0).defined(); }

bool needs_gradient(const at::Tensor &tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

// A backend that lowers `linear` gets PyTorch's formula for it, whose backward pass is one op. That formula has no
// forward mode and always saves both operands, so it serves only where each is needed for the other's gradient.
at::Tensor linear(c10::DispatchKeySet keys, const at::Tensor &input, const at::Tensor &weight,
                  const std::optional<at::Tensor> &bias) {
  const at::Tensor none, &addend = bias ? *bias : none;
  const bool forward_mode = has_tangent(input) || has_tangent(weight) || has_tangent(addend);
  if (!forward_mode && !needs_gradient(input) && !needs_gradient(weight) && !needs_gradient(addend)) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return at::_ops::linear::redispatch(keys & c10::after_autograd_keyset, input, weight, bias);
  }
  if (forward_mode || weight.dim() != 2 || !needs_gradient(input) || !needs_gradient(weight)) {
    // Only a contiguous input is folded into one matrix product, with the bias in it.
    return at::native::linear(input.dim() > 2 ? input.contiguous() : input, weight, bias);
  }
  static const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::linear", "");
  torch::jit::Stack stack{view_if_leaf(input), view_if_leaf(weight), bias};
  op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, stack);
  return std::move(stack.back()).toTensor();
}

} // namespace

at::Tensor view_if_leaf(const at::Tensor &tensor) {
  const bool is_plain = tensor.defined() && tensor.is_privateuseone() && tensor.layout() == at::kStrided &&
                        !tensor.key_set().has(c10::DispatchKey::Python); // a subclass need not offer views
  return is_plain && c10::GradMode::is_enabled() && tensor.is_leaf() ? at::alias(tensor) : tensor;
}

void register_linear_autograd() { offer(library(c10::DispatchKey::AutogradPrivateUse1), "linear", TORCH_FN(linear)); }

} // namespace systolic

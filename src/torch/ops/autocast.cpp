// torch.autocast("tpu"), with the lists of ops that PyTorch keeps for its own accelerators.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/ops/registration.h"
#include "torch/ops/saved_tensors.h"

namespace systolic {
namespace {

// A weight that already has autocast's type is passed as a view, so that autograd never saves the parameter itself.
// Layerwise casting narrows that again before the backward pass.
void run_narrowed(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  const auto narrow = [](const auto &tensors) {
    return at::autocast::cached_cast(at::autocast::get_autocast_dtype(at::kPrivateUse1), tensors, at::kPrivateUse1);
  };
  for (size_t i = stack->size() - op.schema().arguments().size(); i < stack->size(); i++) {
    c10::IValue &value = (*stack)[i];
    if (value.isTensor()) {
      value = view_if_leaf(narrow(value.toTensor()));
    } else if (value.isTensorList()) {
      value = narrow(at::TensorList(value.toTensorVector()));
    }
  }
  op.callBoxed(stack);
}

} // namespace

void register_autocast() {
  using namespace at;
  using namespace at::autocast;
  set_autocast_dtype(kPrivateUse1, kBFloat16);
  library(DispatchKey::AutocastPrivateUse1, "_").fallback(torch::CppFunction::makeFallthrough());
  torch::Library &m = library(DispatchKey::AutocastPrivateUse1); // the name that PyTorch's macros use

#define SY_NARROWED(op, ...) \
  m.impl(#op __VA_OPT__("." #__VA_ARGS__), torch::CppFunction::makeFromBoxedFunction<&run_narrowed>());
#define SY_WIDENED(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define SY_WIDENED_UNLESS_TOLD(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define SY_PROMOTED(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)
  AT_FORALL_LOWER_PRECISION_FP(SY_NARROWED)
  AT_FORALL_FP32(SY_WIDENED)
  AT_FORALL_FP32_SET_OPT_DTYPE(SY_WIDENED_UNLESS_TOLD)
  AT_FORALL_PROMOTE(SY_PROMOTED)
}

} // namespace systolic

// torch.autocast("tpu"), with the lists of ops that PyTorch keeps for its own accelerators.
#include <ATen/autocast_mode.h>

#include "torch/backend.h"

namespace systolic {

void register_autocast() {
  using namespace at;
  using namespace at::autocast;
  set_autocast_dtype(kPrivateUse1, kBFloat16);
  library(DispatchKey::AutocastPrivateUse1, "_").fallback(torch::CppFunction::makeFallthrough());
  torch::Library &m = library(DispatchKey::AutocastPrivateUse1); // the name that PyTorch's macros use

#define SY_NARROWED(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define SY_WIDENED(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define SY_WIDENED_UNLESS_TOLD(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define SY_PROMOTED(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)
  AT_FORALL_LOWER_PRECISION_FP(SY_NARROWED)
  AT_FORALL_FP32(SY_WIDENED)
  AT_FORALL_FP32_SET_OPT_DTYPE(SY_WIDENED_UNLESS_TOLD)
  AT_FORALL_PROMOTE(SY_PROMOTED)
}

} // namespace systolic

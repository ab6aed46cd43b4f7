// Tells scaled_dot_product_attention when to take the fused op. Otherwise PyTorch builds it from products and softmax.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include "torch/ops/registration.h"

namespace systolic {
namespace {

// A script that names CUDA's kernels is asking for a fused one, and ours stands for each of them.
bool is_fusion_enabled() {
  const at::Context &context = at::globalContext();
  return context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP() ||
         context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP();
}

int64_t choose(const at::Tensor &query, const at::Tensor &key, const at::Tensor &value,
               const std::optional<at::Tensor> &, double dropout, bool, std::optional<double>, bool grouped) {
  const bool fused = is_fusion_enabled() && dropout == 0 && query.is_floating_point() && query.dim() == 4 &&
                     key.dim() == 4 && value.dim() == 4 && key.sym_numel() > 0 &&
                     query.sym_size(0) == key.sym_size(0) &&
                     key.sym_sizes().slice(0, 3) == value.sym_sizes().slice(0, 3) &&
                     (grouped ? query.sym_size(1) % key.sym_size(1) == 0 : query.sym_size(1) == key.sym_size(1));
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

} // namespace

void register_attention_choice() {
  torch::Library &aten = library();
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose);
  aten.impl("_fused_sdp_choice", TORCH_FN(choose));
}

} // namespace systolic

// Copies between the CPU and the device, and the ops that read an answer back.
#include <ATen/ops/_local_scalar_dense.h>
#include <ATen/ops/empty_strided.h>

#include "torch/core/tensor.h"
#include "torch/ops/fallback.h"
#include "torch/ops/registration.h"
#include "torch/ops/schemas.h"

namespace systolic {
namespace {

bool same_flags(const at::Tensor &a, const at::Tensor &b) {
  return a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

// Returns a CPU tensor in the packed layout of `device`. That is `host` itself if it already has that layout.
at::Tensor staging_for(const at::Tensor &device, const at::Tensor &host) {
  const c10::DimVector strides = packed_strides(device);
  bool fits =
      host.is_cpu() && host.dtype() == device.dtype() && host.sizes() == device.sizes() && same_flags(host, device);
  for (int64_t d = 0; fits && d < device.dim(); d++) fits = device.size(d) == 1 || host.stride(d) == strides[d];
  if (fits) return host;
  at::Tensor staging = at::empty_strided(device.sizes(), strides, device.options().device(c10::kCPU));
  staging._set_conj(device.is_conj());
  staging._set_neg(device.is_neg());
  return staging;
}

void upload(const at::Tensor &from, const at::Tensor &to) {
  const at::Tensor staging = staging_for(to, from);
  if (!staging.is_same(from)) staging.copy_(from);
  const sy_tensor described = describe(to);
  check(sy_aten_upload(session().context, &described, staging.const_data_ptr()));
}

void download(const at::Tensor &from, const at::Tensor &to) {
  const at::Tensor staging = staging_for(from, to);
  const sy_tensor described = describe(from);
  check(sy_aten_download(session().context, &described, staging.mutable_data_ptr()));
  if (!staging.is_same(to)) to.copy_(staging);
}

// A copy within the device comes here only if its lowering declined it.
void copy_unlowered(const at::Tensor &from, const at::Tensor &to) {
  note_fallback("aten::copy_", "its lowering declined these tensors");
  upload(from.cpu(), to);
}

at::Tensor copy_from(const at::Tensor &from, const at::Tensor &to, bool) {
  if (!to.is_privateuseone()) {
    download(from, to);
  } else if (!from.is_privateuseone()) {
    upload(from, to);
  } else {
    copy_unlowered(from, to);
  }
  return to;
}

at::Tensor copy_from_and_resize(const at::Tensor &from, const at::Tensor &to) {
  return to.resize_(from.sizes()).copy_(from);
}

at::Scalar read_scalar(const at::Tensor &self) {
  TORCH_CHECK(self.numel() > 0, "an empty tensor has no scalar value");
  return at::_local_scalar_dense(self.as_strided({}, {}).cpu());
}

bool equal(const at::Tensor &self, const at::Tensor &other) {
  TORCH_CHECK(self.device() == other.device(), "Expected all tensors to be on the same device, but found ",
              self.device(), " and ", other.device());
  return self.sizes() == other.sizes() && self.eq(other).all().item<bool>();
}

} // namespace

void register_transfer_ops() {
  torch::Library &aten = library();
  offer(aten, "_copy_from", TORCH_FN(copy_from));
  offer(aten, "_copy_from_and_resize", TORCH_FN(copy_from_and_resize));
  offer(aten, "_local_scalar_dense", TORCH_FN(read_scalar));
  offer(aten, "equal", TORCH_FN(equal));
  // Resolving a lazy conjugate or negation is itself a copy, so copies must be given such tensors as they are.
  for (const c10::DispatchKey key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    for (const char *copy : {"_copy_from", "_to_copy"}) library(key).impl(copy, torch::CppFunction::makeFallthrough());
  }
}

} // namespace systolic

// Ops that only create, view or resize a tensor. None of them launches a program, unless a storage with contents grows.
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>

#include "torch/core/tensor.h"
#include "torch/ops/registration.h"
#include "torch/ops/schemas.h"
#include "torch/ops/storage.h"

namespace systolic {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

c10::ScalarType checked_options(std::optional<c10::ScalarType> dtype, std::optional<c10::Device> device,
                                std::optional<bool> pinned) {
  check_device(device);
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::ScalarType type = c10::dtype_or_default(dtype);
  to_dtype(type);
  return type;
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype, std::optional<c10::Layout>,
                 std::optional<c10::Device> device, std::optional<bool> pinned,
                 std::optional<c10::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, allocator(), kKeys, checked_options(dtype, device, pinned), format);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout>, std::optional<c10::Device> device, std::optional<bool> pinned) {
  TORCH_CHECK(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }), "negative strides: ", strides);
  return at::detail::empty_strided_generic(sizes, strides, allocator(), kKeys, checked_options(dtype, device, pinned));
}

// Gives the tensor new sizes, growing its storage if they need it. Without strides it becomes contiguous.
void restride(const at::Tensor &self, c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  TORCH_CHECK(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }), "negative strides: ", strides);
  const size_t bytes = strides.empty() ? at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), offset)
                                       : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset);
  if (c10::multiply_integers(sizes) > 0 && bytes > self.storage().nbytes()) resize_storage(self.storage(), bytes);
  c10::TensorImpl *impl = self.unsafeGetTensorImpl();
  impl->set_storage_offset(offset);
  if (strides.empty()) {
    impl->set_sizes_contiguous(sizes);
  } else {
    impl->set_sizes_and_strides(sizes, strides);
  }
}

const at::Tensor &resize(const at::Tensor &self, c10::IntArrayRef sizes, std::optional<c10::MemoryFormat> format) {
  TORCH_CHECK(format != c10::MemoryFormat::Preserve, "Unsupported memory format Preserve");
  if (self.sizes() != sizes) restride(self, sizes, {}, self.storage_offset());
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the signature is PyTorch's
  return self;
}

at::Tensor &set_storage(at::Tensor &self, c10::Storage storage, int64_t offset, c10::IntArrayRef sizes,
                        c10::IntArrayRef strides) {
  if (strides.empty()) strides = {};
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides, /*check_offset_in_bounds=*/false);
  restride(self, sizes, strides, offset);
  return self;
}

at::Tensor &set_empty(at::Tensor &self) {
  return set_storage(self, c10::Storage(c10::Storage::use_byte_size_t(), 0, allocator(), /*resizable=*/true), 0, {0},
                     {});
}

// Lets Module.to() change a parameter's device in place, which keeps tied weights tied and optimizers valid.
bool can_swap_data(const at::Tensor &self, const at::Tensor &from) {
  const auto plain = [](const at::Tensor &tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == c10::kStrided &&
           !tensor.is_quantized() && !tensor.is_nested() && !tensor.unsafeGetTensorImpl()->is_python_dispatch();
  };
  return (plain(self) && plain(from)) || self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

} // namespace

void resize_storage(const c10::Storage &storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  if (bytes == storage.nbytes()) return;
  sy_cell *cell = nullptr;
  check(sy_aten_resized(session().context, cell_of(storage), static_cast<int64_t>(bytes), &cell));
  storage.set_data_ptr_noswap(own_cell(cell));
  storage.set_nbytes(bytes);
}

void register_storage_ops() {
  torch::Library &aten = library();
  offer(aten, "empty.memory_format", TORCH_FN(empty));
  offer(aten, "empty_strided", TORCH_FN(empty_strided));
  offer(aten, "resize_", TORCH_FN(resize));
  offer(aten, "set_", TORCH_FN(set_empty));
  offer(aten, "set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  offer(aten, "_has_compatible_shallow_copy_type", TORCH_FN(can_swap_data));
  offer(aten, "record_stream", [](at::Tensor &, c10::Stream) {});

  // PyTorch's own kernels for these touch no memory.
  offer(aten, "as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  offer(aten, "view", TORCH_FN(at::native::view));
  offer(aten, "_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  offer(aten, "unfold", TORCH_FN(at::native::unfold));
  offer(aten, "view_as_real", TORCH_FN(at::native::view_as_real));
  offer(aten, "view_as_complex", TORCH_FN(at::native::view_as_complex));
  offer(aten, "is_set_to", TORCH_FN(at::native::is_set_to));
  offer(aten, "set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  offer(aten, "set_.source_Storage", [](at::Tensor &self, c10::Storage storage) -> at::Tensor & {
    return at::native::set_(self, std::move(storage));
  });
}

} // namespace systolic

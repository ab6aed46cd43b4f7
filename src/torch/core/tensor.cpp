#include "torch/core/tensor.h"

#include <array>

#include "torch/core/pending_call.h"

namespace systolic {
namespace {

// In the order of SY_DTYPES.
constexpr std::array<c10::ScalarType, SY_DTYPE_COUNT> kScalarTypes = {
    at::kBool,     at::kChar,   at::kShort,  at::kInt,           at::kLong,          at::kByte,
    at::kUInt16,   at::kUInt32, at::kUInt64, at::kFloat8_e4m3fn, at::kFloat8_e5m2,   at::kHalf,
    at::kBFloat16, at::kFloat,  at::kDouble, at::kComplexFloat,  at::kComplexDouble,
};

constexpr auto kDtypes = [] {
  std::array<sy_dtype, static_cast<size_t>(c10::ScalarType::NumOptions)> dtypes{};
  dtypes.fill(SY_DTYPE_COUNT);
  for (size_t i = 0; i < kScalarTypes.size(); i++)
    dtypes[static_cast<size_t>(kScalarTypes[i])] = static_cast<sy_dtype>(i);
  return dtypes;
}();

void release_cell(void *cell) { sy_cell_release(static_cast<sy_cell *>(cell)); }

struct Location {
  sy_cell *cell;
  int64_t offset; // in bytes
};

// Pickling, DLPack and slicing a storage wrap its address in another storage.
Location locate(const c10::Storage &storage) {
  const c10::DataPtr &data = storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  if (auto *own = data.cast_context<sy_cell>(release_cell)) return {own, 0};
  if (storage.nbytes() == 0) {
    static sy_cell *const nothing = [] {
      sy_cell *cell = nullptr;
      check(sy_cell_create(0, &cell));
      return cell;
    }();
    return {nothing, 0};
  }
  const auto address = reinterpret_cast<uintptr_t>(data.get());
  sy_cell *cell = sy_cell_find(address);
  TORCH_CHECK(cell, "this storage was not allocated by the tpu device, whose memory cannot be reached by address");
  return {cell, static_cast<int64_t>(address - sy_cell_address(cell))};
}

} // namespace

std::optional<sy_dtype> find_dtype(c10::ScalarType type) {
  const sy_dtype dtype = kDtypes[static_cast<size_t>(type)];
  return dtype == SY_DTYPE_COUNT ? std::nullopt : std::optional(dtype);
}

sy_dtype to_dtype(c10::ScalarType type) {
  const std::optional<sy_dtype> dtype = find_dtype(type);
  if (!dtype) C10_THROW_ERROR(TypeError, c10::str("the tpu device has no dtype ", type));
  return *dtype;
}

c10::DataPtr own_cell(sy_cell *cell) {
  const uintptr_t address = sy_cell_bytes(cell) ? sy_cell_address(cell) : 0;
  return {reinterpret_cast<void *>(address), cell, release_cell, our_device()}; // NOLINT(performance-no-int-to-ptr)
}

sy_cell *cell_of(const c10::Storage &storage) {
  const auto [cell, offset] = locate(storage);
  TORCH_CHECK(offset == 0, "this storage is a part of another one on the tpu; clone the tensor first");
  if (any_watched) settle_writes(cell);
  return cell;
}

sy_tensor describe(const at::Tensor &tensor) {
  const auto [cell, bytes] = locate(tensor.storage());
  int64_t offset = tensor.storage_offset();
  if (bytes) {
    TORCH_CHECK(bytes % tensor.element_size() == 0, "the address of a tensor on the tpu does not suit its type");
    offset += bytes / tensor.element_size();
  }
  const c10::IntArrayRef sizes = tensor.sizes();
  const sy_tensor described = {cell,
                               sizes.data(),
                               tensor.strides().data(),
                               offset,
                               static_cast<int>(sizes.size()),
                               to_dtype(tensor.scalar_type())};
  if (any_watched) settle_writes(described);
  return described;
}

c10::DimVector packed_strides(const at::Tensor &tensor) {
  check(sy_rank_check(tensor.dim()));
  const sy_tensor described = describe(tensor);
  c10::DimVector strides(tensor.dim());
  sy_packed_strides(&described, strides.data());
  return strides;
}

c10::Storage own_storage(sy_cell *cell) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(sy_cell_bytes(cell)), own_cell(cell), allocator(),
          /*resizable=*/true};
}

at::Tensor make_tensor(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                       int64_t offset) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

at::Tensor make_tensor(const sy_result &result) {
  const auto rank = static_cast<size_t>(result.rank);
  return make_tensor(own_storage(result.cell), kScalarTypes[result.dtype], {result.sizes, rank},
                     {result.strides, rank});
}

} // namespace systolic

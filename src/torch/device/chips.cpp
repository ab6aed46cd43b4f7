// The table of chips. Nothing here opens a device.
#include "torch/bindings.h"
#include "torch/core/tensor.h"

extern "C" {
#include "base/chip.h"
}

namespace systolic {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 50; // leaves room for padding without overflow

int64_t padded_bytes(const sy_chip &chip, const std::vector<int64_t> &sizes, at::ScalarType dtype) {
  TORCH_CHECK_VALUE(sizes.size() <= SY_MAX_RANK, "an array has at most ", SY_MAX_RANK, " dimensions");
  sy_type type = {to_dtype(dtype), static_cast<int>(sizes.size()), {}};
  std::ranges::copy(sizes, type.dims);
  int64_t room = kMostBytes / sy_dtype_bytes(type.dtype);
  for (const int64_t size : sizes) {
    TORCH_CHECK(size >= 0, "size ", size, " is negative");
    TORCH_CHECK(size <= room, "the array is too large");
    room /= std::max<int64_t>(size, 1);
  }
  return sy_chip_padded_bytes(&chip, &type);
}

bool has_slice(const sy_chip &chip, int ranks) {
  int64_t mesh[SY_MESH_AXES];
  return sy_chip_mesh(&chip, ranks, mesh);
}

} // namespace

void bind_chips(py::module_ &module) {
  py::class_<sy_chip>(module, "Chip")
      .def_readonly("name", &sy_chip::name)
      .def_readonly("devices", &sy_chip::devices)
      .def_readonly("ranks", &sy_chip::ranks)
      .def_readonly("host_ranks", &sy_chip::host_ranks)
      .def_readonly("device_memory", &sy_chip::device_memory)
      .def("has_slice", has_slice)
      .def("padded_bytes", padded_bytes);
  module.def("tpu_topology", tpu_topology);
  module.def("chips", [] { return std::vector(std::begin(sy_chips), std::end(sy_chips)); });
}

} // namespace systolic

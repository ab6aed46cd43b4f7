// The parts of the Python module that have files of their own.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace systolic {

void bind_backward(py::module_ &module);
void bind_checks(py::module_ &module);
void bind_chips(py::module_ &module);
void bind_engines(py::module_ &module);
void bind_kernels(py::module_ &module);
void bind_process_group(py::module_ &module);
void bind_replicas(py::module_ &module);
void bind_schemas(py::module_ &module);

} // namespace systolic

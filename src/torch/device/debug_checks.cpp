// Checks that a script may turn on: a cap on the device's memory, and a watch for reads that make it wait.
#include <array>

#include "torch/bindings.h"
#include "torch/core/session.h"

namespace systolic {
namespace {

constexpr const char *kSynchronizes = "called a synchronizing operation, which reads from the tpu";

sy_error *warn_of_read() {
  try {
    TORCH_WARN(kSynchronizes);
  } catch (const std::exception &error) { // it must not pass through C
    return sy_errorf(SY_FAILED_PRECONDITION, "%s", error.what());
  }
  return nullptr;
}

sy_error *refuse_read() { return sy_errorf(SY_FAILED_PRECONDITION, "%s", kSynchronizes); }

} // namespace

void bind_checks(py::module_ &module) {
  module.def("cap_memory", [](int64_t bytes) { sy_device_cap_memory(session().device, bytes); });
  module.def("set_sync_debug_mode", [](size_t mode) {
    constexpr std::array<sy_error *(*)(), 3> checks = {nullptr, warn_of_read, refuse_read};
    sy_set_download_check(checks.at(mode));
  });
}

} // namespace systolic

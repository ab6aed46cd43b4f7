// The ops of the PyTorch that is running, which may differ from those that our kernels were written for.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <string>

namespace systolic {

// The overload of a name such as "add.Tensor" or "namespace::op", if this PyTorch has it.
std::optional<c10::OperatorHandle> find_op(const std::string &name);

// Whether the package found that the overload's schema differs from its declaration in the op table.
bool is_changed(const std::string &name);

// Registers a typed kernel, unless the op is gone or has another signature. The op is then left to the tiers below.
template <typename Function>
void offer(torch::Library &library, const char *name, Function &&kernel) {
  if (!find_op(name)) return;
  try {
    library.impl(name, std::forward<Function>(kernel));
  } catch (const c10::Error &) { // NOLINT(bugprone-empty-catch): the dispatcher has checked the signature, and refused
  }
}

} // namespace systolic

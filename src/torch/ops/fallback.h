// The tiers below the lowerings: an op runs as its decomposition, or else on the CPU.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace systolic {

// Counts and announces work that goes to PyTorch's CPU kernels, or throws if SYSTOLIC_FALLBACK forbids it.
void note_fallback(const std::string &op, const char *reason);
// Runs the op as its decomposition, or else on the CPU.
void run_unlowered(const c10::OperatorHandle &op, torch::jit::Stack *stack, const char *reason);

} // namespace systolic

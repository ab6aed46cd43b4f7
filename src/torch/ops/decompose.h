// The middle tier: an op without a lowering runs as PyTorch's decomposition of it, which is recorded on a tape.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>

namespace systolic {

// Runs the op on the stack. If it cannot, it changes nothing and says why.
std::optional<std::string> run_decomposed(const c10::OperatorHandle &op, torch::jit::Stack &stack);
// Forgets all but the tapes that were used last.
void trim_decompositions();

} // namespace systolic

// A foreach op is one program: PyTorch's own loop over the tensors, with its calls deferred until the end.
#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/graphs/graph.h"
#include "torch/ops/registration.h"

namespace systolic {
namespace {

constexpr c10::DispatchKey kLoop = c10::DispatchKey::CompositeExplicitAutograd;

void run_loop(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  run_deferred([&] { op.callBoxedForDispatchKey(kLoop, *stack); });
}

} // namespace

void register_foreach_ops() {
  torch::Library &aten = library();
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("aten::_foreach_")) continue;
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (op && op->hasKernelForDispatchKey(kLoop))
      aten.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_loop>());
  }
}

} // namespace systolic

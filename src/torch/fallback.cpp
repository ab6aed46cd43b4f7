// Ops without a lowering run on the CPU: counted, announced once, and refused if the user says so.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <c10/util/hash.h>

#include <cstdlib>
#include <mutex>
#include <set>
#include <string_view>

#include "torch/backend.h"
#include "torch/mode.h"

namespace systolic {
namespace {

bool is_first(const std::string &op) {
  static auto *const mutex = new std::mutex;
  static auto *const seen = new std::set<std::string>;
  const std::scoped_lock guard(*mutex);
  return seen->insert(op).second;
}

// A CPU kernel gets a CPU generator that is seeded from the device's, so that seeding works as for any other op.
void replace_generators(const c10::FunctionSchema &schema, torch::jit::Stack &stack) {
  const std::optional<int> place = schema.argumentIndexWithName("generator");
  if (!place) return;
  c10::IValue &value = torch::jit::peek(stack, *place, schema.arguments().size());
  const auto [seed, draw] = next_draw(value.toOptional<at::Generator>());
  value = at::detail::createCPUGenerator(c10::twang_mix64(c10::twang_mix64(seed) + draw));
}

void unlowered(const c10::OperatorHandle &op, torch::jit::Stack *stack) { run_on_cpu(op, stack, "it has no lowering"); }

} // namespace

void note_fallback(const std::string &op, const char *reason) {
  TORCH_CHECK(!graph_scope.capture, op, " cannot be recorded in a graph (", reason, ")");
  const char *variable = std::getenv("SYSTOLIC_FALLBACK");
  const std::string_view mode = variable && *variable ? variable : "warn";
  TORCH_CHECK_VALUE(mode == "warn" || mode == "error", "SYSTOLIC_FALLBACK must be 'warn' or 'error', not '", mode, "'");
  TORCH_CHECK_NOT_IMPLEMENTED(mode == "warn", op, " would run on the CPU (", reason,
                              "), which SYSTOLIC_FALLBACK=error forbids");
  sy_counter_bump(SY_COUNT_FALLBACKS);
  if (!is_first(op)) return;
  TORCH_WARN(op, " runs on the CPU, with a copy each way (", reason, ")");
}

void run_on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack, const char *reason) {
  note_fallback(c10::toString(op.operator_name()), reason);
  replace_generators(op.schema(), *stack);
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

void register_fallback() {
  library(c10::DispatchKey::PrivateUse1, "_").fallback(torch::CppFunction::makeFromBoxedFunction<&unlowered>());
}

} // namespace systolic

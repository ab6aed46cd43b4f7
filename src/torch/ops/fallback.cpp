// Ops with neither a lowering nor a decomposition run on the CPU: counted, announced once, and refused if the user says
// so.
#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/hash.h>

#include <mutex>
#include <set>
#include <string_view>

#include "base/variable.h"
#include "torch/core/generator.h"
#include "torch/core/mode.h"
#include "torch/ops/decompose.h"
#include "torch/ops/fallback.h"
#include "torch/ops/registration.h"

namespace systolic {
namespace {

bool is_first(const std::string &op) {
  static auto *const mutex = new std::mutex;
  static auto *const seen = new std::set<std::string>;
  const std::scoped_lock guard(*mutex);
  return seen->insert(op).second;
}

// The value with `change` applied to each of its tensors.
c10::IValue map_tensors(const c10::IValue &value, const auto &change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); i++) list.set(i, map_tensors(list.get(i), change));
  return list;
}

// It keeps gaps between elements, since what some kernels save for autograd depends on whether an input is contiguous.
at::Tensor download(const at::Tensor &tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) return tensor.cpu();
  int64_t span = 1;
  for (int64_t d = 0; d < tensor.dim(); d++) span += (tensor.size(d) - 1) * tensor.stride(d);
  return tensor.as_strided({span}, {1}).cpu().as_strided(tensor.sizes(), tensor.strides());
}

// One call's tensors and their copies on the CPU.
class Mirror {
 public:
  explicit Mirror(const c10::FunctionSchema &schema) : schema_(schema) {}

  c10::IValue to_cpu(const c10::Argument &argument, const c10::IValue &value) {
    if (argument.name() == "generator") { // seeded from the device's, so that seeding works as for any other op
      const auto [seed, draw] = next_draw(value.toOptional<at::Generator>());
      return at::detail::createCPUGenerator(c10::twang_mix64(c10::twang_mix64(seed) + draw));
    }
    if (value.isDevice() && value.toDevice().is_privateuseone()) return c10::Device(c10::kCPU);
    const bool written = argument.alias_info() && argument.alias_info()->isWrite();
    TORCH_CHECK_NOT_IMPLEMENTED(written || !argument.alias_info(), schema_.name(),
                                " returns a view, which the tpu device cannot take from the CPU");
    // The schemas of batch norm do not say that the running statistics are written.
    const bool changes = written || argument.name().starts_with("running_");
    return map_tensors(value, [&](const at::Tensor &tensor) { return copy_of(tensor, changes); });
  }

  void write_back() const {
    for (const auto &[original, copy, written] : pairs_) {
      if (!written) continue;
      if (original.sizes() != copy.sizes()) {
        original.resize_(copy.sizes());
        if (copy.is_non_overlapping_and_dense()) original.as_strided_(copy.sizes(), copy.strides());
      }
      original.copy_(copy);
    }
  }

  c10::IValue to_device(const c10::IValue &value) const {
    return map_tensors(value, [&](const at::Tensor &result) {
      const auto pair =
          std::ranges::find_if(pairs_, [&](const Pair &p) { return p.written && p.copy.is_same(result); });
      return pair != pairs_.end() ? pair->original : result.to(our_device());
    });
  }

 private:
  struct Pair {
    at::Tensor original, copy;
    bool written;
  };

  // As on other devices, single numbers, lengths and indices may be on the CPU.
  at::Tensor copy_of(const at::Tensor &tensor, bool written) {
    if (!tensor.is_privateuseone()) {
      TORCH_CHECK(tensor.is_cpu() && !written && (tensor.dim() == 0 || c10::isIntegralType(tensor.scalar_type(), true)),
                  schema_.name(), ": Expected all tensors to be on the same device, but found at least two devices, ",
                  our_device(), " and ", tensor.device());
      return tensor;
    }
    auto pair = std::ranges::find_if(pairs_, [&](const Pair &p) { return p.original.is_same(tensor); });
    if (pair == pairs_.end()) pair = pairs_.insert(pair, {tensor, download(tensor), false});
    pair->written = pair->written || written;
    return pair->copy;
  }

  const c10::FunctionSchema &schema_;
  std::vector<Pair> pairs_;
};

void run_on_cpu(const c10::OperatorHandle &op, torch::jit::Stack &stack) {
  const c10::FunctionSchema &schema = op.schema();
  Mirror mirror(schema);
  const size_t first = stack.size() - schema.arguments().size();
  for (size_t i = first; i < stack.size(); i++) stack[i] = mirror.to_cpu(schema.arguments()[i - first], stack[i]);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  mirror.write_back();
  for (size_t i = first; i < stack.size(); i++) stack[i] = mirror.to_device(stack[i]);
}

void unlowered(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  run_unlowered(op, stack, "it has no lowering");
}

} // namespace

void note_fallback(const std::string &op, const char *reason) {
  TORCH_CHECK(!graph_scope.capture, op, " cannot be recorded in a graph (", reason, ")");
  const char *variable = sy_variable("SYSTOLIC_FALLBACK");
  const std::string_view mode = variable ? variable : "warn";
  TORCH_CHECK_VALUE(mode == "warn" || mode == "error", "SYSTOLIC_FALLBACK must be 'warn' or 'error', not '", mode, "'");
  TORCH_CHECK_NOT_IMPLEMENTED(mode == "warn", op, " would run on the CPU (", reason,
                              "), which SYSTOLIC_FALLBACK=error forbids");
  sy_counter_bump(SY_COUNT_FALLBACKS);
  if (!is_first(op) && !c10::WarningUtils::get_warnAlways()) return;
  TORCH_WARN(op, " runs on the CPU, with a copy each way (", reason, ")");
}

void run_unlowered(const c10::OperatorHandle &op, torch::jit::Stack *stack, const char *reason) {
  const std::optional<std::string> obstacle = run_decomposed(op, *stack);
  if (!obstacle) return;
  const std::string reasons = reason + (obstacle->empty() ? "" : ", and its decomposition failed: " + *obstacle);
  note_fallback(c10::toString(op.operator_name()), reasons.c_str());
  run_on_cpu(op, *stack);
}

void register_fallback() {
  library(c10::DispatchKey::PrivateUse1, "_").fallback(torch::CppFunction::makeFromBoxedFunction<&unlowered>());
}

} // namespace systolic

// The one boxed kernel behind every lowered op, and its registration under each form of the op.
#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

#include "torch/core/generator.h"
#include "torch/core/mode.h"
#include "torch/core/tensor.h"
#include "torch/ops/arguments.h"
#include "torch/ops/fallback.h"
#include "torch/ops/out_tensors.h"
#include "torch/ops/registration.h"
#include "torch/ops/schemas.h"

namespace systolic {
namespace {

size_t count_inputs(const c10::FunctionSchema &schema) {
  return std::ranges::count_if(schema.arguments(), [](const c10::Argument &argument) { return !argument.is_out(); });
}

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(const sy_aten_op *op, const c10::FunctionSchema &schema)
      : op_(op),
        name_(c10::toString(schema.operator_name())),
        parameters_(schema.arguments().begin(), schema.arguments().end()),
        inputs_(static_cast<int>(count_inputs(schema))),
        copies_(schema.name() == "aten::copy_" || schema.name() == "aten::_to_copy" || schema.name() == "aten::clone") {
    const int outs = static_cast<int>(parameters_.size()) - inputs_;
    first_target_ = outs ? inputs_ : 0;
    targets_ = outs ? outs : parameters_[0].written && !schema.returns().empty();
  }

  void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, torch::jit::Stack *stack) const {
    const c10::ArrayRef<c10::IValue> values = torch::jit::last(*stack, parameters_.size());
    Arguments arguments(parameters_, values);
    if (arguments.foreign && !copies_) refuse_devices(values);
    for (int i = 0; i < targets_; i++) check_target(op.schema(), values, first_target_ + i);
    if (arguments.obstacle || arguments.foreign || (copies_ && arguments.from_cpu)) {
      decline(op, stack, arguments.obstacle);
      return;
    }
    const Draw draw = op_->random ? draw_for_call(arguments.generator) : Draw{};
    sy_results results;
    sy_error *error = call(arguments, draw, results);
    if (!error && results.resize) {
      for (int i = 0; i < std::min(targets_, results.count); i++) fit_target(op.schema(), values, i, results.items[i]);
      Arguments resized(parameters_, values);
      error = call(resized, draw, results);
    }
    if (error && sy_error_code(error) == SY_UNIMPLEMENTED) {
      const std::string reason = sy_error_message(error);
      sy_error_release(error);
      decline(op, stack, reason.c_str());
      return;
    }
    if (error) raise(error, name_.c_str());
    push_results(op.schema(), results, *stack);
    block_if_asked();
  }

 private:
  sy_error *call(Arguments &arguments, Draw draw, sy_results &results) const {
    sy_call call{};
    call.op = op_;
    call.name = name_.c_str();
    call.args = arguments.args.data();
    call.ninputs = inputs_;
    call.nargs = static_cast<int>(arguments.args.size());
    call.first_target = first_target_;
    call.ntargets = targets_;
    call.default_float = to_dtype(c10::get_default_dtype_as_scalartype());
    if (op_->contracts) call.precisions = current_precisions();
    call.options = chosen_options;
    call.timing = current_timing();
    call.capture = graph_scope.capture;
    call.seed = draw.seed;
    call.draw = draw.number;
    return sy_aten_call(session().context, &call, &results);
  }

  void fit_target(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values, int index,
                  const sy_result &result) const {
    if (result.rank < 0) return;
    const auto rank = static_cast<size_t>(result.rank);
    resize_target(schema, values, values[first_target_ + index].toTensor(), {result.sizes, rank},
                  {result.strides, rank});
  }

  // PyTorch's own kernel for a copy allocates the result and then asks for _copy_from, which crosses devices.
  void decline(const c10::OperatorHandle &op, torch::jit::Stack *stack, const char *reason) const {
    if (copies_) {
      op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
    } else {
      run_unlowered(op, stack, reason);
    }
  }

  [[noreturn]] void refuse_devices(c10::ArrayRef<c10::IValue> values) const {
    c10::Device other(c10::kCPU);
    for (const c10::IValue &value : values) {
      if (value.isTensor() && value.toTensor().defined() && !value.toTensor().is_privateuseone())
        other = value.toTensor().device();
    }
    C10_THROW_ERROR(Error,
                    c10::str(name_, ": Expected all tensors to be on the same device, but found at least two devices, ",
                             our_device(), " and ", other));
  }

  void push_results(const c10::FunctionSchema &schema, const sy_results &results, torch::jit::Stack &stack) const {
    const auto first = stack.end() - static_cast<ptrdiff_t>(parameters_.size());
    if (targets_) {
      stack.erase(first + first_target_ + targets_, stack.end());
      stack.erase(first, first + first_target_);
      return;
    }
    stack.erase(first, stack.end());
    for (int i = 0; i < static_cast<int>(schema.returns().size()); i++) {
      if (i < results.count && results.items[i].cell) {
        stack.emplace_back(make_tensor(results.items[i]));
      } else if (schema.returns()[i].type()->kind() == c10::TypeKind::TensorType) {
        stack.emplace_back(at::Tensor());
      } else {
        stack.emplace_back(0); // attention's sequence lengths, which only nested tensors use
      }
    }
  }

  const sy_aten_op *op_;
  std::string name_;
  std::vector<Parameter> parameters_;
  int inputs_, first_target_, targets_;
  bool copies_;
};

// Whether PyTorch can build the op from others. A convolution's composite ends in an op that only a backend can supply.
bool is_composite(const c10::OperatorHandle &op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
         (op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd) &&
          op.schema().name().find("convolution") == std::string::npos);
}

void run_changed(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  run_unlowered(op, stack, "this PyTorch has changed its arguments");
}

bool same_inputs(const c10::FunctionSchema &a, const c10::FunctionSchema &b) {
  const size_t count = count_inputs(a);
  bool same = count == count_inputs(b);
  for (size_t i = 0; same && i < count; i++) {
    same = a.arguments()[i].name() == b.arguments()[i].name() &&
           *a.arguments()[i].real_type() == *b.arguments()[i].real_type();
  }
  return same;
}

} // namespace

// PyTorch's composite kernels win over a backend's fallback, so each form is registered by name: the overloads of
// `name` and `name_` that have the same inputs are its out= and in-place forms. An op that this PyTorch lacks
// is passed over, and one that it has changed is never given to its lowering.
void register_lowered_ops() {
  torch::Library &aten = library();
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  std::unordered_map<std::string, std::vector<c10::OperatorName>> overloads;
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) overloads[name.name].push_back(name);

  for (int row = 0; const sy_aten_op *op = sy_aten_op_at(row); row++) {
    const std::string name = op->schema->name;
    const std::optional<c10::OperatorHandle> found = find_op(name);
    if (!found) continue;
    const c10::FunctionSchema &listed = found->schema();
    const std::string space = listed.name().substr(0, listed.name().find("::"));
    torch::Library &kernels = space == "aten" ? aten : library(c10::DispatchKey::PrivateUse1, space.c_str());
    for (const std::string &family : {listed.name(), listed.name() + "_"}) {
      for (const c10::OperatorName &candidate : overloads[family]) {
        const std::optional<c10::OperatorHandle> form = dispatcher.findSchema(candidate);
        if (!form || !same_inputs(listed, form->schema())) continue;
        if (&form->schema() != &listed && (listed.is_mutable() || !form->schema().is_mutable())) continue;
        const std::string label = c10::toString(candidate);
        if (!is_changed(name)) {
          kernels.impl(label.c_str(),
                       torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(op, form->schema())));
        } else if (!is_composite(*form)) {
          kernels.impl(label.c_str(), torch::CppFunction::makeFromBoxedFunction<&run_changed>());
        }
      }
    }
  }
}

} // namespace systolic

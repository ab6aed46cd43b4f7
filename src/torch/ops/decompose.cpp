#include "torch/ops/decompose.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/utils/pybind.h>

#include "torch/core/cache.h"
#include "torch/core/generator.h"
#include "torch/core/mode.h"
#include "torch/core/tensor.h"
#include "torch/ops/arguments.h"
#include "torch/ops/out_tensors.h"

extern "C" {
#include "aten/record/tape.h"
}

namespace torch::jit {
py::object toPyObject(c10::IValue ivalue); // its header takes longer to compile than the whole binding
}

namespace systolic {
namespace {

constexpr size_t kDeepest = 16;

// A call's tensors, and a key that holds all else that a decomposition can see.
class Call {
 public:
  Call(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values) {
    put(reinterpret_cast<intptr_t>(&schema));
    put(reinterpret_cast<intptr_t>(chosen_options));
    put(static_cast<int>(c10::get_default_dtype_as_scalartype()) << 8 | sy_precisions_key(current_precisions()));
    for (size_t i = 0; i < values.size(); i++) {
      if (!schema.arguments()[i].is_out()) {
        add(values[i]);
      } else if (values[i].isTensor() && values[i].toTensor().is_privateuseone()) {
        check_target(schema, values, i);
        targets.push_back(values[i].toTensor());
      } else {
        plain = false;
      }
    }
    in_place = schema.name().ends_with('_') && schema.is_mutable({c10::SchemaArgType::input, 0});
    if (in_place && values[0].isTensor()) targets.push_back(values[0].toTensor());
    if (in_place) plain = plain && !targets.empty() && targets[0].is_privateuseone();
    if (in_place) check_target(schema, values, 0);
  }

  std::string key;
  std::vector<at::Tensor> inputs, targets;
  std::optional<at::Generator> generator;
  bool in_place, plain = true;

 private:
  void put(auto word) { key.append(reinterpret_cast<const char *>(&word), sizeof word); }

  void add(const c10::IValue &value) {
    if (value.isGenerator()) generator = value.toGenerator();
    put(value.isNone() || value.isGenerator());
    if (value.isTensor()) {
      add_tensor(value.toTensor());
    } else if (value.isList()) {
      put(value.toListRef().size());
      for (const c10::IValue &item : value.toListRef()) add(item);
    } else if (value.isScalar()) {
      add_number(value.toScalar());
    } else if (value.isString()) {
      put(value.toStringRef().size());
      key += value.toStringRef();
    } else if (value.isDevice()) {
      plain = plain && value.toDevice().is_privateuseone();
    } else {
      plain = plain && (value.isNone() || value.isGenerator());
    }
  }

  void add_number(const at::Scalar &number) {
    put(number.type());
    if (number.isIntegral(true)) {
      put(number.type() == at::kUInt64 ? static_cast<int64_t>(number.toUInt64()) : number.toLong());
    } else {
      put(number.toComplexDouble());
    }
  }

  void add_tensor(const at::Tensor &tensor) {
    put(tensor.defined());
    if (!tensor.defined()) return;
    put(tensor.scalar_type());
    put(tensor.is_cpu() << 1 | tensor.unsafeGetTensorImpl()->is_wrapped_number());
    if (tensor.is_cpu() && tensor.dim() == 0) {
      add_number(tensor.item());
    } else if (tensor.is_privateuseone() && !tensor.is_conj() && !tensor.is_neg()) {
      put(tensor.dim());
      for (const int64_t size : tensor.sizes()) put(size);
      for (const int64_t stride : tensor.strides()) put(stride);
      inputs.push_back(tensor);
    } else {
      plain = false;
    }
  }
};

struct Decomposition {
  std::unique_ptr<sy_tape, void (*)(sy_tape *)> tape{nullptr, sy_tape_destroy};
  std::vector<std::optional<at::Tensor>> results; // stand-ins
  std::optional<std::string> obstacle;
};

// The value with a stand-in for each tensor on the device. The tape's random calls get the generator when it is played.
c10::IValue with_stand_ins(const c10::IValue &value, std::vector<sy_cell *> &cells) {
  if (value.isGenerator()) return {};
  if (value.isList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); i++) list.set(i, with_stand_ins(list.get(i), cells));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined() || !value.toTensor().is_privateuseone()) return value;
  const at::Tensor &tensor = value.toTensor();
  at::Tensor stand_in = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options());
  cells.push_back(cell_of(stand_in.storage()));
  return stand_in;
}

py::object to_python(const c10::Argument &argument, const c10::IValue &value) {
  const Parameter::Kind kind = Parameter(argument).kind;
  if (value.isInt() && kind == Parameter::Kind::Dtype) return py::cast(value.toScalarType());
  if (value.isInt() && kind == Parameter::Kind::Format) return py::cast(value.toMemoryFormat());
  return torch::jit::toPyObject(value);
}

void trace(const c10::FunctionSchema &schema, const std::vector<c10::IValue> &inputs, Decomposition &out) {
  const py::gil_scoped_acquire gil;
  py::list arguments;
  for (size_t i = 0; i < inputs.size(); i++) arguments.append(to_python(schema.arguments()[i], inputs[i]));
  const py::object outcome = py::module_::import("systolic.decompositions.tracing")
                                 .attr("trace")(schema.name(), schema.overload_name(), arguments);
  if (py::isinstance<py::str>(outcome)) {
    out.obstacle = outcome.cast<std::string>();
  } else {
    out.results = outcome.cast<std::vector<std::optional<at::Tensor>>>();
  }
}

Decomposition record(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values) {
  // The caller's dispatch modes have already seen this call, and must not see the ops of its decomposition.
  const c10::impl::ForceDispatchKeyGuard keys(c10::default_included_set, c10::default_excluded_set);
  const c10::InferenceMode inference;
  std::vector<sy_cell *> stand_ins, returned;
  std::vector<c10::IValue> inputs;
  for (size_t i = 0; i < values.size(); i++) {
    if (!schema.arguments()[i].is_out()) inputs.push_back(with_stand_ins(values[i], stand_ins));
  }
  Decomposition made;
  sy_tape *tape = nullptr;
  check(sy_tape_begin(session().context, static_cast<int>(stand_ins.size()), stand_ins.data(), &tape));
  made.tape.reset(tape);
  const auto scope = enter({.capture = sy_tape_capture(tape)});
  trace(schema, inputs, made);
  for (const std::optional<at::Tensor> &result : made.results) {
    if (result) returned.push_back(cell_of(result->storage()));
  }
  if (sy_error *error = sy_tape_finish(tape, static_cast<int>(returned.size()), returned.data())) {
    made.obstacle = made.obstacle.value_or(sy_error_message(error));
    sy_error_release(error);
  }
  if (made.obstacle) made.tape.reset();
  return made;
}

using Decompositions = Cache<std::shared_ptr<const Decomposition>>;
constexpr int64_t kCacheBytes = 64 << 20;
constexpr int64_t kEntryBytes = 8 << 10; // an empty capture, and the tensors that stand for the results

Decompositions &cache() {
  static auto *const decompositions = new Decompositions;
  return *decompositions;
}

std::shared_ptr<const Decomposition> find(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values,
                                          const std::string &key) {
  if (auto found = cache().find(key)) return *std::move(found);
  thread_local std::vector<std::string> under_way;
  // Many decompositions end in a prim whose kernel is the op itself.
  TORCH_CHECK(under_way.size() < kDeepest && std::ranges::find(under_way, key) == under_way.end(), schema.name(),
              " has no lowering");
  under_way.push_back(key);
  const auto done = c10::make_scope_exit([] { under_way.pop_back(); });
  auto made = std::make_shared<const Decomposition>(record(schema, values));
  cache().put(key, made, kEntryBytes + (made->tape ? sy_tape_bytes(made->tape.get()) : 0), {kCacheBytes, 1, 0});
  return made;
}

std::vector<at::Tensor> play(const Decomposition &decomposition, const Call &call) {
  std::vector<sy_tensor> inputs;
  inputs.reserve(call.inputs.size());
  for (const at::Tensor &input : call.inputs) inputs.push_back(describe(input));
  const uint64_t draws = sy_tape_draws(decomposition.tape.get());
  const Draw draw = draws ? draw_for_call(call.generator, draws) : Draw{};
  std::vector<sy_cell *> cells(decomposition.results.size());
  const sy_playback playback = {inputs.data(),    draw.seed,           draw.number,
                                current_timing(), graph_scope.capture, cells.data()};
  check(sy_tape_play(decomposition.tape.get(), &playback));
  std::vector<at::Tensor> results;
  results.reserve(cells.size());
  auto cell = cells.begin();
  for (const std::optional<at::Tensor> &like : decomposition.results) {
    results.push_back(like ? make_tensor(own_storage(*cell++), like->scalar_type(), like->sizes(), like->strides())
                           : at::Tensor());
  }
  return results;
}

// Replaces the results by the targets. The copies join the tape's program, in which they cost nothing.
void write_targets(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values, const Call &call,
                   std::vector<at::Tensor> &results) {
  const auto scope = enter({.capture = graph_scope.capture, .deferring = true});
  for (size_t i = 0; i < std::min(call.targets.size(), results.size()); i++) {
    const at::Tensor &target = call.targets[i];
    if (!results[i].defined()) continue;
    TORCH_CHECK(c10::canCast(results[i].scalar_type(), target.scalar_type()), "result type ", results[i].scalar_type(),
                " can't be cast to the desired output type ", target.scalar_type());
    if (!call.in_place) resize_target(schema, values, target, results[i].sizes(), results[i].strides());
    TORCH_CHECK(target.sizes() == results[i].sizes(), "output with shape ", target.sizes(),
                " doesn't match the broadcast shape ", results[i].sizes());
    target.copy_(results[i]);
  }
  results = call.targets;
}

} // namespace

void trim_decompositions() { cache().shrink({kCacheBytes / 8, 0, 0}); }

std::optional<std::string> run_decomposed(const c10::OperatorHandle &op, torch::jit::Stack &stack) {
  const c10::FunctionSchema &schema = op.schema();
  const c10::ArrayRef<c10::IValue> values = torch::jit::last(stack, schema.arguments().size());
  const Call call(schema, values);
  if (!call.plain || !schema.name().starts_with("aten::")) return "";
  const std::shared_ptr<const Decomposition> decomposition = find(schema, values, call.key);
  if (decomposition->obstacle) return decomposition->obstacle;
  std::vector<at::Tensor> results = play(*decomposition, call);
  if (!call.targets.empty()) write_targets(schema, values, call, results);
  if (!graph_scope.capture && current_timing() == SY_AT_ONCE) flush();
  block_if_asked();
  torch::jit::drop(stack, values.size());
  results.resize(schema.returns().size());
  for (at::Tensor &result : results) stack.emplace_back(std::move(result));
  return std::nullopt;
}

} // namespace systolic

// systolic.compile and systolic.load: the engines of engine/engine.h, in PyTorch's tensors.
#include <c10/core/impl/COW.h>
#include <pybind11/functional.h>

#include <mutex>

#include "torch/bindings.h"
#include "torch/core/generator.h"
#include "torch/core/mode.h"
#include "torch/core/release.h"
#include "torch/core/tensor.h"
#include "torch/graphs/graph.h"

extern "C" {
#include "engine/engine.h"
}

namespace systolic {
namespace {

// Raises ValueError, and not RuntimeError or IndexError, when the core refuses an engine's inputs, weights or file.
void check_values(sy_error *error) {
  if (!error) return;
  const sy_code code = sy_error_code(error);
  if (code != SY_INVALID && code != SY_OUT_OF_RANGE) raise(error);
  const std::string message = sy_error_message(error);
  sy_error_release(error);
  C10_THROW_ERROR(ValueError, message);
}

sy_type type_of(const at::Tensor &tensor) {
  check(sy_rank_check(tensor.dim()));
  sy_type type = {to_dtype(tensor.scalar_type()), static_cast<int>(tensor.dim()), {}};
  std::ranges::copy(tensor.sizes(), type.dims);
  return type;
}

std::vector<sy_type> input_types(const sy_engine *engine, const Tensors &inputs) {
  const int count = sy_engine_describe(engine)->ninputs;
  TORCH_CHECK(std::cmp_equal(inputs.size(), count), "the engine takes ", count, " tensors, not ", inputs.size());
  std::vector<sy_type> types(inputs.size());
  std::ranges::transform(inputs, types.begin(), type_of);
  return types;
}

#if SY_TORCH_AT_LEAST(2, 13)
// Resizing gives a storage new memory but leaves PyTorch's own hook on it, which then fails an assertion.
void materialize_if_shared(c10::StorageImpl *storage) {
  if (c10::impl::cow::is_cow_data_ptr(storage->data_ptr())) c10::impl::cow::materialize_cow(storage);
}
#endif

// Shares the storage's memory until its owner writes to it. Returns null for memory that PyTorch did not allocate, or
// that NumPy has seen, since that can change without PyTorch's knowing.
c10::intrusive_ptr<c10::StorageImpl> copy_on_write(const c10::Storage &storage) {
  if (!storage.resizable()) return nullptr;
  c10::StorageImpl &original = *storage.unsafeGetStorageImpl();
  if (!c10::impl::cow::is_cow_data_ptr(original.data_ptr())) original.mutable_data(); // runs a hook that is left over
  auto clone = c10::impl::cow::lazy_clone_storage(original);
#if SY_TORCH_AT_LEAST(2, 13)
  if (clone) {
    original.clear_materializer();
    original.set_materializer(materialize_if_shared);
  }
#endif
  return clone;
}

// Freeing a storage that Python has seen takes the GIL, which the plugin's thread must not wait for. So it is left to
// the interpreter, whose queue is short: it is told only of the first of a batch.
void release_storage(void *owner) {
  struct Released {
    std::mutex mutex;
    std::vector<std::unique_ptr<c10::Storage>> storages;
    bool announced = false;
  };
  static auto *const released = new Released;
  const auto free_all = [](void *) {
    std::vector<std::unique_ptr<c10::Storage>> storages; // outlives the guard
    const std::scoped_lock guard(released->mutex);
    storages.swap(released->storages);
    released->announced = false;
    return 0;
  };
  const std::scoped_lock guard(released->mutex);
  released->storages.emplace_back(static_cast<c10::Storage *>(owner));
  if (!released->announced) released->announced = Py_IsInitialized() && Py_AddPendingCall(free_all, nullptr) == 0;
}

// Each weight is on the device, or else contiguous on the CPU. The result must be handed to the core.
std::vector<sy_weight_source> weight_sources(const Tensors &weights) {
  std::vector<sy_weight_source> sources(weights.size());
  std::vector<std::unique_ptr<c10::Storage>> owners(weights.size());
  for (size_t i = 0; i < weights.size(); i++) {
    const at::Tensor &weight = weights[i];
    if (weight.is_privateuseone()) {
      sources[i].tensor = describe(weight);
      continue;
    }
    TORCH_CHECK(weight.is_cpu() && weight.is_contiguous(), "a weight is not on the tpu, or contiguous on the CPU");
    sources[i].tensor.sizes = weight.sizes().data();
    sources[i].tensor.rank = static_cast<int>(weight.dim());
    sources[i].tensor.dtype = to_dtype(weight.scalar_type());
    if (auto clone = copy_on_write(weight.storage())) owners[i] = std::make_unique<c10::Storage>(std::move(clone));
    sources[i].elements = weight.const_data_ptr();
    sources[i].transient = !owners[i];
    sources[i].release = owners[i] ? release_storage : nullptr;
  }
  for (size_t i = 0; i < weights.size(); i++) sources[i].owner = owners[i].release();
  return sources;
}

py::list describe_ports(const sy_port *ports, int count) {
  py::list described;
  for (const sy_port &port : c10::ArrayRef(ports, count)) {
    py::list sizes;
    for (const sy_extent &size : c10::ArrayRef(port.sizes, port.rank))
      sizes.append(py::make_tuple(size.dimension, size.scale, size.offset));
    described.append(py::make_tuple(port.name, sy_engine_dtype_name(port.dtype), sizes));
  }
  return described;
}

// The callback gets a call's number, its op and why it is refused. It returns tensors of the types that the call
// should have given, and whether they are a tuple.
using Refused = std::function<std::pair<Tensors, bool>(int, const std::string &, const std::string &)>;

class Engine {
 public:
  Engine(const std::string &graph, const Tensors &weights) {
    sy_context *context = session().context;
    const std::vector<sy_weight_source> sources = weight_sources(weights);
    check_values(sy_engine_create(context, graph.data(), graph.size(), static_cast<int>(sources.size()), sources.data(),
                                  &engine_));
  }

  Engine(const std::string &path, bool runs, bool verify) {
    check_values(sy_engine_load(runs ? session().context : nullptr, path.c_str(), verify, &engine_));
  }

  Engine(const Engine &) = delete;
  Engine &operator=(const Engine &) = delete;

  ~Engine() {
    if (!is_forked()) sy_engine_destroy(engine_);
  }

  py::dict info() const {
    const sy_engine_info *info = sy_engine_describe(engine_);
    py::list dimensions, weights;
    for (const sy_dimension &dimension : c10::ArrayRef(info->dimensions, info->ndimensions))
      dimensions.append(py::make_tuple(dimension.name, dimension.min,
                                       dimension.max == INT64_MAX ? std::nullopt : std::optional(dimension.max)));
    for (const sy_weight &weight : c10::ArrayRef(info->weights, info->nweights)) {
      weights.append(py::make_tuple(std::vector<std::string>(weight.names, weight.names + weight.nnames),
                                    sy_engine_dtype_name(weight.type.dtype),
                                    std::vector<int64_t>(weight.type.dims, weight.type.dims + weight.type.rank)));
    }
    py::dict facts;
    facts["version"] = info->version;
    facts["calls"] = info->ncalls;
    facts["dimensions"] = dimensions;
    facts["inputs"] = describe_ports(info->inputs, info->ninputs);
    facts["outputs"] = describe_ports(info->outputs, info->noutputs);
    facts["weights"] = weights;
    facts["weight_bytes"] = info->weight_bytes;
    facts["metadata"] = info->metadata;
    return facts;
  }

  void save(const std::string &path, const std::string &metadata) const {
    session(); // fails in a forked child
    check_values(sy_engine_save(engine_, path.c_str(), metadata.c_str()));
  }

  void refit(const std::vector<int> &indices, const Tensors &weights) const {
    session();
    TORCH_CHECK(indices.size() == weights.size(), "each weight needs an index");
    const std::vector<sy_weight_source> sources = weight_sources(weights);
    check_values(sy_engine_refit(engine_, static_cast<int>(sources.size()), indices.data(), sources.data()));
  }

  void find_refused(const Tensors &inputs, const Refused &refused) const {
    struct Listener {
      const Refused &refused;
      std::exception_ptr thrown; // it must not pass through C
    } listener = {refused, nullptr};
    const auto hear = [](void *user, int call, const char *op, const char *why, sy_expected *expected) {
      auto &[tell, thrown] = *static_cast<Listener *>(user);
      if (thrown) return;
      try {
        const auto [results, tuple] = tell(call, op, why);
        if (results.size() > SY_MAX_RETURNS) return;
        std::ranges::transform(results, expected->types, type_of);
        expected->count = static_cast<int>(results.size());
        expected->tuple = tuple;
      } catch (...) {
        thrown = std::current_exception();
      }
    };
    check_values(sy_engine_check(engine_, input_types(engine_, inputs).data(), hear, &listener));
    if (listener.thrown) std::rethrow_exception(listener.thrown);
  }

  Tensors run(const Tensors &inputs) const {
    session();
    TORCH_CHECK(!graph_scope.capture, "an engine is a program of its own, and cannot be recorded into another");
    sy_shape *found = nullptr;
    check_values(sy_engine_specialise(engine_, input_types(engine_, inputs).data(), current_precisions(), &found));
    const std::unique_ptr<sy_shape, void (*)(sy_shape *)> shape(found, sy_shape_release);
    std::vector<sy_tensor> described(inputs.size());
    std::ranges::transform(inputs, described.begin(), describe);
    const uint64_t draws = sy_shape_draws(found);
    const Draw draw = draws ? next_draw(std::nullopt, draws) : Draw{};
    std::vector<sy_cell *> cells(sy_engine_describe(engine_)->noutputs);
    check(sy_shape_run(found, described.data(), draw.seed, draw.number, cells.data()));
    Tensors outputs;
    for (size_t i = 0; i < cells.size(); i++) {
      const sy_type &type = sy_shape_outputs(found)[i];
      sy_result result = {cells[i], type.dtype, type.rank, {}, {}};
      for (int64_t d = type.rank, stride = 1; d--; stride *= std::max<int64_t>(type.dims[d], 1)) {
        result.sizes[d] = type.dims[d];
        result.strides[d] = stride;
      }
      outputs.push_back(make_tensor(result));
    }
    block_if_asked();
    return outputs;
  }

 private:
  sy_engine *engine_ = nullptr;
};

} // namespace

void bind_engines(py::module_ &module) {
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  module.def(
      "create_engine",
      [](const std::string &graph, const Tensors &weights) { return std::make_unique<Engine>(graph, weights); },
      Unlocked());
  module.def(
      "load_engine",
      [](const std::string &path, bool runs, bool verify) { return std::make_unique<Engine>(path, runs, verify); },
      Unlocked());
  py::class_<Engine>(module, "Engine")
      .def("info", &Engine::info)
      .def("save", &Engine::save, Unlocked())
      .def("refit", &Engine::refit, Unlocked())
      .def("find_refused", &Engine::find_refused, Unlocked())
      .def("run", &Engine::run, Unlocked());
}

} // namespace systolic

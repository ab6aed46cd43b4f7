// Creates and destroys engines, and replaces their weights or moves them to the device.
#include <stdlib.h>
#include <unistd.h>

#include "aten/aten.h"
#include "aten/program/lowering.h"
#include "aten/tensor/cell.h"
#include "engine/instance/instance.h"

void sy_weight_storages_release(sy_weight_storage *storages, int count) {
  for (int i = 0; storages && i < count; i++) {
    sy_cell_release(storages[i].cell);
    sy_host_memory_release(storages[i].memory_ref);
  }
  free(storages);
}

static sy_weight_storage *new_storages(int count) { return calloc((size_t)count + 1, sizeof(sy_weight_storage)); }

sy_error *sy_engine_open(sy_context *context, const void *graph, size_t bytes, sy_engine **out) {
  sy_engine *engine = malloc(sizeof *engine);
  if (!engine) return sy_out_of_memory();
  *engine = (sy_engine){.context = context, .file = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
  sy_error *error = sy_graph_read(graph, bytes, &engine->graph);
  if (!error) engine->weights = new_storages(engine->graph.info.nweights);
  if (!error && !engine->weights) error = sy_out_of_memory();
  if (error) sy_engine_destroy(engine);
  if (!error) *out = engine;
  return error;
}

void sy_engine_destroy(sy_engine *engine) {
  if (!engine) return;
  for (sy_shape *shape; (shape = sy_cache_evict(&engine->shapes, (sy_cache_limits){0}));) sy_shape_release(shape);
  sy_weight_storages_release(engine->weights, engine->graph.info.nweights);
  if (engine->file >= 0) close(engine->file);
  sy_arena_destroy(&engine->graph.arena);
  free(engine);
}

const sy_engine_info *sy_engine_describe(const sy_engine *engine) { return &engine->graph.info; }

sy_error *sy_engine_find_input(const sy_engine *engine, const char *name, int *out) {
  const sy_engine_info *info = &engine->graph.info;
  return sy_find_port("input", info->inputs, info->ninputs, name, out);
}

sy_error *sy_engine_find_output(const sy_engine *engine, const char *name, int *out) {
  const sy_engine_info *info = &engine->graph.info;
  return sy_find_port("output", info->outputs, info->noutputs, name, out);
}

static sy_error *check_source(const sy_engine *engine, int index, const sy_tensor *given) {
  const sy_engine_info *info = &engine->graph.info;
  if (index < 0 || index >= info->nweights) return sy_errorf(SY_INVALID, "the engine has no weight %d", index);
  const sy_weight *weight = &info->weights[index];
  sy_ints sizes = {weight->type.rank, weight->type.dims};
  if (given->dtype == weight->type.dtype && sy_ints_equal(sy_sizes(given), sizes)) return NULL;
  return sy_errorf(SY_INVALID, "weight '%s' is given as %s %s, but the engine takes %s %s", weight->names[0],
                   sy_engine_dtype_name(given->dtype), sy_show(sy_sizes(given)).text,
                   sy_engine_dtype_name(weight->type.dtype), sy_show(sizes).text);
}

static void decline(int count, const sy_weight_source *sources) {
  for (int i = 0; i < count; i++) {
    if (sources[i].release) sources[i].release(sources[i].owner);
  }
}

static sy_error *adopt(const sy_engine *engine, int index, const sy_weight_source *source, sy_weight_storage *out) {
  sy_error *error = check_source(engine, index, &source->tensor);
  if (error || source->tensor.cell) {
    decline(1, source);
    if (!error && !engine->context) error = sy_errorf(SY_FAILED_PRECONDITION, "the engine has no device");
    return error ? error : sy_aten_snapshot(engine->context, &source->tensor, &out->cell);
  }
  out->elements = source->elements ? source->elements : "";
  out->memory_ref = sy_host_memory_create(source->release, source->owner);
  return out->memory_ref ? NULL : sy_out_of_memory();
}

// Copies the elements of each weight whose source is transient.
static sy_error *copy_transient(const sy_engine *engine, int count, const int *indices, const sy_weight_source *sources,
                                sy_weight_storage *storages) {
  const sy_weight *weights = engine->graph.info.weights;
  int64_t bytes = 0;
  for (int i = 0; i < count; i++) {
    if (sources[i].transient && storages[i].elements)
      bytes += sy_weight_arena_bytes(&weights[indices ? indices[i] : i]);
  }
  sy_weight_arena memory;
  sy_error *error = sy_weight_arena_create(bytes, &memory);
  for (int i = 0; i < count && !error; i++) {
    const sy_weight_storage original = storages[i];
    if (!sources[i].transient || !original.elements) continue;
    const sy_weight *weight = &weights[indices ? indices[i] : i];
    char *copy = NULL;
    storages[i].memory_ref = NULL;
    error = sy_weight_arena_take(&memory, weight, &storages[i], &copy);
    if (!error) memcpy(copy, original.elements, (size_t)sy_type_bytes(&weight->type));
    sy_host_memory_release(original.memory_ref);
  }
  sy_host_memory_release(memory.mapping);
  return error;
}

// If `indices` is NULL, the weights are given in the graph's order.
sy_error *sy_engine_refit(sy_engine *engine, int count, const int *indices, const sy_weight_source *weights) {
  sy_weight_storage *storages = new_storages(count);
  sy_error *error = storages ? NULL : sy_out_of_memory();
  int taken = 0;
  for (; taken < count && !error; taken++)
    error = adopt(engine, indices ? indices[taken] : taken, &weights[taken], &storages[taken]);
  decline(count - taken, weights + taken);
  if (!error) error = copy_transient(engine, count, indices, weights, storages);
  pthread_mutex_lock(&engine->lock);
  for (int i = 0; i < count && !error; i++) {
    sy_weight_storage *place = &engine->weights[indices ? indices[i] : i], old = *place;
    *place = storages[i];
    storages[i] = old;
  }
  pthread_mutex_unlock(&engine->lock);
  sy_weight_storages_release(storages, count);
  return error;
}

sy_error *sy_engine_create(sy_context *context, const void *graph, size_t bytes, int nweights,
                           const sy_weight_source *weights, sy_engine **out) {
  sy_engine *engine = NULL;
  sy_error *error = sy_engine_open(context, graph, bytes, &engine);
  if (!error && nweights != engine->graph.info.nweights)
    error = sy_errorf(SY_INVALID, "the graph has %d weights, and %d are given", engine->graph.info.nweights, nweights);
  if (error) decline(nweights, weights);
  if (!error) error = sy_engine_refit(engine, nweights, NULL, weights);
  if (error) sy_engine_destroy(engine);
  if (!error) *out = engine;
  return error;
}

static sy_error *place(sy_engine *engine, const sy_weight *weight, sy_weight_storage *storage) {
  if (storage->cell) return NULL;
  storage->memory_ref->users++;
  sy_error *error = sy_aten_borrow(engine->context, &weight->type, storage->elements, sy_host_memory_release,
                                   storage->memory_ref, &storage->cell);
  if (error) return sy_error_context(error, "weight '%s'", weight->names[0]);
  sy_host_memory_release(storage->memory_ref);
  storage->memory_ref = NULL;
  storage->elements = NULL;
  return NULL;
}

sy_error *sy_engine_retain_weights(sy_engine *engine, bool placed, sy_weight_storage **out) {
  const sy_engine_info *info = &engine->graph.info;
  sy_weight_storage *copies = new_storages(info->nweights);
  if (!copies) return sy_out_of_memory();
  sy_error *error = NULL;
  pthread_mutex_lock(&engine->lock);
  for (int i = 0; i < info->nweights && !error; i++) {
    if (placed) error = place(engine, &info->weights[i], &engine->weights[i]);
    copies[i] = engine->weights[i];
    if (copies[i].cell) sy_cell_retain(copies[i].cell);
    if (copies[i].memory_ref) copies[i].memory_ref->users++;
  }
  pthread_mutex_unlock(&engine->lock);
  if (error) sy_weight_storages_release(copies, info->nweights);
  if (!error) *out = copies;
  return error;
}

// The program of each shape: finding it, making it and running it.
#include <stdlib.h>

#include "aten/aten.h"
#include "engine/graph/replay.h"
#include "engine/instance/instance.h"

struct sy_shape {
  atomic_int users;
  sy_engine *engine;
  sy_capture *capture;
  sy_precisions precisions;
  sy_type *outputs;
  int64_t key[]; // in the engine's cache: the precisions, and then the size of each dimension
};

void sy_shape_release(sy_shape *shape) {
  if (!shape || --shape->users > 0) return;
  sy_capture_destroy(shape->capture);
  free(shape->outputs);
  free(shape);
}

const sy_type *sy_shape_outputs(const sy_shape *shape) { return shape->outputs; }

uint64_t sy_shape_draws(const sy_shape *shape) { return sy_capture_draws(shape->capture); }

static size_t key_bytes(const sy_engine *engine) {
  return (size_t)(1 + engine->graph.info.ndimensions) * sizeof(int64_t);
}

// Creates a shape that has no program yet.
static sy_error *bind(sy_engine *engine, const sy_type *inputs, sy_precisions precisions, sy_shape **out) {
  if (!engine->context) return sy_errorf(SY_FAILED_PRECONDITION, "the engine was loaded without a device");
  sy_shape *shape = malloc(sizeof *shape + key_bytes(engine));
  if (!shape) return sy_out_of_memory();
  *shape = (sy_shape){1, engine, .precisions = precisions};
  shape->key[0] = sy_precisions_key(precisions);
  sy_error *error = sy_graph_bind(&engine->graph, inputs, shape->key + 1);
  if (error) free(shape);
  if (!error) *out = shape;
  return error;
}

static sy_graph_replay_args replay_args(const sy_shape *shape, const sy_type *inputs) {
  return (sy_graph_replay_args){shape->engine->context, &shape->engine->graph, inputs, shape->key + 1,
                                .precisions = shape->precisions};
}

sy_error *sy_engine_check(sy_engine *engine, const sy_type *inputs,
                          void (*refused)(void *user, int call, const char *op, const char *why, sy_expected *expected),
                          void *user) {
  sy_shape *shape = NULL;
  SY_TRY(bind(engine, inputs, (sy_precisions){SY_PRECISION_HIGHEST, SY_PRECISION_DEFAULT}, &shape));
  sy_graph_replay_args replay = replay_args(shape, inputs);
  replay.refused = refused;
  replay.user = user;
  sy_error *error = sy_graph_replay(&replay, NULL, NULL);
  sy_shape_release(shape);
  return error;
}

static sy_error *compile(sy_shape *shape, const sy_type *inputs) {
  shape->outputs = calloc((size_t)shape->engine->graph.info.noutputs + 1, sizeof *shape->outputs);
  sy_graph_replay_args replay = replay_args(shape, inputs);
  if (!shape->outputs) return sy_out_of_memory();
  return sy_graph_replay(&replay, shape->outputs, &shape->capture);
}

// Returns a new reference to the cached shape that equals `wanted`, or NULL.
static sy_shape *find_cached(sy_engine *engine, const sy_shape *wanted) {
  pthread_mutex_lock(&engine->lock);
  sy_shape *found = sy_cache_find(&engine->shapes, wanted->key, key_bytes(engine));
  if (found) found->users++;
  pthread_mutex_unlock(&engine->lock);
  return found;
}

// Caches a compiled shape, unless another thread has cached an equal one meanwhile. A few shapes stay however large
// they are, because calls may alternate between them.
static sy_error *keep(sy_engine *engine, sy_shape *shape) {
  const sy_cache_limits limits = {sy_context_cache_bound(engine->context), 4, SY_ENGINE_SHAPES};
  const int64_t bytes = sy_capture_bytes(shape->capture);
  sy_error *error = NULL;
  pthread_mutex_lock(&engine->lock);
  if (!sy_cache_find(&engine->shapes, shape->key, key_bytes(engine))) {
    error = sy_cache_put(&engine->shapes, shape->key, key_bytes(engine), shape, bytes);
    if (!error) shape->users++;
  }
  for (sy_shape *evicted; (evicted = sy_cache_evict(&engine->shapes, limits));) {
    pthread_mutex_unlock(&engine->lock); // releasing a shape may wait for the context
    sy_shape_release(evicted);
    pthread_mutex_lock(&engine->lock);
  }
  pthread_mutex_unlock(&engine->lock);
  return error;
}

sy_error *sy_engine_specialise(sy_engine *engine, const sy_type *inputs, sy_precisions precisions, sy_shape **out) {
  sy_shape *wanted = NULL;
  SY_TRY(bind(engine, inputs, precisions, &wanted));
  sy_shape *found = find_cached(engine, wanted);
  sy_error *error = found ? NULL : compile(wanted, inputs);
  if (!found && !error) error = keep(engine, wanted);
  if (!error) *out = found ? found : wanted;
  if (found || error) sy_shape_release(wanted);
  return error;
}

sy_error *sy_shape_run(sy_shape *shape, const sy_tensor *inputs, uint64_t seed, uint64_t first_draw,
                       sy_cell **outputs) {
  sy_engine *engine = shape->engine;
  const sy_engine_info *info = &engine->graph.info;
  sy_weight_storage *weights = NULL;
  SY_TRY(sy_engine_retain_weights(engine, true, &weights));
  // Only the cell of each of these tensors is filled in, because a capture reads nothing else.
  sy_tensor *given = calloc((size_t)info->ninputs + (size_t)info->nweights + 1, sizeof *given);
  sy_error *error = given ? NULL : sy_out_of_memory();
  for (int i = 0; given && i < info->ninputs && !error; i++)
    error = sy_aten_snapshot(engine->context, &inputs[i], &given[i].cell);
  for (int i = 0; given && i < info->nweights; i++) given[info->ninputs + i].cell = weights[i].cell;
  if (!error) error = sy_capture_replay(shape->capture, &(sy_replay){given, seed, first_draw, outputs});
  for (int i = 0; given && i < info->ninputs; i++) sy_cell_release(given[i].cell);
  free(given);
  sy_weight_storages_release(weights, info->nweights);
  return error;
}

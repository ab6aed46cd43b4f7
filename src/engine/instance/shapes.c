// The program of each shape: finding it, making it and running it.
#include <stdlib.h>

#include "aten/call/dense.h"
#include "engine/graph/replay.h"
#include "engine/instance/instance.h"

struct sy_shape {
  atomic_int users;
  sy_engine *engine;
  sy_capture *capture;
  int64_t bytes; // of the capture
  sy_precisions precisions;
  sy_type *outputs;
  int64_t dimensions[];
};

void sy_shape_release(sy_shape *shape) {
  if (!shape || --shape->users > 0) return;
  sy_capture_destroy(shape->capture);
  free(shape->outputs);
  free(shape);
}

const sy_type *sy_shape_outputs(const sy_shape *shape) { return shape->outputs; }

uint64_t sy_shape_draws(const sy_shape *shape) { return sy_capture_draws(shape->capture); }

// A shape that has no program yet.
static sy_error *bind(sy_engine *engine, const sy_type *inputs, sy_precisions precisions, sy_shape **out) {
  if (!engine->context) return sy_errorf(SY_FAILED_PRECONDITION, "the engine was loaded without a device");
  sy_shape *shape = malloc(sizeof *shape + (size_t)engine->graph.info.ndimensions * sizeof(int64_t));
  if (!shape) return sy_out_of_memory();
  *shape = (sy_shape){1, engine, .precisions = precisions};
  sy_error *error = sy_graph_bind(&engine->graph, inputs, shape->dimensions);
  if (error) free(shape);
  if (!error) *out = shape;
  return error;
}

static sy_graph_replay_args replay_args(const sy_shape *shape, const sy_type *inputs) {
  return (sy_graph_replay_args){shape->engine->context, &shape->engine->graph, inputs, shape->dimensions,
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

static bool same_shape(const sy_shape *a, const sy_shape *b) {
  return sy_precisions_key(a->precisions) == sy_precisions_key(b->precisions) &&
         memcmp(a->dimensions, b->dimensions, (size_t)a->engine->graph.info.ndimensions * sizeof(int64_t)) == 0;
}

// Gives the caller a reference to the equal shape that is kept, or NULL. One that has a program is kept if it is new.
static sy_shape *recall(sy_engine *engine, sy_shape *wanted) {
  sy_shape *found = NULL, *evicted = NULL;
  pthread_mutex_lock(&engine->lock);
  int at = 0;
  while (at < engine->nshapes && !same_shape(engine->shapes[at], wanted)) at++;
  if (at < engine->nshapes) {
    found = engine->shapes[at];
  } else if (wanted->capture) {
    found = wanted;
    found->users++;
    if (at == SY_ENGINE_SHAPES) evicted = engine->shapes[--at];
    engine->nshapes = at + 1;
  }
  if (found) {
    for (; at > 0; at--) engine->shapes[at] = engine->shapes[at - 1];
    engine->shapes[0] = found;
    found->users++;
  }
  pthread_mutex_unlock(&engine->lock);
  sy_shape_release(evicted);
  return found;
}

// Takes out the oldest shape if all together pass the bound on a cache. A few always stay, since calls may alternate.
static sy_shape *take_excess(sy_engine *engine) {
  enum { ALWAYS_KEPT = 4 };
  int64_t room = sy_context_cache_bound(engine->context);
  pthread_mutex_lock(&engine->lock);
  for (int i = 0; i < engine->nshapes; i++) room -= engine->shapes[i]->bytes;
  sy_shape *oldest = room < 0 && engine->nshapes > ALWAYS_KEPT ? engine->shapes[--engine->nshapes] : NULL;
  pthread_mutex_unlock(&engine->lock);
  return oldest;
}

static sy_error *compile(sy_shape *shape, const sy_type *inputs) {
  shape->outputs = calloc((size_t)shape->engine->graph.info.noutputs + 1, sizeof *shape->outputs);
  sy_graph_replay_args replay = replay_args(shape, inputs);
  if (!shape->outputs) return sy_out_of_memory();
  SY_TRY(sy_graph_replay(&replay, shape->outputs, &shape->capture));
  shape->bytes = sy_capture_bytes(shape->capture);
  return NULL;
}

sy_error *sy_engine_specialise(sy_engine *engine, const sy_type *inputs, sy_precisions precisions, sy_shape **out) {
  sy_shape *wanted = NULL;
  SY_TRY(bind(engine, inputs, precisions, &wanted));
  sy_shape *found = recall(engine, wanted);
  sy_error *error = found ? NULL : compile(wanted, inputs);
  if (!error) *out = found ? found : recall(engine, wanted);
  sy_shape_release(wanted);
  if (found) return NULL;
  for (sy_shape *excess = take_excess(engine); excess; excess = take_excess(engine)) sy_shape_release(excess);
  return error;
}

sy_error *sy_shape_run(sy_shape *shape, const sy_tensor *inputs, uint64_t seed, uint64_t first_draw,
                       sy_cell **outputs) {
  sy_engine *engine = shape->engine;
  const sy_engine_info *info = &engine->graph.info;
  sy_weight_storage *weights = NULL;
  SY_TRY(sy_engine_retain_weights(engine, true, &weights));
  // A capture reads only the cells of these.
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

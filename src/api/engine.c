// The public API's engines: loading one, describing it, and running it on arrays in the caller's memory.
#include "engine/engine.h"

#include <pthread.h>
#include <stdlib.h>

#include "api/client.h"
#include "aten/aten.h"

_Static_assert((int)SYSTOLIC_MAX_RANK == (int)SY_MAX_TENSOR_RANK, "every tensor of an engine can be described");

struct systolic_engine {
  sy_engine *core;
  sy_context *context;
  const sy_engine_info *info;
  pthread_mutex_t lock; // guards the fields below
  sy_precisions precisions;
  uint64_t seed, draws;
};

systolic_error *systolic_engine_load(systolic_client *client, const char *path, systolic_engine **out) {
  if (!path) return (systolic_error *)sy_errorf(SY_INVALID, "the path is NULL");
  systolic_engine *engine = malloc(sizeof *engine);
  if (!engine) return (systolic_error *)sy_out_of_memory();
  *engine = (systolic_engine){.context = client ? client->context : NULL,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .precisions = {SY_PRECISION_HIGHEST, SY_PRECISION_DEFAULT}};
  sy_error *error = sy_engine_load(engine->context, path, client != NULL, &engine->core);
  if (error) {
    free(engine);
    return (systolic_error *)error;
  }
  engine->info = sy_engine_describe(engine->core);
  *out = engine;
  return NULL;
}

void systolic_engine_release(systolic_engine *engine) {
  if (engine) sy_engine_destroy(engine->core);
  free(engine);
}

systolic_error *systolic_engine_verify(systolic_engine *engine) {
  return (systolic_error *)sy_engine_verify(engine->core);
}

const char *systolic_engine_metadata(const systolic_engine *engine) { return engine->info->metadata; }
size_t systolic_engine_input_count(const systolic_engine *engine) { return (size_t)engine->info->ninputs; }
size_t systolic_engine_output_count(const systolic_engine *engine) { return (size_t)engine->info->noutputs; }

static systolic_error *describe_port(const sy_engine_info *info, const sy_port *ports, int count, size_t index,
                                     systolic_port *out) {
  if (index >= (size_t)count)
    return (systolic_error *)sy_errorf(SY_OUT_OF_RANGE, "index %zu is not below %d", index, count);
  const sy_port *port = &ports[index];
  *out = (systolic_port){port->name, (systolic_dtype)sy_engine_dtype_number(port->dtype), .rank = port->rank};
  for (int d = 0; d < port->rank; d++) {
    sy_extent_range(info, &port->sizes[d], &out->min[d], &out->max[d]);
    if (port->sizes[d].dimension >= 0) out->dimensions[d] = info->dimensions[port->sizes[d].dimension].name;
  }
  return NULL;
}

systolic_error *systolic_engine_input(const systolic_engine *engine, size_t index, systolic_port *out) {
  return describe_port(engine->info, engine->info->inputs, engine->info->ninputs, index, out);
}

systolic_error *systolic_engine_output(const systolic_engine *engine, size_t index, systolic_port *out) {
  return describe_port(engine->info, engine->info->outputs, engine->info->noutputs, index, out);
}

systolic_error *systolic_engine_set_precision(systolic_engine *engine, systolic_precision precision) {
  static const sy_precision levels[] = {SY_PRECISION_DEFAULT, SY_PRECISION_HIGH, SY_PRECISION_HIGHEST};
  if ((unsigned)precision >= SY_COUNT(levels))
    return (systolic_error *)sy_errorf(SY_INVALID, "there is no precision %d", (int)precision);
  pthread_mutex_lock(&engine->lock);
  engine->precisions = (sy_precisions){levels[precision], levels[precision]};
  pthread_mutex_unlock(&engine->lock);
  return NULL;
}

void systolic_engine_seed(systolic_engine *engine, uint64_t seed) {
  pthread_mutex_lock(&engine->lock);
  engine->seed = seed;
  engine->draws = 0;
  pthread_mutex_unlock(&engine->lock);
}

// The state of one run. Its lists are in the engine's order.
typedef struct run {
  systolic_engine *engine;
  systolic_tensor *given;
  sy_type *types;
  int64_t (*strides)[SY_MAX_RANK];
  sy_tensor *inputs;
  sy_cell **outputs;
  sy_shape *shape;
} run;

static sy_error *bind_input(run *r, const systolic_tensor *tensor) {
  int at = 0;
  if (!tensor->name) return sy_errorf(SY_INVALID, "an input has no name");
  SY_TRY(sy_engine_find_input(r->engine->core, tensor->name, &at));
  if (r->given[at].name) return sy_errorf(SY_INVALID, "input '%s' is given twice", tensor->name);
  if (!sy_engine_dtype_from(tensor->dtype, &r->types[at].dtype))
    return sy_errorf(SY_INVALID, "input '%s' has the unknown dtype %d", tensor->name, (int)tensor->dtype);
  if (tensor->rank < 0 || tensor->rank > SYSTOLIC_MAX_RANK)
    return sy_errorf(SY_INVALID, "input '%s' cannot have %d dimensions", tensor->name, tensor->rank);
  r->given[at] = *tensor;
  r->types[at].rank = tensor->rank;
  memcpy(r->types[at].dims, tensor->sizes, (size_t)tensor->rank * sizeof(int64_t));
  return NULL;
}

static sy_error *begin(run *r, const systolic_tensor *inputs, size_t ninputs) {
  const sy_engine_info *info = r->engine->info;
  size_t count = (size_t)info->ninputs + 1;
  r->given = calloc(count, sizeof *r->given);
  r->types = calloc(count, sizeof *r->types);
  r->strides = calloc(count, sizeof *r->strides);
  r->inputs = calloc(count, sizeof *r->inputs);
  r->outputs = (sy_cell **)calloc((size_t)info->noutputs + 1, sizeof(sy_cell *));
  if (!r->given || !r->types || !r->strides || !r->inputs || !r->outputs) return sy_out_of_memory();
  for (size_t i = 0; i < ninputs; i++) SY_TRY(bind_input(r, &inputs[i]));
  for (int i = 0; i < info->ninputs; i++) {
    if (!r->given[i].name) return sy_errorf(SY_INVALID, "input '%s' is missing", info->inputs[i].name);
  }
  pthread_mutex_lock(&r->engine->lock);
  sy_precisions precisions = r->engine->precisions;
  pthread_mutex_unlock(&r->engine->lock);
  sy_shape *shape = NULL;
  sy_error *error = sy_engine_specialise(r->engine->core, r->types, precisions, &shape);
  r->shape = shape;
  return error;
}

static systolic_error *end(run *r, sy_error *error) {
  for (int i = 0; r->inputs && i < r->engine->info->ninputs; i++) sy_cell_release(r->inputs[i].cell);
  for (int i = 0; r->outputs && i < r->engine->info->noutputs; i++) sy_cell_release(r->outputs[i]);
  sy_shape_release(r->shape);
  free(r->given);
  free(r->types);
  free(r->strides);
  free(r->inputs);
  free((void *)r->outputs);
  return (systolic_error *)error;
}

static void describe_output(const sy_type *type, systolic_tensor *out) {
  out->dtype = (systolic_dtype)sy_engine_dtype_number(type->dtype);
  out->rank = type->rank;
  memcpy(out->sizes, type->dims, (size_t)type->rank * sizeof(int64_t));
}

systolic_error *systolic_engine_prepare(systolic_engine *engine, const systolic_tensor *inputs, size_t ninputs,
                                        systolic_tensor *outputs, size_t noutputs) {
  if (noutputs != (size_t)engine->info->noutputs) {
    return (systolic_error *)sy_errorf(SY_INVALID, "the engine has %d outputs, not %zu", engine->info->noutputs,
                                       noutputs);
  }
  run r = {.engine = engine};
  sy_error *error = begin(&r, inputs, ninputs);
  for (size_t i = 0; i < noutputs && !error; i++) {
    const sy_type *type = &sy_shape_outputs(r.shape)[i];
    describe_output(type, &outputs[i]);
    outputs[i].name = engine->info->outputs[i].name;
    outputs[i].bytes = (size_t)sy_type_bytes(type);
  }
  return end(&r, error);
}

static sy_error *check_room(const char *kind, const systolic_tensor *tensor, const sy_type *type) {
  size_t needed = (size_t)sy_type_bytes(type), room = tensor->data ? tensor->bytes : 0;
  if (room >= needed) return NULL;
  return sy_errorf(SY_INVALID, "%s '%s' needs a buffer of %zu bytes, and has %zu", kind, tensor->name, needed, room);
}

static sy_error *find_output(const run *r, const systolic_tensor *tensor, int *at) {
  if (!tensor->name) return sy_errorf(SY_INVALID, "an output has no name");
  SY_TRY(sy_engine_find_output(r->engine->core, tensor->name, at));
  return check_room("output", tensor, &sy_shape_outputs(r->shape)[*at]);
}

static sy_error *launch(run *r) {
  systolic_engine *engine = r->engine;
  for (int i = 0; i < engine->info->ninputs; i++) {
    SY_TRY(check_room("input", &r->given[i], &r->types[i]));
    r->inputs[i] = sy_dense_tensor(NULL, &r->types[i], r->strides[i]);
    SY_TRY(sy_cell_create(sy_type_bytes(&r->types[i]), &r->inputs[i].cell));
    SY_TRY(sy_aten_upload(engine->context, &r->inputs[i], r->given[i].data));
  }
  pthread_mutex_lock(&engine->lock);
  uint64_t seed = engine->seed, first_draw = engine->draws;
  engine->draws += sy_shape_draws(r->shape);
  pthread_mutex_unlock(&engine->lock);
  sy_error *error = sy_shape_run(r->shape, r->inputs, seed, first_draw, r->outputs);
  if (error) memset((void *)r->outputs, 0, (size_t)engine->info->noutputs * sizeof(sy_cell *));
  return error;
}

static sy_error *run_once(run *r, systolic_tensor *outputs, size_t noutputs) {
  int at = 0;
  for (size_t i = 0; i < noutputs; i++) SY_TRY(find_output(r, &outputs[i], &at));
  SY_TRY(launch(r));
  for (size_t i = 0; i < noutputs; i++) {
    SY_TRY(find_output(r, &outputs[i], &at));
    int64_t strides[SY_MAX_RANK];
    const sy_type *type = &sy_shape_outputs(r->shape)[at];
    sy_tensor tensor = sy_dense_tensor(r->outputs[at], type, strides);
    describe_output(type, &outputs[i]);
    SY_TRY(sy_aten_download(r->engine->context, &tensor, outputs[i].data));
  }
  return NULL;
}

systolic_error *systolic_engine_run(systolic_engine *engine, const systolic_tensor *inputs, size_t ninputs,
                                    systolic_tensor *outputs, size_t noutputs) {
  if (noutputs == 0) return (systolic_error *)sy_errorf(SY_INVALID, "no output is bound");
  run r = {.engine = engine};
  sy_error *error = begin(&r, inputs, ninputs);
  return end(&r, error ? error : run_once(&r, outputs, noutputs));
}

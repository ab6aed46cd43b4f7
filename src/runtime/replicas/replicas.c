// Launching a program on several devices of one client, from and to whole arrays on one of them.
#include "runtime/replicas/replicas.h"

#include <stdlib.h>

#include "ir/core/build.h"
#include "ir/core/collective.h"
#include "ir/sharding/placement.h"
#include "runtime/client/program.h"
#include "runtime/replicas/replication.h"

// A parameter or a result.
typedef struct value {
  sy_type part;
  int64_t parts;
  sy_program *mover; // cuts the parameter into its parts, or joins the result; NULL if there is one part
} value;

struct sy_replicas {
  int replicas, cores, nvalues;
  sy_device *devices[SY_MAX_REPLICAS];
  value values[];
};

static void build_cutter(sy_func *func, const sy_type *type, const sy_sharding *sharding, int parts) {
  sy_node *whole = sy_parameter(func, type), *cut[SY_MAX_REPLICAS];
  for (int i = 0; i < parts; i++) {
    int64_t start[SY_MAX_RANK], limit[SY_MAX_RANK];
    sy_type part = sy_sharding_part(sharding, type, parts, i, start);
    for (int d = 0; d < type->rank; d++) limit[d] = start[d] + part.dims[d];
    cut[i] = sy_slice(whole, (sy_ints){type->rank, start}, (sy_ints){type->rank, limit}, SY_NO_INTS);
  }
  sy_func_return(func, parts, cut);
}

static void build_joiner(sy_func *func, const sy_type *part, const sy_sharding *sharding, int parts) {
  sy_node *nodes[SY_MAX_REPLICAS] = {0};
  for (int i = 0; i < parts; i++) nodes[i] = sy_parameter(func, part);
  for (int d = sharding->rank - 1; d >= 0; d--) {
    int tiles = (int)sharding->tiles[d];
    parts /= tiles;
    for (int64_t i = 0; i < parts; i++) nodes[i] = sy_concatenate(tiles, nodes + i * tiles, d);
  }
  sy_func_return(func, 1, nodes);
}

static sy_error *describe(sy_device *home, const sy_type *type, const sy_sharding *sharding, int cores, bool cuts,
                          value *out) {
  if (sharding->ncuts) return sy_errorf(SY_UNIMPLEMENTED, "its sharding must be an mhlo.sharding");
  SY_TRY(sy_sharding_check(sharding, type, cores));
  *out = (value){sy_sharding_part(sharding, type, cores, 0, NULL), sy_sharding_parts(sharding), NULL};
  if (out->parts == 1) return NULL;
  sy_module *module = NULL;
  SY_TRY(sy_module_create(&module));
  if (cuts) build_cutter(sy_module_main(module), type, sharding, (int)out->parts);
  if (!cuts) build_joiner(sy_module_main(module), &out->part, sharding, (int)out->parts);
  sy_error *error = sy_program_create(home, module, cuts ? "cut" : "join", &out->mover);
  sy_module_destroy(module);
  return error;
}

static sy_device *find_device(const sy_client *client, int64_t id) {
  for (int i = 0; i < client->ndevices; i++) {
    if (client->devices[i].id == id) return &client->devices[i];
  }
  return NULL;
}

sy_error *sy_replicas_create(sy_device *home, const sy_module *module, sy_replicas **out) {
  const sy_placement *placement = sy_module_placement(module);
  const sy_func *func = sy_module_main(module);
  int count = placement->replicas * placement->cores, nvalues = func->nparams + func->nresults;
  bool local = count > 0 && count <= SY_MAX_REPLICAS;
  for (int i = 0; local && i < count; i++) local = find_device(home->client, placement->devices[i]) != NULL;
  if (!local) return NULL;
  SY_TRY(sy_collectives_check(func, placement->replicas, placement->cores)); // XLA would find out only while running
  sy_replicas *r = *out = calloc(1, sizeof *r + (size_t)nvalues * sizeof(value));
  if (!r) return sy_out_of_memory();
  r->replicas = placement->replicas;
  r->cores = placement->cores;
  r->nvalues = nvalues;
  for (int i = 0; i < count; i++) r->devices[i] = find_device(home->client, placement->devices[i]);
  for (int i = 0; i < nvalues; i++) {
    bool is_param = i < func->nparams;
    int index = is_param ? i : i - func->nparams;
    const sy_type *type = &(is_param ? func->params : func->results)[index]->type;
    const sy_sharding *sharding = sy_sharding_at(is_param ? placement->params : placement->results, index);
    SY_TRY(sy_error_context(describe(home, type, sharding, r->cores, is_param, &r->values[i]), "%s %d",
                            is_param ? "input" : "output", index));
  }
  return NULL;
}

void sy_replicas_destroy(sy_replicas *replicas) {
  for (int i = 0; replicas && i < replicas->nvalues; i++) sy_program_release(replicas->values[i].mover);
  free(replicas);
}

typedef struct launch {
  sy_program *program;
  const sy_replicas *r;
  PJRT_Buffer **handles; // [device][value]
  sy_buffer **held;      // what the launch has made for itself
  int nheld;
} launch;

static PJRT_Buffer **handle_at(const launch *l, int device, int index) {
  return &l->handles[(size_t)device * (size_t)l->r->nvalues + (size_t)index];
}

// Takes the handle, even if it fails.
static sy_error *hold(launch *l, sy_device *device, const sy_type *type, PJRT_Buffer *handle) {
  sy_buffer *buffer = sy_buffer_create(device, type, sy_type_bytes(type));
  if (!buffer) {
    sy_error_release(SY_DO(device->api, PJRT_Buffer_Destroy, .buffer = handle));
    return sy_out_of_memory();
  }
  buffer->handle = handle;
  sy_device_account(device, buffer->bytes);
  l->held[l->nheld++] = buffer;
  return NULL;
}

static sy_error *bring(launch *l, sy_buffer **buffer, sy_device *to) {
  if ((*buffer)->device == to) return NULL;
  PJRT_Buffer_CopyToDevice_Args copy =
      SY_ARGS(PJRT_Buffer_CopyToDevice, .buffer = (*buffer)->handle, .dst_device = to->handle);
  SY_TRY(SY_CALL(to->api, PJRT_Buffer_CopyToDevice, &copy));
  SY_TRY(hold(l, to, &(*buffer)->type, copy.dst_buffer));
  *buffer = l->held[l->nheld - 1];
  return NULL;
}

static sy_error *hand_out(launch *l, int replica, int index, sy_buffer *whole) {
  const value *v = &l->r->values[index];
  const sy_program_value *wanted = &l->program->values[index];
  if (!whole || whole->donated || wanted->donated || !sy_type_equal(&whole->type, &wanted->type)) {
    return sy_errorf(SY_INVALID, "argument %d of replica %d is not what the program takes", index, replica);
  }
  sy_buffer **parts = v->mover ? l->held + l->nheld : &whole;
  if (v->mover) {
    SY_TRY(sy_program_launch(v->mover, &whole, parts));
    l->nheld += (int)v->parts;
  }
  for (int core = 0, device = replica * l->r->cores; core < l->r->cores; core++, device++) {
    sy_buffer *part = parts[core / (l->r->cores / v->parts)];
    SY_TRY(bring(l, &part, l->r->devices[device]));
    *handle_at(l, device, index) = part->handle;
  }
  return NULL;
}

// Afterwards the last buffers held are the results, by device.
static sy_error *execute(launch *l) {
  int ndevices = l->r->replicas * l->r->cores, nparams = l->program->nparams;
  PJRT_Buffer *const *inputs[SY_MAX_REPLICAS];
  PJRT_Buffer **outputs[SY_MAX_REPLICAS];
  PJRT_Event *done[SY_MAX_REPLICAS];
  for (int d = 0; d < ndevices; d++) {
    inputs[d] = handle_at(l, d, 0);
    outputs[d] = handle_at(l, d, nparams);
  }
  sy_device *home = l->program->device;
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  SY_TRY(SY_DO(home->api, PJRT_LoadedExecutable_Execute, .executable = l->program->handle, .options = &options,
               .argument_lists = inputs, .num_devices = (size_t)ndevices, .num_args = (size_t)nparams,
               .output_lists = outputs, .device_complete_events = done));
  sy_counter_bump(SY_COUNT_LAUNCHES);
  sy_error *first = NULL;
  for (int d = 0; d < ndevices; d++) {
    sy_queue_add_event(&home->queue, done[d], l->program->weight / l->r->cores);
    for (int i = nparams; i < l->r->nvalues; i++) {
      sy_error *error = hold(l, l->r->devices[d], &l->r->values[i].part, *handle_at(l, d, i));
      if (first) sy_error_release(error);
      if (!first) first = error;
    }
  }
  return first;
}

// `made` has the replica's results, by core. What goes to *out is no longer held.
static sy_error *take_back(launch *l, sy_buffer **made, int result, sy_buffer **out) {
  int nresults = l->program->nresults;
  const value *v = &l->r->values[l->program->nparams + result];
  sy_buffer *parts[SY_MAX_REPLICAS] = {0};
  for (int64_t i = 0; i < v->parts; i++) {
    parts[i] = made[i * (l->r->cores / v->parts) * nresults + result];
    SY_TRY(bring(l, &parts[i], l->program->device));
  }
  if (v->mover) return sy_program_launch(v->mover, parts, out);
  *out = parts[0];
  *(*out == made[result] ? &made[result] : &l->held[l->nheld - 1]) = NULL;
  return NULL;
}

static sy_error *run(launch *l, sy_buffer *const *arguments, sy_buffer **results) {
  int nparams = l->program->nparams, nresults = l->program->nresults, replicas = l->r->replicas;
  for (int i = 0; i < replicas * nparams; i++) SY_TRY(hand_out(l, i / nparams, i % nparams, arguments[i]));
  sy_buffer **made = l->held + l->nheld;
  SY_TRY(execute(l));
  for (int i = 0; i < replicas * nresults; i++) {
    SY_TRY(take_back(l, made + (int64_t)(i - i % nresults) * l->r->cores, i % nresults, &results[i]));
  }
  return NULL;
}

sy_error *sy_program_launch_replicas(sy_program *program, sy_buffer *const *arguments, sy_buffer **results) {
  const sy_replicas *r = program->replicas;
  SY_TRY(sy_device_check(program->device));
  if (!r) return sy_errorf(SY_INVALID, "the program was not placed on devices of this process");
  size_t count = (size_t)r->replicas * (size_t)r->cores * (size_t)r->nvalues + 1;
  launch l = {program, r, (PJRT_Buffer **)calloc(count, sizeof(PJRT_Buffer *)),
              (sy_buffer **)calloc(2 * count, sizeof(sy_buffer *)), 0};
  for (int i = 0; i < r->replicas * program->nresults; i++) results[i] = NULL;
  sy_error *error = l.handles && l.held ? run(&l, arguments, results) : sy_out_of_memory();
  for (int i = 0; error && i < r->replicas * program->nresults; i++) {
    sy_buffer_release(results[i]);
    results[i] = NULL;
  }
  while (l.nheld) sy_buffer_release(l.held[--l.nheld]);
  free((void *)l.handles);
  free((void *)l.held);
  return error;
}

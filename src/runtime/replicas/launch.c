#include "runtime/replicas/launch.h"

#include <stdlib.h>

#include "runtime/client/program.h"

typedef struct launch {
  sy_program *program;
  const sy_replicas *r;
  PJRT_Buffer **handles; // [device][value]
  sy_buffer **held;      // the temporary buffers, which are released at the end
  int nheld;
} launch;

static PJRT_Buffer **handle_at(const launch *l, int device, int index) {
  return &l->handles[(size_t)device * (size_t)l->r->nvalues + (size_t)index];
}

// Wraps a handle in a temporary buffer. It takes the handle, even if it fails.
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

static sy_error *copy_to(launch *l, sy_buffer **buffer, sy_device *to) {
  if ((*buffer)->device == to) return NULL;
  PJRT_Buffer_CopyToDevice_Args copy =
      SY_ARGS(PJRT_Buffer_CopyToDevice, .buffer = (*buffer)->handle, .dst_device = to->handle);
  SY_TRY(SY_CALL(to->api, PJRT_Buffer_CopyToDevice, &copy));
  SY_TRY(hold(l, to, &(*buffer)->type, copy.dst_buffer));
  *buffer = l->held[l->nheld - 1];
  return NULL;
}

static sy_error *distribute_argument(launch *l, int replica, int index, sy_buffer *whole) {
  const sy_sharded_value *v = &l->r->values[index];
  const sy_program_value *wanted = &l->program->values[index];
  if (!whole || whole->donated || wanted->donated || !sy_type_equal(&whole->type, &wanted->type)) {
    return sy_errorf(SY_INVALID, "argument %d of replica %d is not what the program takes", index, replica);
  }
  SY_TRY(sy_buffer_await(whole));
  sy_buffer **parts = v->converter ? l->held + l->nheld : &whole;
  if (v->converter) {
    SY_TRY(sy_program_launch_ahead(v->converter, &whole, parts));
    l->nheld += (int)v->nshards;
  }
  for (int core = 0, device = replica * l->r->cores; core < l->r->cores; core++, device++) {
    sy_buffer *part = parts[core / (l->r->cores / v->nshards)];
    SY_TRY(copy_to(l, &part, l->r->devices[device]));
    *handle_at(l, device, index) = part->handle;
  }
  return NULL;
}

// Runs the program. Its results become the last of the launch's held buffers, in the order of the devices.
static sy_error *execute(launch *l) {
  int ndevices = l->r->replicas * l->r->cores, nparams = l->program->nparams;
  PJRT_Buffer *const *inputs[SY_MAX_REPLICAS];
  PJRT_Buffer **outputs[SY_MAX_REPLICAS];
  PJRT_Event *done[SY_MAX_REPLICAS];
  for (int d = 0; d < ndevices; d++) {
    inputs[d] = handle_at(l, d, 0);
    outputs[d] = handle_at(l, d, nparams);
  }
  sy_device *own = l->program->device;
  PJRT_ExecuteOptions *options = SY_PADDED(PJRT_ExecuteOptions, .extension_start = NULL);
  SY_TRY(SY_DO(own->api, PJRT_LoadedExecutable_Execute, .executable = l->program->handle, .options = options,
               .argument_lists = inputs, .num_devices = (size_t)ndevices, .num_args = (size_t)nparams,
               .output_lists = outputs, .device_complete_events = done));
  sy_counter_bump(SY_COUNT_LAUNCHES);
  sy_error *first = NULL;
  for (int d = 0; d < ndevices; d++) {
    sy_queue_add_event(&own->queue, done[d], l->program->weight / l->r->cores);
    for (int i = nparams; i < l->r->nvalues; i++) {
      sy_error *error = hold(l, l->r->devices[d], &l->r->values[i].shard, *handle_at(l, d, i));
      if (first) sy_error_release(error);
      if (!first) first = error;
    }
  }
  return first;
}

// `made` has the replica's results, by core. What goes to *out is no longer held.
static sy_error *collect_result(launch *l, sy_buffer **made, int result, sy_buffer **out) {
  int nresults = l->program->nresults;
  const sy_sharded_value *v = &l->r->values[l->program->nparams + result];
  sy_buffer *parts[SY_MAX_REPLICAS] = {0};
  for (int64_t i = 0; i < v->nshards; i++) {
    parts[i] = made[i * (l->r->cores / v->nshards) * nresults + result];
    SY_TRY(copy_to(l, &parts[i], l->program->device));
  }
  if (v->converter) return sy_program_launch_ahead(v->converter, parts, out);
  *out = parts[0];
  *(*out == made[result] ? &made[result] : &l->held[l->nheld - 1]) = NULL;
  return NULL;
}

static sy_error *run(launch *l, sy_buffer *const *arguments, sy_buffer **results) {
  int nparams = l->program->nparams, nresults = l->program->nresults, replicas = l->r->replicas;
  for (int i = 0; i < replicas * nparams; i++) SY_TRY(distribute_argument(l, i / nparams, i % nparams, arguments[i]));
  sy_buffer **made = l->held + l->nheld;
  SY_TRY(execute(l));
  for (int i = 0; i < replicas * nresults; i++) {
    SY_TRY(collect_result(l, made + (int64_t)(i - i % nresults) * l->r->cores, i % nresults, &results[i]));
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

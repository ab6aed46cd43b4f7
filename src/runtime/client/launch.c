// Launches a program on one device. Every eager op comes through here.
#include <stdlib.h>

#include "ir/core/type_text.h"
#include "runtime/client/observer.h"

enum { HANDLES_ON_STACK = 128 };

static bool has_type(const sy_buffer *buffer, const sy_type *type) {
  bool same = buffer->type.dtype == type->dtype && buffer->type.rank == type->rank;
  for (int i = 0; same && i < type->rank; i++) same = buffer->type.dims[i] == type->dims[i];
  return same;
}

__attribute__((cold)) static sy_error *refuse(const sy_program *program, const sy_buffer *buffer, int index) {
  if (!buffer) return sy_errorf(SY_INVALID, "argument %d is missing", index);
  if (buffer->donated) return sy_errorf(SY_FAILED_PRECONDITION, "argument %d was donated to an earlier launch", index);
  if (buffer->device != program->device) return sy_errorf(SY_INVALID, "argument %d is on another device", index);
  char given[SY_TYPE_TEXT], wanted[SY_TYPE_TEXT];
  sy_type_text(&buffer->type, given);
  sy_type_text(&program->values[index].type, wanted);
  return sy_errorf(SY_INVALID, "argument %d is %s, but the program takes %s", index, given, wanted);
}

// The types are checked here, because PJRT checks only an argument's size in bytes.
static sy_error *check_arguments(const sy_program *program, sy_buffer *const *arguments) {
  for (int i = 0; i < program->nparams; i++) {
    const sy_buffer *buffer = arguments[i];
    if (!buffer || buffer->donated || buffer->device != program->device ||
        !has_type(buffer, &program->values[i].type)) {
      return refuse(program, buffer, i);
    }
  }
  return NULL;
}

static sy_error *withhold(const sy_program *program, sy_buffer *const *arguments, sy_withheld *out) {
  for (int i = 0; i < program->nparams; i++) {
    if (!program->values[i].donated || __atomic_load_n(&arguments[i]->users, __ATOMIC_ACQUIRE) == 1) continue;
    if (!out->places) out->places = malloc((size_t)program->nparams * sizeof *out->places);
    if (!out->places) return sy_out_of_memory();
    out->places[out->count++] = i;
  }
  return NULL;
}

sy_error *sy_program_execute(sy_program *program, PJRT_Buffer **handles, const sy_withheld *kept,
                             const sy_observer *observer, PJRT_Event **done) {
  int64_t bytes = program->new_bytes + program->scratch_bytes;
  SY_TRY(sy_device_admit(program->device, bytes));
  if (program->scratch_bytes && program->device->client->target.fails_after_donating)
    SY_TRY(sy_device_check_room(program->device, bytes));
  PJRT_ExecuteOptions *options = SY_PADDED(PJRT_ExecuteOptions, .non_donatable_input_indices = kept->places,
                                           .num_non_donatable_input_indices = kept->count);
  PJRT_Buffer *const *inputs = handles;
  PJRT_Buffer **outputs = handles + program->nparams;
  void *record = observer ? observer->launching(program, options) : NULL;
  sy_error *error =
      SY_DO(program->device->api, PJRT_LoadedExecutable_Execute, .executable = program->handle, .options = options,
            .argument_lists = &inputs, .num_devices = 1, .num_args = (size_t)program->nparams, .output_lists = &outputs,
            .device_complete_events = done, .execute_device = program->device->handle);
  if (record) observer->launched(record, error ? NULL : *done);
  return error;
}

static int64_t take_uploads(sy_device *device) { return device->uploaded ? atomic_exchange(&device->uploaded, 0) : 0; }

// One launch, and the room that it works in.
typedef struct launch {
  sy_program *program;
  sy_buffer *const *arguments;
  bool in_order; // behind the backlog
  sy_withheld kept;
  PJRT_Buffer **handles;
  sy_buffer **made;
} launch;

static sy_error *start_now(launch *l) {
  sy_program *program = l->program;
  sy_device *device = program->device;
  if (program->state != SY_PROGRAM_READY) SY_TRY(sy_program_await(program, NULL));
  for (int i = 0; i < program->nparams; i++) {
    const sy_buffer *argument = l->arguments[i];
    if (__atomic_load_n(&argument->promised, __ATOMIC_ACQUIRE) || argument->failure) SY_TRY(sy_buffer_await(argument));
    l->handles[i] = argument->handle;
  }
  const sy_observer *observer = sy_current_observer();
  PJRT_Event *done = NULL;
  sy_error *error = sy_program_execute(program, l->handles, &l->kept, observer, &done);
  if (error && sy_device_recover(device, error))
    error = sy_program_execute(program, l->handles, &l->kept, observer, &done);
  if (error) return error;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a program's number of results never changes
  for (int i = 0; i < program->nresults; i++) l->made[i]->handle = l->handles[program->nparams + i];
  sy_queue_add_event(&device->queue, done, program->weight + take_uploads(device));
  return NULL;
}

// A profiler has to see each launch on its caller's thread, so nothing is held back while there is one.
static sy_error *start(launch *l) {
  sy_device *device = l->program->device;
  if (!l->in_order || (!device->backlog.length && l->program->state != SY_PROGRAM_COMPILING)) return start_now(l);
  const int64_t uploaded = take_uploads(device);
  if (!sy_current_observer() && sy_backlog_add_launch(l->program, l->arguments, l->made, &l->kept, uploaded))
    return NULL;
  device->uploaded += uploaded;
  sy_backlog_catch_up(device);
  return start_now(l);
}

// Whatever can fail is done before the plugin is called, since that may donate. The new buffers wait in `made`,
// so a failure leaves `results` as it was.
static sy_error *run(launch *l, sy_buffer **results) {
  const sy_program *program = l->program;
  sy_buffer *const *arguments = l->arguments;
  SY_TRY(check_arguments(program, arguments));

  sy_error *error = withhold(program, arguments, &l->kept);
  const int nresults = program->nresults;
  for (int i = 0; i < nresults; i++) {
    const sy_program_value *value = &program->values[program->nparams + i];
    l->made[i] = sy_buffer_create(program->device, &value->type, value->bytes);
    if (!l->made[i] && !error) error = sy_out_of_memory();
  }
  uint64_t suspects = 0;
  int64_t new_bytes = program->new_bytes;
  for (size_t i = 0; i < l->kept.count; i++) new_bytes += arguments[l->kept.places[i]]->bytes;
  if (!error) error = start(l);
  if (error) {
    for (int i = 0; i < nresults; i++) free(l->made[i]);
    free(l->kept.places);
    return error;
  }

  for (int i = 0, next = 0; i < program->nparams; i++) {
    if ((size_t)next < l->kept.count && l->kept.places[next] == i) {
      next++;
    } else if (program->values[i].donated) {
      arguments[i]->donated = true;
    }
    suspects |= arguments[i]->suspects;
  }
  free(l->kept.places);
  for (int i = 0; i < nresults; i++) {
    results[i] = l->made[i];
    results[i]->suspects = suspects;
  }
  sy_device_account(program->device, new_bytes);
  sy_counter_bump(SY_COUNT_LAUNCHES);
  return NULL;
}

static sy_error *launch_program(sy_program *program, sy_buffer *const *arguments, sy_buffer **results, bool in_order) {
  SY_TRY(sy_device_check(program->device));
  size_t count = (size_t)program->nparams + (size_t)program->nresults;
  if (count <= HANDLES_ON_STACK) {
    PJRT_Buffer *handles[HANDLES_ON_STACK];
    sy_buffer *made[HANDLES_ON_STACK];
    return run(&(launch){program, arguments, in_order, .handles = handles, .made = made}, results);
  }
  launch l = {program, arguments, in_order, .handles = malloc(count * sizeof(PJRT_Buffer *)),
              .made = malloc(count * sizeof(sy_buffer *))};
  sy_error *error = l.handles && l.made ? run(&l, results) : sy_out_of_memory();
  free(l.handles);
  free(l.made);
  return error;
}

sy_error *sy_program_launch(sy_program *program, sy_buffer *const *arguments, sy_buffer **results) {
  return launch_program(program, arguments, results, true);
}

sy_error *sy_program_launch_ahead(sy_program *program, sy_buffer *const *arguments, sy_buffer **results) {
  return launch_program(program, arguments, results, false);
}

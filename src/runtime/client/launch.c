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
static sy_error *take_arguments(const sy_program *program, sy_buffer *const *arguments, PJRT_Buffer **handles) {
  for (int i = 0; i < program->nparams; i++) {
    const sy_buffer *buffer = arguments[i];
    if (!buffer || buffer->donated || buffer->device != program->device ||
        !has_type(buffer, &program->values[i].type)) {
      return refuse(program, buffer, i);
    }
    handles[i] = buffer->handle;
  }
  return NULL;
}

// The arguments that the program would donate, but which have other users.
typedef struct withheld {
  size_t count;
  int64_t *places; // ascending
} withheld;

static sy_error *withhold(const sy_program *program, sy_buffer *const *arguments, withheld *out) {
  for (int i = 0; i < program->nparams; i++) {
    if (!program->values[i].donated || __atomic_load_n(&arguments[i]->users, __ATOMIC_ACQUIRE) == 1) continue;
    if (!out->places) out->places = malloc((size_t)program->nparams * sizeof *out->places);
    if (!out->places) return sy_out_of_memory();
    out->places[out->count++] = i;
  }
  return NULL;
}

// `handles` has the arguments, then room for the results.
static sy_error *execute(sy_program *program, PJRT_Buffer **handles, const withheld *kept, PJRT_Event **done) {
  int64_t bytes = program->new_bytes + program->scratch_bytes;
  SY_TRY(sy_device_admit(program->device, bytes));
  if (program->scratch_bytes && program->device->client->target.fails_after_donating)
    SY_TRY(sy_device_check_room(program->device, bytes));
  PJRT_ExecuteOptions *options = SY_PADDED(PJRT_ExecuteOptions, .non_donatable_input_indices = kept->places,
                                           .num_non_donatable_input_indices = kept->count);
  PJRT_Buffer *const *inputs = handles;
  PJRT_Buffer **outputs = handles + program->nparams;
  const sy_observer *observer = sy_current_observer();
  void *record = observer ? observer->launching(program, options) : NULL;
  sy_error *error =
      SY_DO(program->device->api, PJRT_LoadedExecutable_Execute, .executable = program->handle, .options = options,
            .argument_lists = &inputs, .num_devices = 1, .num_args = (size_t)program->nparams, .output_lists = &outputs,
            .device_complete_events = done, .execute_device = program->device->handle);
  if (record) observer->launched(record, error ? NULL : *done);
  return error;
}

// Whatever can fail is done before the plugin is called, since that may donate. The new buffers wait in `made`,
// so a failure leaves `results` as it was.
static sy_error *launch(sy_program *program, sy_buffer *const *arguments, sy_buffer **results, PJRT_Buffer **handles,
                        sy_buffer **made) {
  sy_device *device = program->device;
  SY_TRY(take_arguments(program, arguments, handles));

  withheld kept = {0};
  sy_error *error = withhold(program, arguments, &kept);
  int nresults = program->nresults;
  for (int i = 0; i < nresults; i++) {
    const sy_program_value *value = &program->values[program->nparams + i];
    made[i] = sy_buffer_create(device, &value->type, value->bytes);
    if (!made[i] && !error) error = sy_out_of_memory();
  }
  PJRT_Event *done = NULL;
  if (!error) {
    error = execute(program, handles, &kept, &done);
    if (error && sy_device_recover(device, error)) error = execute(program, handles, &kept, &done);
  }
  if (error) {
    for (int i = 0; i < nresults; i++) free(made[i]);
    free(kept.places);
    return error;
  }

  uint64_t suspects = 0;
  int64_t new_bytes = program->new_bytes;
  for (int i = 0, next = 0; i < program->nparams; i++) {
    if ((size_t)next < kept.count && kept.places[next] == i) {
      new_bytes += arguments[i]->bytes;
      next++;
    } else if (program->values[i].donated) {
      arguments[i]->donated = true;
    }
    suspects |= arguments[i]->suspects;
  }
  free(kept.places);
  for (int i = 0; i < nresults; i++) {
    results[i] = made[i];
    results[i]->suspects = suspects;
    results[i]->handle = handles[program->nparams + i];
  }
  sy_device_account(device, new_bytes);
  int64_t uploaded = device->uploaded ? atomic_exchange(&device->uploaded, 0) : 0;
  sy_queue_add_event(&device->queue, done, program->weight + uploaded);
  sy_counter_bump(SY_COUNT_LAUNCHES);
  return NULL;
}

sy_error *sy_program_launch(sy_program *program, sy_buffer *const *arguments, sy_buffer **results) {
  SY_TRY(sy_device_check(program->device));
  size_t count = (size_t)program->nparams + (size_t)program->nresults;
  if (count <= HANDLES_ON_STACK) {
    PJRT_Buffer *handles[HANDLES_ON_STACK];
    sy_buffer *made[HANDLES_ON_STACK];
    return launch(program, arguments, results, handles, made);
  }
  PJRT_Buffer **handles = malloc(count * sizeof(PJRT_Buffer *));
  sy_buffer **made = malloc(count * sizeof(sy_buffer *));
  sy_error *error = handles && made ? launch(program, arguments, results, handles, made) : sy_out_of_memory();
  free(handles);
  free(made);
  return error;
}

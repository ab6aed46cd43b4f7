#include "aten/record/replicate.h"

#include "aten/launch/launch.h"
#include "aten/program/number.h"
#include "aten/program/state.h"
#include "aten/record/capture.h"
#include "aten/record/deferred.h"
#include "aten/tensor/cell.h"
#include "runtime/replicas/launch.h"

// Places the program on its devices. Tensors that the function closes over, and the flags that report mistakes, are
// replicated on every core.
static void place(sy_lowering *l, const sy_replicated_call *call) {
  sy_placement *placement = sy_module_place(l->module, call->replicas, call->cores, call->devices);
  const sy_recipe *recipe = l->recipe;
  if (call->cores == 1) return;
  placement->params = sy_lowering_zalloc(l, recipe->ninputs, sizeof(sy_sharding));
  placement->results = sy_lowering_zalloc(l, recipe->noutputs + call->nresults, sizeof(sy_sharding));
  if (sy_failed(l)) return;
  for (int i = 0; i < recipe->ninputs; i++) {
    const sy_recipe_input *input = &recipe->inputs[i];
    if (input->source == SY_FROM_CELL && input->index < call->ninputs)
      placement->params[i] = call->input_shardings[input->index];
  }
  for (int i = 0, output = recipe->noutputs; i < call->nresults; i++) {
    if (l->bases[call->returned[i]->recorded_slot].written) placement->results[output++] = call->result_shardings[i];
  }
}

typedef struct recorded_function {
  const sy_recording *recording;
  const sy_replicated_call *call;
} recorded_function;

static sy_error *lower_function(const void *user, const sy_target *target, sy_lowering *l) {
  const sy_recording *recording = ((const recorded_function *)user)->recording;
  const sy_replicated_call *call = ((const recorded_function *)user)->call;
  SY_TRY(sy_recording_open(recording, target, recording->offsets.items, l));
  l->literal = true;
  for (int slot = 0; slot < recording->nslots; slot++) l->bases[slot].dropped = true;
  for (int i = 0; i < call->nresults; i++) l->bases[call->returned[i]->recorded_slot].dropped = false;
  for (int i = 0; i < call->ninputs; i++) {
    const sy_buffer *buffer = call->inputs[i].cell->buffer;
    l->bases[i].stored = buffer ? &buffer->type : NULL;
  }
  sy_recording_lower(recording, l);
  place(l, call);
  return NULL;
}

static sy_error *compile(sy_context *context, sy_recording *recording, const sy_replicated_call *call,
                         sy_recipe **out) {
  for (int i = 0; i < call->nresults; i++) SY_TRY(sy_recording_hold(recording, call->returned[i]));
  for (int slot = call->ninputs; slot < recording->nslots; slot++) {
    const sy_cell *cell = sy_cells(recording)[slot];
    if (!cell->buffer || !cell->stale) continue;
    return sy_errorf(SY_INVALID, "a replicated function must not change a tensor that it is not given");
  }
  recorded_function function = {recording, call};
  SY_TRY(sy_compile(context, &(sy_compile_job){"replicate", false, lower_function, &function, .unlocks = false}, out));
  int64_t key[] = {-1, (int64_t)(uintptr_t)(*out)->program}; // no other key starts with -1
  return sy_context_keep(context, key, sizeof key, *out);
}

typedef struct launch {
  const sy_recording *recording;
  const sy_replicated_call *call;
  const sy_recipe *recipe;
  sy_buffer **arguments, **numbers, **outputs; // by replica; `numbers` are the arguments that the launch made
} launch;

// Gathers one replica's arguments. The only numbers that the program takes are random keys, because all others are its
// constants.
static sy_error *gather(const sy_context *context, const launch *l, int replica) {
  const sy_replicated_call *call = l->call;
  uint64_t seed = (uint64_t)sy_random_key(call->seed, call->draw).integer;
  for (int i = 0, at = replica * l->recipe->ninputs; i < l->recipe->ninputs; i++, at++) {
    const sy_recipe_input *input = &l->recipe->inputs[i];
    if (input->source != SY_FROM_CELL) {
      sy_scalar key = sy_random_key(seed, (uint64_t)replica << 32 | (uint64_t)input->index);
      uint64_t bits = sy_input_bits(input, &key);
      SY_TRY(sy_buffer_upload(context->device, &(sy_type){.dtype = input->dtype}, &bits, &l->numbers[at]));
      l->arguments[at] = l->numbers[at];
    } else if (input->index < call->ninputs) {
      l->arguments[at] = call->inputs[replica * call->ninputs + input->index].cell->buffer;
    } else {
      l->arguments[at] = sy_cells(l->recording)[input->index]->buffer;
    }
  }
  return NULL;
}

static sy_error *run(sy_context *context, const launch *l, sy_cell *const *results) {
  const sy_replicated_call *call = l->call;
  SY_TRY(sy_growable_reserve(&context->cells, (size_t)l->recording->nslots, sizeof(sy_cell *)));
  for (int replica = 0; replica < call->replicas; replica++) SY_TRY(gather(context, l, replica));
  SY_TRY(sy_program_launch_replicas(l->recipe->program, l->arguments, l->outputs));
  sy_feed feed = {(sy_cell **)context->cells.items, NULL};
  for (int64_t replica = 0; replica < call->replicas; replica++) {
    for (int i = 0; i < call->nresults; i++) feed.cells[call->returned[i]->recorded_slot] = *results++;
    sy_assign_outputs(context, l->recipe, &feed, l->outputs + replica * l->recipe->noutputs);
  }
  return NULL;
}

static sy_error *replicate(sy_context *context, sy_recording *recording, const sy_replicated_call *call,
                           sy_cell *const *results) {
  sy_recipe *recipe = NULL;
  SY_TRY(sy_flush(context));
  SY_TRY(compile(context, recording, call, &recipe));
  if (!recipe->program) return NULL;
  size_t ninputs = (size_t)call->replicas * (size_t)recipe->ninputs;
  sy_buffer **lists =
      (sy_buffer **)calloc(2 * ninputs + (size_t)call->replicas * (size_t)recipe->noutputs, sizeof(sy_buffer *));
  if (!lists) return sy_out_of_memory();
  launch l = {recording, call, recipe, lists, lists + ninputs, lists + 2 * ninputs};
  sy_error *error = run(context, &l, results);
  for (size_t i = 0; i < ninputs; i++) sy_buffer_release(lists[ninputs + i]);
  free((void *)lists);
  return error;
}

sy_error *sy_capture_replicate(sy_context *context, sy_capture *capture, const sy_replicated_call *call,
                               sy_cell *const *results) {
  SY_TRY(sy_context_enter(context));
  sy_error *error = replicate(context, sy_capture_recording(capture), call, results);
  pthread_mutex_unlock(&context->lock);
  return error;
}

void sy_capture_disown(sy_context *context, sy_capture *capture, int ninputs) {
  sy_error *cause = sy_errorf(SY_FAILED_PRECONDITION, "it was made inside systolic.replicate, and not returned");
  const sy_recording *recording = sy_capture_recording(capture);
  pthread_mutex_lock(&context->lock);
  for (int slot = 0; slot < recording->nslots; slot++) {
    sy_cell *cell = sy_cells(recording)[slot];
    if (!cell->buffer && (cell->stale || slot < ninputs)) sy_cell_lose(cell, cause);
  }
  pthread_mutex_unlock(&context->lock);
  sy_error_release(cause);
}

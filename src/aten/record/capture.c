#include "aten/record/capture.h"

#include "aten/launch/launch.h"
#include "aten/program/number.h"
#include "aten/program/state.h"
#include "aten/record/deferred.h"
#include "aten/tensor/cell.h"
#include "aten/tensor/view.h"

typedef struct input {
  int slot;
  bool written;
} input;

typedef struct result {
  int slot;
  int64_t bytes;
} result;

struct sy_capture {
  sy_context *context;
  sy_arena arena;
  int ninputs, nresults, ndraws;
  input *inputs;
  result *results;
  int *draws; // the place of each random key

  int nstand_ins;         // they have the first slots
  const sy_type **stored; // for each stand-in, the type of its original's buffer, or NULL
  sy_recording recording; // until it is finished

  sy_recipe *recipe;
  int nslots;
  sy_feed feed; // between launches it holds only the cells of constants
};

sy_error *sy_capture_fit(const sy_tensor *tensor, sy_fit *out) {
  *out = SY_DOES_NOT_FIT;
  if (tensor->rank > SY_MAX_TENSOR_RANK) return NULL;
  sy_view_geometry view;
  SY_TRY(sy_view_analyze(tensor, &view));
  if (!sy_view_is_partial(view.kind)) *out = SY_FITS;
  if (sy_view_is_packed(tensor, &view)) *out = SY_FITS_PACKED;
  return NULL;
}

sy_error *sy_capture_key(sy_context *context, int count, const sy_tensor *inputs,
                         void (*take)(void *user, const void *key, size_t bytes), void *user) {
  size_t bytes = 0;
  pthread_mutex_lock(&context->lock);
  sy_error *error = sy_flush(context);
  if (!error) error = sy_key_tensors(context, count, inputs, &bytes);
  if (!error) take(user, context->key.items, bytes);
  pthread_mutex_unlock(&context->lock);
  return error;
}

static sy_error *add_stand_in(sy_capture *capture, int64_t bytes, const sy_type *stored) {
  if (stored) {
    const sy_type *type = sy_arena_copy(&capture->arena, stored, sizeof *type);
    if (!type) return sy_out_of_memory();
    capture->stored[capture->nstand_ins] = type;
  }
  sy_cell *cell = NULL;
  SY_TRY(sy_cell_create(bytes, &cell));
  sy_error *error = sy_recording_hold(&capture->recording, cell);
  sy_cell_release(cell);
  capture->nstand_ins = capture->recording.nslots;
  return error;
}

static sy_error *add_tensors(sy_capture *capture, const sy_tensor *inputs) {
  size_t key_bytes = 0;
  if (capture->ninputs) SY_TRY(sy_flush(capture->context));
  SY_TRY(sy_key_tensors(capture->context, capture->ninputs, inputs, &key_bytes));
  for (int i = 0; i < capture->ninputs; i++) {
    const sy_cell *cell = inputs[i].cell;
    int first = cell->slot;
    capture->inputs[i].slot = first == i ? capture->nstand_ins : capture->inputs[first].slot;
    if (first == i) SY_TRY(add_stand_in(capture, cell->bytes, cell->buffer ? &cell->buffer->type : NULL));
  }
  return NULL;
}

static sy_error *add_types(sy_capture *capture, const sy_type *inputs) {
  for (int i = 0; i < capture->ninputs; i++) {
    SY_TRY(sy_rank_check(inputs[i].rank));
    sy_type stored = sy_stored_type(&inputs[i]);
    int64_t bytes = sy_type_bytes(&stored);
    capture->inputs[i].slot = i;
    SY_TRY(add_stand_in(capture, bytes, bytes ? &stored : NULL));
  }
  return NULL;
}

// The inputs are given either as tensors or as types, and the other list is NULL.
static sy_error *begin(sy_capture *capture, const sy_tensor *tensors, const sy_type *types, sy_cell **stand_ins) {
  size_t count = (size_t)capture->ninputs;
  capture->inputs = sy_arena_zalloc(&capture->arena, count * sizeof *capture->inputs);
  capture->stored = (const sy_type **)sy_arena_zalloc(&capture->arena, count * sizeof(sy_type *));
  if (!capture->inputs || !capture->stored) return sy_out_of_memory();
  if (tensors) SY_TRY(add_tensors(capture, tensors));
  if (types) SY_TRY(add_types(capture, types));
  for (size_t i = 0; i < count; i++)
    stand_ins[i] = sy_cell_retain(sy_cells(&capture->recording)[capture->inputs[i].slot]);
  return NULL;
}

static sy_error *create(sy_context *context, int count, const sy_tensor *tensors, const sy_type *types,
                        sy_cell **stand_ins, sy_capture **out) {
  sy_capture *capture = calloc(1, sizeof *capture);
  if (!capture) return sy_out_of_memory();
  capture->context = context;
  capture->ninputs = count;
  pthread_mutex_lock(&context->lock);
  sy_error *error = begin(capture, tensors, types, stand_ins);
  pthread_mutex_unlock(&context->lock);
  if (error) sy_capture_destroy(capture);
  if (!error) *out = capture;
  return error;
}

sy_error *sy_capture_begin(sy_context *context, int count, const sy_tensor *inputs, sy_cell **stand_ins,
                           sy_capture **out) {
  return create(context, count, inputs, NULL, stand_ins, out);
}

sy_error *sy_capture_declare(sy_context *context, int count, const sy_type *inputs, sy_cell **stand_ins,
                             sy_capture **out) {
  return create(context, count, NULL, inputs, stand_ins, out);
}

sy_recording *sy_capture_recording(sy_capture *capture) { return &capture->recording; }

// A constant is a cell that was filled from the host during the recording.
static bool is_constant(const sy_cell *cell) { return cell->buffer != NULL; }

static sy_error *note_results(sy_capture *capture, int count, sy_cell *const *returned) {
  capture->results = sy_arena_zalloc(&capture->arena, (size_t)count * sizeof *capture->results);
  if (!capture->results) return sy_out_of_memory();
  for (int i = 0; i < count; i++) {
    if (is_constant(returned[i])) return sy_errorf(SY_UNIMPLEMENTED, "the graph returns a constant");
    SY_TRY(sy_recording_hold(&capture->recording, returned[i]));
    capture->results[capture->nresults++] = (result){returned[i]->recorded_slot, returned[i]->bytes};
  }
  return NULL;
}

static sy_error *prepare_feed(sy_capture *capture) {
  const sy_recording *recording = &capture->recording;
  capture->feed.cells = (sy_cell **)sy_arena_zalloc(&capture->arena, (size_t)recording->nslots * sizeof(sy_cell *));
  capture->feed.numbers =
      sy_arena_copy(&capture->arena, recording->numbers.items, (size_t)recording->nplaces * sizeof(sy_scalar));
  capture->draws = sy_arena_zalloc(&capture->arena, (size_t)recording->nsteps * sizeof *capture->draws);
  if (!capture->feed.cells || !capture->feed.numbers || !capture->draws) return sy_out_of_memory();
  for (; capture->nslots < recording->nslots; capture->nslots++) {
    sy_cell *cell = sy_cells(recording)[capture->nslots];
    if (!is_constant(cell)) continue;
    if (cell->stale) return sy_errorf(SY_UNIMPLEMENTED, "the graph writes to a constant");
    capture->feed.cells[capture->nslots] = sy_cell_retain(cell);
  }
  for (int i = 0; i < recording->nsteps; i++) {
    const sy_recorded_call *step = &sy_recorded_calls(recording)[i];
    if (step->signature->call.op->random)
      capture->draws[capture->ndraws++] = step->first_place + step->signature->call.nargs;
  }
  for (int i = 0; i < capture->ninputs; i++)
    capture->inputs[i].written = sy_cells(recording)[capture->inputs[i].slot]->stale;
  return NULL;
}

static sy_error *lower_graph(const void *user, const sy_target *target, sy_lowering *l) {
  const sy_capture *capture = user;
  SY_TRY(sy_recording_open(&capture->recording, target, capture->recording.offsets.items, l));
  l->literal = true;
  for (int slot = 0; slot < capture->nstand_ins; slot++) l->bases[slot].stored = capture->stored[slot];
  for (int slot = capture->nstand_ins; slot < capture->nslots; slot++) l->bases[slot].dropped = true;
  for (int i = 0; i < capture->nresults; i++) l->bases[capture->results[i].slot].dropped = false;
  sy_recording_lower(&capture->recording, l);
  return NULL;
}

sy_error *sy_capture_finish(sy_capture *capture, int count, sy_cell *const *returned) {
  pthread_mutex_lock(&capture->context->lock);
  sy_error *error = note_results(capture, count, returned);
  if (!error) error = prepare_feed(capture);
  const sy_compile_job job = {"graph", false, lower_graph, capture, .unlocks = true};
  if (!error) error = sy_compile(capture->context, &job, &capture->recipe);
  sy_recording_destroy(&capture->recording);
  pthread_mutex_unlock(&capture->context->lock);
  return error;
}

bool sy_capture_writes(const sy_capture *capture, int index) { return capture->inputs[index].written; }

uint64_t sy_capture_draws(const sy_capture *capture) { return (uint64_t)capture->ndraws; }

int64_t sy_capture_bytes(const sy_capture *capture) {
  int64_t bytes = (int64_t)sy_arena_bytes(&capture->arena) + sy_recipe_bytes(capture->recipe);
  pthread_mutex_lock(&capture->context->lock);
  for (int slot = 0; slot < capture->nslots; slot++) {
    if (capture->feed.cells[slot]) bytes += capture->feed.cells[slot]->bytes;
  }
  pthread_mutex_unlock(&capture->context->lock);
  return bytes;
}

static void lower_retype(sy_lowering *l, const sy_arg *a) { sy_yield(l, sy_read(l, &a[0])); }

// Gives a cell a buffer of another type that holds the same bytes.
static sy_error *retype(sy_context *context, sy_cell *cell, const sy_type *type) {
  int64_t strides[SY_MAX_RANK];
  sy_tensor whole = sy_dense_tensor(cell, type, strides);
  sy_arg arg = {.kind = SY_ARG_TENSOR, .tensor = whole};
  sy_results results;
  SY_TRY(sy_run_internal(context, "retype_storage", lower_retype, 1, &arg, &results));
  sy_cell_replace(cell, results.items[0].cell->buffer);
  results.items[0].cell->buffer = NULL;
  sy_discard_results(&results);
  return NULL;
}

// An input may lie in a buffer of another shape than the program takes, as a pipeline's first latents often do.
// Reshaping the buffer is far cheaper than compiling the graph again.
static sy_error *conform_inputs(const sy_capture *capture, const sy_tensor *inputs) {
  for (int i = 0; i < capture->ninputs; i++) {
    const sy_type *expected = capture->stored[capture->inputs[i].slot];
    sy_cell *cell = inputs[i].cell;
    if (expected && (!cell->buffer || !sy_type_equal(expected, &cell->buffer->type)))
      SY_TRY(retype(capture->context, cell, expected));
  }
  return NULL;
}

static sy_error *launch(sy_capture *capture, const sy_replay *replay) {
  SY_TRY(sy_flush(capture->context));
  SY_TRY(conform_inputs(capture, replay->inputs));
  const sy_feed *feed = &capture->feed;
  for (int i = 0; i < capture->ndraws; i++)
    feed->numbers[capture->draws[i]] = sy_random_key(replay->seed, replay->first_draw + (uint64_t)i);
  for (int i = 0; i < capture->ninputs; i++) feed->cells[capture->inputs[i].slot] = replay->inputs[i].cell;
  for (int i = 0; i < capture->nresults; i++) feed->cells[capture->results[i].slot] = replay->returned[i];
  sy_error *error = sy_launch(capture->context, capture->recipe, feed);
  for (int i = 0; i < capture->ninputs; i++) feed->cells[capture->inputs[i].slot] = NULL;
  for (int i = 0; i < capture->nresults; i++) feed->cells[capture->results[i].slot] = NULL;
  if (!error) sy_counter_bump(SY_COUNT_CACHE_HITS);
  return error;
}

sy_error *sy_capture_replay(sy_capture *capture, const sy_replay *replay) {
  sy_error *error = sy_device_pace(capture->context->device);
  int made = 0;
  while (made < capture->nresults && !error) {
    error = sy_cell_create(capture->results[made].bytes, &replay->returned[made]);
    if (!error) made++;
  }
  if (!error) {
    pthread_mutex_lock(&capture->context->lock);
    error = launch(capture, replay);
    pthread_mutex_unlock(&capture->context->lock);
  }
  while (error && made) sy_cell_release(replay->returned[--made]);
  return error;
}

void sy_capture_destroy(sy_capture *capture) {
  if (!capture) return;
  pthread_mutex_lock(&capture->context->lock);
  sy_recording_destroy(&capture->recording);
  sy_recipe_release(capture->recipe);
  pthread_mutex_unlock(&capture->context->lock);
  for (int slot = 0; slot < capture->nslots; slot++) sy_cell_release(capture->feed.cells[slot]);
  sy_arena_destroy(&capture->arena);
  free(capture);
}

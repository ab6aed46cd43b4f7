#include "aten/record/deferred.h"

#include "aten/launch/launch.h"
#include "aten/program/state.h"
#include "aten/tensor/cell.h"

static bool reads_table_entry(const sy_call *call) {
  for (int i = 0; i < call->ninputs; i++) {
    const sy_tensor *tensor = &call->args[i].tensor;
    if (!tensor->cell || call->args[i].written || tensor->cell->stale) continue;
    bool single = tensor->cell->bytes > sy_dtype_bytes(tensor->dtype);
    for (int d = 0; single && d < tensor->rank; d++) single = tensor->sizes[d] == 1 || tensor->strides[d] == 0;
    if (single) return true;
  }
  return false;
}

// The bytes of the inputs that only the recording still holds. A block's weights would be alive in any case.
static int64_t abandoned_bytes(const sy_recording *recording) {
  int64_t bytes = 0;
  for (int slot = 0; slot < recording->nslots; slot++) {
    const sy_cell *cell = sy_cells(recording)[slot];
    if (cell->buffer && cell->users == 1) bytes += cell->bytes;
  }
  return bytes;
}

// Where a run ends depends on its calls and never on when it began, so that each iteration of a loop is cut in the same
// places and finds its programs in the cache. The target sets the limits. Reading one entry of a table, such as a
// timestep, also starts a new run, because a new stage of a loop usually begins that way.
bool sy_ends_run(const sy_context *context, const sy_call *next) {
  const sy_recording *pending = &context->pending;
  const sy_run_limits *limits = &context->planned_for->runs;
  if (pending->nsteps && next->options != sy_recorded_calls(pending)->signature->call.options) return true;
  if (next->timing != SY_DEFER || pending->nsteps == 0) return false;
  if (pending->nsteps >= limits->long_run && next->name == sy_recorded_calls(pending)->signature->call.name)
    return true;
  if (limits->whole_blocks ? next->op->attends && pending->attends : next->op->contracts && pending->contracts)
    return true;
  if (reads_table_entry(next) || pending->nsteps >= limits->longest_run) return true;
  return pending->input_bytes > limits->input_bytes &&
         (!limits->whole_blocks || abandoned_bytes(pending) > limits->input_bytes);
}

// The key has a word for each slot that says whether its cell is a result, then the types of the cells' buffers, and
// then the wiring. It starts with 0, which sets it apart from the key of a single call.
static sy_error *build_key(sy_context *context, size_t *bytes) {
  const sy_recording *pending = &context->pending;
  size_t nslots = (size_t)pending->nslots, nplaces = (size_t)pending->nplaces;
  SY_TRY(sy_growable_reserve(&context->key, 2 + nslots * (SY_MAX_RANK + 2) + nplaces, sizeof(int64_t)));
  int64_t *key = context->key.items;
  *key++ = 0;
  *key++ = pending->nslots;
  for (size_t slot = 0; slot < nslots; slot++)
    *key++ = sy_cells(pending)[slot]->stale && sy_cells(pending)[slot]->users > 1;
  for (size_t slot = 0; slot < nslots; slot++) key = sy_key_contents(key, sy_cells(pending)[slot]);
  memcpy(key, pending->wiring.items, nplaces * sizeof *key);
  *bytes = (size_t)((char *)(key + nplaces) - (char *)context->key.items);
  return NULL;
}

// The context has the run's key and offsets.
static sy_error *lower_run(const void *user, const sy_target *target, sy_lowering *l) {
  const sy_context *context = user;
  const sy_recording *pending = &context->pending;
  SY_TRY(sy_recording_open(pending, target, context->offsets.items, l));
  // Another thread may drop a tensor at any time, so the key decides which cells are results.
  const int64_t *wanted = (const int64_t *)context->key.items + 2;
  for (int slot = 0; slot < pending->nslots; slot++) l->bases[slot].dropped = !wanted[slot];
  sy_recording_lower(pending, l);
  return NULL;
}

static sy_error *find_program(sy_context *context, sy_recipe **out) {
  const sy_recording *pending = &context->pending;
  size_t bytes = 0;
  SY_TRY(build_key(context, &bytes));
  SY_TRY(sy_growable_reserve(&context->offsets, (size_t)pending->nplaces, sizeof(int64_t)));
  int64_t *offsets = memcpy(context->offsets.items, pending->offsets.items, (size_t)pending->nplaces * sizeof *offsets);
  *out = sy_cache_find(&context->recipes, context->key.items, bytes);
  if (*out && sy_recipe_serves(*out, pending->nplaces, offsets)) {
    if ((*out)->program) sy_counter_bump(SY_COUNT_CACHE_HITS);
    return NULL;
  }
  const bool waits = *out && sy_recipe_failed(*out);
  SY_TRY(sy_compile(context, &(sy_compile_job){"deferred", false, lower_run, context, .in_background = !waits}, out));
  return sy_context_keep(context, context->key.items, bytes, *out);
}

static sy_error *run_together(sy_context *context) {
  sy_recipe *recipe = NULL;
  SY_TRY(find_program(context, &recipe));
  return sy_launch(context, recipe, &(sy_feed){sy_cells(&context->pending), context->pending.numbers.items});
}

static int count_results(const sy_recipe *signature) {
  int count = 0;
  for (int i = 0; i < signature->nresults; i++) count += signature->results[i].rank >= 0;
  return count;
}

static sy_error *run_step(sy_context *context, const sy_recorded_call *step, const sy_call *call) {
  const sy_recording *pending = &context->pending;
  sy_lower_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
  sy_recipe *recipe = NULL;
  SY_TRY(sy_find_recipe(context, &request, SY_FIND_PROGRAM, &recipe));
  sy_feed feed = {(sy_cell **)context->cells.items, context->numbers.items};
  for (int i = 0; i < count_results(recipe); i++)
    feed.cells[call->nargs + i] = sy_cells(pending)[step->first_result + i];
  feed.numbers[call->nargs] = ((const sy_scalar *)pending->numbers.items)[step->first_place + call->nargs];
  return sy_launch(context, recipe, &feed);
}

// Runs the calls one by one, so that one which fails, for example by being too large, does not lose the results of the
// others. Returns the first failure.
static sy_error *run_apart(sy_context *context) {
  const sy_recording *pending = &context->pending;
  sy_error *first = NULL;
  for (const sy_recorded_call *step = sy_recorded_calls(pending); step < sy_recorded_calls(pending) + pending->nsteps;
       step++) {
    const sy_call *call = sy_restore_call(pending, step);
    sy_error *error = run_step(context, step, call);
    if (!error) continue;
    if (first) {
      sy_error_release(error);
    } else {
      first = sy_error_context(error, "%s", call->name);
    }
    for (int i = 0; i < count_results(step->signature); i++)
      sy_cell_lose(sy_cells(pending)[step->first_result + i], first);
    for (const sy_arg *arg = call->args; arg < call->args + call->nargs; arg++) {
      if (arg->written && arg->tensor.cell) sy_cell_lose(arg->tensor.cell, first);
    }
  }
  return first;
}

sy_error *sy_flush(sy_context *context) {
  sy_error *error = context->pending.nsteps ? run_together(context) : NULL;
  if (error) {
    sy_error *cause = run_apart(context);
    if (cause || sy_error_code(error) == SY_EXHAUSTED) {
      sy_error_release(error);
      error = cause;
    }
  }
  sy_recording_clear(&context->pending);
  return error;
}

sy_error *sy_flush_cell(sy_context *context, const sy_cell *cell) {
  if (cell->recording == &context->pending) SY_TRY(sy_flush(context));
  if (!cell->recording) return sy_cell_check(cell);
  return sy_errorf(SY_FAILED_PRECONDITION, "a tensor has no contents while its graph is being recorded");
}

sy_error *sy_context_flush(sy_context *context) {
  pthread_mutex_lock(&context->lock);
  sy_error *error = sy_flush(context);
  pthread_mutex_unlock(&context->lock);
  return error;
}

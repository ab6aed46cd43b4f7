// Runs the deferred calls as one program, whose results are the cells that a tensor still refers to.
#include "aten/program/state.h"
#include "aten/record/context.h"
#include "aten/tensor/cell.h"

// A word for each slot, then what the cells hold, then the wiring. A call's key starts with an address, never with 0.
static sy_error *build_key(sy_context *context, size_t *bytes) {
  const sy_recording *pending = &context->pending;
  size_t nslots = (size_t)pending->nslots, nplaces = (size_t)pending->nplaces;
  SY_TRY(sy_space_reserve(&context->key, 2 + nslots * (SY_MAX_RANK + 2) + nplaces, sizeof(int64_t)));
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

static sy_error *find_program(sy_context *context, sy_recipe **out) {
  const sy_recording *pending = &context->pending;
  size_t bytes = 0;
  SY_TRY(build_key(context, &bytes));
  SY_TRY(sy_space_reserve(&context->offsets, (size_t)pending->nplaces, sizeof(int64_t)));
  int64_t *offsets = memcpy(context->offsets.items, pending->offsets.items, (size_t)pending->nplaces * sizeof *offsets);
  *out = sy_cache_find(&context->recipes, context->key.items, bytes);
  if (*out && sy_recipe_serves(*out, pending->nplaces, offsets)) {
    if ((*out)->program) sy_counter_bump(SY_COUNT_CACHE_HITS);
    return NULL;
  }
  sy_lowering l;
  SY_TRY(sy_recording_open(pending, offsets, &l));
  const int64_t *wanted = (const int64_t *)context->key.items + 2; // not the cells: another thread may drop a tensor
  for (int slot = 0; slot < pending->nslots; slot++) l.bases[slot].dropped = !wanted[slot];
  sy_recording_lower(pending, &l);
  SY_TRY(sy_compile(context, &l, "deferred", out));
  return sy_cache_put(&context->recipes, context->key.items, bytes, *out);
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

static sy_error *run_step(sy_context *context, const sy_step *step, const sy_call *call) {
  const sy_recording *pending = &context->pending;
  sy_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
  sy_recipe *recipe = NULL;
  SY_TRY(sy_find_recipe(context, &request, SY_FIND_PROGRAM, &recipe));
  sy_feed feed = {(sy_cell **)context->cells.items, context->numbers.items};
  for (int i = 0; i < count_results(recipe); i++)
    feed.cells[call->nargs + i] = sy_cells(pending)[step->first_result + i];
  feed.numbers[call->nargs] = ((const sy_scalar *)pending->numbers.items)[step->first_place + call->nargs];
  return sy_launch(context, recipe, &feed);
}

// One call that is too large must not take the others' results with it. Returns the first failure.
static sy_error *run_apart(sy_context *context) {
  const sy_recording *pending = &context->pending;
  sy_error *first = NULL;
  for (const sy_step *step = sy_steps(pending); step < sy_steps(pending) + pending->nsteps; step++) {
    const sy_call *call = sy_step_call(pending, step);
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

sy_error *sy_settle(sy_context *context, const sy_cell *cell) {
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

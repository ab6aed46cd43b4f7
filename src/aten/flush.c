// Runs the deferred calls as one program, whose results are the cells that a tensor still refers to.
#include "aten/cell.h"
#include "aten/context.h"
#include "aten/state.h"

enum { STEPS_PER_WEIGHT = 16 };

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
  return sy_cache_put(&context->recipes, context->key.items, bytes, 1 + pending->nsteps / STEPS_PER_WEIGHT, *out);
}

sy_error *sy_flush(sy_context *context) {
  sy_recording *pending = &context->pending;
  if (pending->nsteps) {
    sy_recipe *recipe = NULL;
    SY_TRY(find_program(context, &recipe));
    SY_TRY(sy_launch(context, recipe, &(sy_feed){sy_cells(pending), pending->numbers.items}));
  }
  sy_recording_clear(pending);
  return NULL;
}

sy_error *sy_settle(sy_context *context, const sy_cell *cell) {
  if (!cell->recording) return NULL;
  if (cell->recording == &context->pending) return sy_flush(context);
  return sy_errorf(SY_FAILED_PRECONDITION, "a tensor has no contents while its graph is being recorded");
}

sy_error *sy_context_flush(sy_context *context) {
  pthread_mutex_lock(&context->lock);
  sy_error *error = sy_flush(context);
  pthread_mutex_unlock(&context->lock);
  return error;
}

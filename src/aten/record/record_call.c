#include "aten/record/record_call.h"

#include "aten/launch/launch.h"
#include "aten/tensor/cell.h"

static sy_error *append(const sy_context *context, sy_recording *recording, const sy_call *call, sy_recipe *signature,
                        const sy_results *results) {
  size_t first = (size_t)recording->nplaces, count = (size_t)call->nargs + 1;
  SY_TRY(sy_growable_reserve(&recording->steps, (size_t)recording->nsteps + 1, sizeof(sy_recorded_call)));
  SY_TRY(sy_growable_reserve(&recording->wiring, first + count, sizeof(int64_t)));
  SY_TRY(sy_growable_reserve(&recording->offsets, first + count, sizeof(int64_t)));
  SY_TRY(sy_growable_reserve(&recording->numbers, first + count, sizeof(sy_scalar)));
  int64_t *wiring = (int64_t *)recording->wiring.items + first;
  for (int i = 0; i < call->nargs; i++) {
    sy_cell *cell = call->args[i].tensor.cell;
    if (cell) SY_TRY(sy_recording_hold(recording, cell));
    wiring[i] = cell ? cell->recorded_slot : -1;
  }
  wiring[call->nargs] = signature->serial;
  sy_recorded_call step = {signature, recording->nplaces, recording->nslots};
  for (int i = 0; i < results->count; i++) {
    if (!results->items[i].cell) continue;
    SY_TRY(sy_recording_hold(recording, results->items[i].cell));
    results->items[i].cell->stale = true;
  }
  for (int i = 0; i < call->nargs; i++) {
    if (call->args[i].written && call->args[i].tensor.cell) call->args[i].tensor.cell->stale = true;
  }
  memcpy((int64_t *)recording->offsets.items + first, context->offsets.items, count * sizeof(int64_t));
  memcpy((sy_scalar *)recording->numbers.items + first, context->numbers.items, count * sizeof(sy_scalar));
  signature->users++;
  sy_recorded_calls(recording)[recording->nsteps++] = step;
  recording->nplaces += (int)count;
  recording->contracts = recording->contracts || call->op->contracts;
  recording->attends = recording->attends || call->op->attends;
  return NULL;
}

sy_error *sy_record(sy_context *context, sy_recording *recording, const sy_call *call, sy_results *out) {
  sy_recipe *signature = NULL;
  sy_lower_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
  SY_TRY(sy_find_recipe(context, &request, SY_FIND_SIGNATURE, &signature));
  SY_TRY(sy_prepare_results(signature, out));
  sy_error *error = signature->noutputs ? append(context, recording, call, signature, out) : NULL;
  if (error) sy_discard_results(out);
  return error;
}

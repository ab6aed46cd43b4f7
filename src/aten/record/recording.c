#include "aten/record/recording.h"

#include "aten/program/state.h"
#include "aten/record/context.h"
#include "aten/tensor/cell.h"

sy_error *sy_recording_hold(sy_recording *recording, sy_cell *cell) {
  if (cell->recording == recording) return NULL;
  if (cell->recording)
    return sy_errorf(SY_FAILED_PRECONDITION, "the tensor belongs to another graph that is being recorded");
  SY_TRY(sy_space_reserve(&recording->cells, (size_t)recording->nslots + 1, sizeof(sy_cell *)));
  sy_cells(recording)[recording->nslots] = sy_cell_retain(cell);
  cell->recording = recording;
  cell->recorded_slot = recording->nslots++;
  if (cell->buffer) recording->input_bytes += cell->bytes;
  return NULL;
}

static sy_error *append(const sy_context *context, sy_recording *recording, const sy_call *call, sy_recipe *signature,
                        const sy_results *results) {
  size_t first = (size_t)recording->nplaces, count = (size_t)call->nargs + 1;
  SY_TRY(sy_space_reserve(&recording->steps, (size_t)recording->nsteps + 1, sizeof(sy_step)));
  SY_TRY(sy_space_reserve(&recording->wiring, first + count, sizeof(int64_t)));
  SY_TRY(sy_space_reserve(&recording->offsets, first + count, sizeof(int64_t)));
  SY_TRY(sy_space_reserve(&recording->numbers, first + count, sizeof(sy_scalar)));
  int64_t *wiring = (int64_t *)recording->wiring.items + first;
  for (int i = 0; i < call->nargs; i++) {
    sy_cell *cell = call->args[i].tensor.cell;
    if (cell) SY_TRY(sy_recording_hold(recording, cell));
    wiring[i] = cell ? cell->recorded_slot : -1;
  }
  wiring[call->nargs] = signature->serial;
  sy_step step = {signature, recording->nplaces, recording->nslots};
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
  sy_steps(recording)[recording->nsteps++] = step;
  recording->nplaces += (int)count;
  recording->contracts = recording->contracts || call->op->contracts;
  return NULL;
}

sy_error *sy_record(sy_context *context, sy_recording *recording, const sy_call *call, sy_results *out) {
  sy_recipe *signature = NULL;
  sy_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
  SY_TRY(sy_find_recipe(context, &request, SY_FIND_SIGNATURE, &signature));
  SY_TRY(sy_prepare_results(signature, out));
  sy_error *error = signature->noutputs ? append(context, recording, call, signature, out) : NULL;
  if (error) sy_discard_results(out);
  return error;
}

sy_error *sy_recording_open(const sy_recording *recording, const int64_t *offsets, sy_lowering *l) {
  SY_TRY(sy_lowering_open(l, recording->nslots, recording->nplaces, offsets));
  l->fused = true;
  for (int slot = 0; slot < recording->nslots; slot++) {
    sy_cell *cell = sy_cells(recording)[slot];
    cell->slot = slot;
    if (cell->buffer) l->bases[slot].stored = &cell->buffer->type;
  }
  return NULL;
}

// A signature's call is a template: it is given each step's cells, offsets and numbers in turn.
const sy_call *sy_step_call(const sy_recording *recording, const sy_step *step) {
  const sy_call *call = &step->signature->call;
  const int64_t *wiring = (const int64_t *)recording->wiring.items + step->first_place;
  const int64_t *offsets = (const int64_t *)recording->offsets.items + step->first_place;
  for (int place = 0; place < call->nargs; place++) {
    sy_arg *arg = &call->args[place];
    if (arg->kind == SY_ARG_SCALAR)
      arg->scalar = ((const sy_scalar *)recording->numbers.items)[step->first_place + place];
    if (arg->kind != SY_ARG_TENSOR) continue;
    arg->tensor.cell = sy_cells(recording)[wiring[place]];
    arg->tensor.offset = sy_max64(offsets[place], 0);
  }
  return call;
}

void sy_recording_lower(const sy_recording *recording, sy_lowering *l) {
  for (int i = 0; i < recording->nsteps && !sy_failed(l); i++) {
    const sy_step *step = &sy_steps(recording)[i];
    const sy_call *call = sy_step_call(recording, step);
    sy_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
    sy_lower_call(l, &request, step->first_place, step->first_result);
  }
}

void sy_recording_clear(sy_recording *recording) {
  while (recording->nsteps) sy_recipe_release(sy_steps(recording)[--recording->nsteps].signature);
  while (recording->nslots) {
    sy_cell *cell = sy_cells(recording)[--recording->nslots];
    cell->recording = NULL;
    cell->stale = false;
    sy_cell_release(cell);
  }
  recording->nplaces = 0;
  recording->input_bytes = 0;
  recording->contracts = false;
}

void sy_recording_destroy(sy_recording *recording) {
  sy_recording_clear(recording);
  free(recording->steps.items);
  free(recording->cells.items);
  free(recording->wiring.items);
  free(recording->offsets.items);
  free(recording->numbers.items);
  *recording = (sy_recording){0};
}

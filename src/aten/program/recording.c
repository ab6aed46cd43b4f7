#include "aten/program/recording.h"

#include "aten/program/state.h"
#include "aten/tensor/cell.h"

sy_error *sy_recording_hold(sy_recording *recording, sy_cell *cell) {
  if (cell->recording == recording) return NULL;
  if (cell->recording)
    return sy_errorf(SY_FAILED_PRECONDITION, "the tensor belongs to another graph that is being recorded");
  SY_TRY(sy_growable_reserve(&recording->cells, (size_t)recording->nslots + 1, sizeof(sy_cell *)));
  sy_cells(recording)[recording->nslots] = sy_cell_retain(cell);
  cell->recording = recording;
  cell->recorded_slot = recording->nslots++;
  if (cell->buffer) recording->input_bytes += cell->bytes;
  return NULL;
}

sy_error *sy_recording_open(const sy_recording *recording, const sy_target *target, const int64_t *offsets,
                            sy_lowering *l) {
  SY_TRY(sy_lowering_open(l, target, recording->nslots, recording->nplaces, offsets));
  l->fused = true;
  for (int slot = 0; slot < recording->nslots; slot++) {
    sy_cell *cell = sy_cells(recording)[slot];
    cell->slot = slot;
    if (cell->buffer) l->bases[slot].stored = &cell->buffer->type;
  }
  return NULL;
}

// A signature's call serves as a template, into which the cells, offsets and numbers of each recorded call are written
// in turn.
const sy_call *sy_restore_call(const sy_recording *recording, const sy_recorded_call *step) {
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
    const sy_recorded_call *step = &sy_recorded_calls(recording)[i];
    const sy_call *call = sy_restore_call(recording, step);
    sy_lower_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
    sy_lower_call(l, &request, step->first_place, step->first_result);
  }
}

void sy_recording_clear(sy_recording *recording) {
  while (recording->nsteps) sy_recipe_release(sy_recorded_calls(recording)[--recording->nsteps].signature);
  while (recording->nslots) {
    sy_cell *cell = sy_cells(recording)[--recording->nslots];
    cell->recording = NULL;
    cell->stale = false;
    sy_cell_release(cell);
  }
  recording->nplaces = 0;
  recording->input_bytes = 0;
  recording->contracts = recording->attends = false;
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

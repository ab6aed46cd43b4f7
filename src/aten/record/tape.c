#include "aten/record/tape.h"

#include "aten/record/capture.h"
#include "aten/record/deferred.h"
#include "aten/record/record_call.h"
#include "aten/tensor/cell.h"

struct sy_tape {
  sy_context *context;
  sy_capture *capture; // never finished, so that it keeps its recording
  sy_recording *recording;
  int ninputs, nresults; // the inputs have the first slots
  uint64_t ndraws;
  int *results;    // their slots
  sy_cell **cells; // by slot, the cells of the playback in progress; otherwise all NULL
};

sy_error *sy_tape_begin(sy_context *context, int count, sy_cell *const *stand_ins, sy_tape **out) {
  sy_tape *tape = calloc(1, sizeof *tape);
  if (!tape) return sy_out_of_memory();
  *tape = (sy_tape){.context = context, .ninputs = count};
  sy_error *error = sy_capture_begin(context, 0, NULL, NULL, &tape->capture);
  if (!error) tape->recording = sy_capture_recording(tape->capture);
  for (int i = 0; i < count && !error; i++) error = sy_recording_hold(tape->recording, stand_ins[i]);
  if (error) sy_tape_destroy(tape);
  if (!error) *out = tape;
  return error;
}

sy_capture *sy_tape_capture(const sy_tape *tape) { return tape->capture; }

sy_error *sy_tape_finish(sy_tape *tape, int count, sy_cell *const *returned) {
  sy_recording *recording = tape->recording;
  tape->results = calloc((size_t)count + 1, sizeof *tape->results);
  if (!tape->results) return sy_out_of_memory();
  for (int i = 0; i < count; i++) {
    SY_TRY(sy_recording_hold(recording, returned[i]));
    tape->results[tape->nresults++] = returned[i]->recorded_slot;
  }
  for (int slot = 0; slot < recording->nslots; slot++) {
    if (sy_cells(recording)[slot]->buffer) return sy_errorf(SY_UNIMPLEMENTED, "it takes data from the CPU");
  }
  for (int i = 0; i < recording->nsteps; i++)
    tape->ndraws += sy_recorded_calls(recording)[i].signature->call.op->random;
  tape->cells = (sy_cell **)calloc((size_t)recording->nslots + 1, sizeof(sy_cell *));
  return tape->cells ? NULL : sy_out_of_memory();
}

uint64_t sy_tape_draws(const sy_tape *tape) { return tape->ndraws; }

int64_t sy_tape_bytes(const sy_tape *tape) {
  const sy_recording *r = tape->recording;
  size_t lists = r->steps.bytes + r->cells.bytes + r->wiring.bytes + r->offsets.bytes + r->numbers.bytes;
  int64_t bytes = (int64_t)(lists + (size_t)r->nslots * sizeof(sy_cell));
  for (int i = 0; i < r->nsteps; i++) bytes += sy_recipe_bytes(sy_recorded_calls(r)[i].signature);
  return bytes;
}

// A slot that no call has filled yet belongs to a tensor from `empty`, and gets a new cell.
static sy_error *fill_slot(const sy_tape *tape, int slot) {
  return tape->cells[slot] ? NULL : sy_cell_create(sy_cells(tape->recording)[slot]->bytes, &tape->cells[slot]);
}

static sy_error *redirect(const sy_tape *tape, const sy_tensor *inputs, sy_tensor *tensor) {
  int slot = tensor->cell->recorded_slot;
  SY_TRY(fill_slot(tape, slot));
  tensor->cell = tape->cells[slot];
  if (slot >= tape->ninputs) return NULL;
  int64_t start = inputs[slot].offset * sy_dtype_bytes(inputs[slot].dtype), width = sy_dtype_bytes(tensor->dtype);
  if (start % width) return sy_errorf(SY_INVALID, "the offset of a tensor does not suit the type that it is viewed as");
  tensor->offset += start / width;
  return NULL;
}

static sy_error *play(const sy_tape *tape, const sy_playback *playback) {
  sy_context *context = tape->context;
  sy_recording *into = playback->capture ? sy_capture_recording(playback->capture) : &context->pending;
  uint64_t draw = playback->first_draw;
  for (int i = 0; i < tape->recording->nsteps; i++) {
    const sy_recorded_call *step = &sy_recorded_calls(tape->recording)[i];
    if (i == 0 && !playback->capture) {
      const sy_call *recorded = &step->signature->call;
      sy_call first = {
          .op = recorded->op, .name = recorded->name, .options = recorded->options, .timing = playback->timing};
      if (sy_ends_run(context, &first)) SY_TRY(sy_flush(context));
    }
    sy_call call = *sy_restore_call(tape->recording, step);
    call.seed = playback->seed;
    call.draw = call.op->random ? draw++ : 0;
    for (int place = 0; place < call.nargs; place++) {
      if (call.args[place].kind == SY_ARG_TENSOR) SY_TRY(redirect(tape, playback->inputs, &call.args[place].tensor));
    }
    sy_results results;
    SY_TRY(sy_record(context, into, &call, &results));
    for (int r = 0, slot = step->first_result; r < results.count; r++) {
      if (results.items[r].cell) tape->cells[slot++] = results.items[r].cell;
    }
  }
  for (int i = 0; i < tape->nresults; i++) SY_TRY(fill_slot(tape, tape->results[i]));
  return NULL;
}

sy_error *sy_tape_play(sy_tape *tape, const sy_playback *playback) {
  SY_TRY(sy_context_enter(tape->context));
  for (int i = 0; i < tape->ninputs; i++) tape->cells[i] = sy_cell_retain(playback->inputs[i].cell);
  sy_error *error = play(tape, playback);
  for (int i = 0; i < tape->nresults && !error; i++)
    playback->returned[i] = sy_cell_retain(tape->cells[tape->results[i]]);
  for (int slot = 0; slot < tape->recording->nslots; slot++) {
    sy_cell_release(tape->cells[slot]);
    tape->cells[slot] = NULL;
  }
  pthread_mutex_unlock(&tape->context->lock);
  return error;
}

void sy_tape_destroy(sy_tape *tape) {
  if (!tape) return;
  sy_capture_destroy(tape->capture);
  free(tape->results);
  free((void *)tape->cells);
  free(tape);
}

#include "aten/launch/launch.h"

#include "aten/program/number.h"
#include "aten/tensor/cell.h"

// Finds or uploads a scalar. The buffer that it evicts may be an earlier input of the same launch, so that one is
// returned in `evicted` for the caller to release later.
static sy_error *find_scalar(sy_context *context, sy_dtype dtype, uint64_t bits, sy_buffer **evicted, sy_buffer **out) {
  sy_scalar_slot *slot = &context->scalars[sy_mix_bits(bits * SY_DTYPE_COUNT + dtype) >> (64 - SY_SCALAR_SLOT_BITS)];
  if (!slot->buffer || slot->bits != bits || slot->buffer->type.dtype != dtype) {
    sy_buffer *buffer = NULL;
    SY_TRY(sy_buffer_upload(context->device, &(sy_type){.dtype = dtype}, &bits, &buffer));
    *evicted = slot->buffer;
    *slot = (sy_scalar_slot){buffer, bits};
  }
  *out = slot->buffer;
  return NULL;
}

// The program has already been launched, so running out of memory while registering a flag is ignored.
void sy_assign_outputs(const sy_context *context, const sy_recipe *recipe, const sy_feed *feed, sy_buffer **outputs) {
  bool watched = false;
  for (int i = 0; i < recipe->noutputs; i++) watched = watched || recipe->outputs[i].message;
  for (int i = 0; i < recipe->noutputs; i++) {
    const sy_recipe_output *output = &recipe->outputs[i];
    if (output->message) {
      sy_error_release(sy_device_watch(context->device, outputs[i], output->code, output->message));
    } else {
      if (watched) sy_buffer_suspect(outputs[i]);
      sy_cell_replace(feed->cells[output->slot], outputs[i]);
    }
  }
}

sy_error *sy_launch(sy_context *context, const sy_recipe *recipe, const sy_feed *feed) {
  if (!recipe->program) return NULL;
  SY_TRY(sy_growable_reserve(&context->buffers, 2 * (size_t)recipe->ninputs + (size_t)recipe->noutputs,
                             sizeof(sy_buffer *)));
  sy_buffer **inputs = (sy_buffer **)context->buffers.items, **evicted = inputs + recipe->ninputs,
            **outputs = evicted + recipe->ninputs;
  sy_error *error = NULL;
  int gathered = 0;
  for (; gathered < recipe->ninputs && !error; gathered++) {
    const sy_recipe_input *input = &recipe->inputs[gathered];
    evicted[gathered] = NULL;
    if (input->source == SY_FROM_CELL) {
      inputs[gathered] = feed->cells[input->index]->buffer;
    } else {
      uint64_t bits = sy_input_bits(input, &feed->numbers[input->index]);
      error = find_scalar(context, input->dtype, bits, &evicted[gathered], &inputs[gathered]);
    }
  }
  if (!error) error = sy_program_launch(recipe->program, inputs, outputs);
  for (int i = 0; i < gathered; i++) {
    if (evicted[i]) sy_buffer_release(evicted[i]);
  }
  if (!error) sy_assign_outputs(context, recipe, feed, outputs);
  return error;
}

static sy_error *prepare_result(const sy_result *planned, bool with_cell, sy_result *out) {
  out->cell = NULL;
  out->dtype = planned->dtype;
  out->rank = planned->rank;
  int64_t bytes = sy_dtype_bytes(planned->dtype);
  for (int d = 0; d < planned->rank; d++) {
    out->sizes[d] = planned->sizes[d];
    out->strides[d] = planned->strides[d];
    bytes *= planned->sizes[d];
  }
  return with_cell && planned->rank >= 0 ? sy_cell_create(bytes, &out->cell) : NULL;
}

sy_error *sy_prepare_results(const sy_recipe *recipe, sy_results *out) {
  sy_error *error = NULL;
  out->resize = recipe->resize;
  for (out->count = 0; out->count < recipe->nresults && !error; out->count++) {
    error = prepare_result(&recipe->results[out->count], !recipe->resize, &out->items[out->count]);
  }
  if (error) sy_discard_results(out);
  return error;
}

void sy_discard_results(sy_results *results) {
  while (results->count) sy_cell_release(results->items[--results->count].cell);
}

sy_error *sy_run_request(sy_context *context, const sy_lower_request *request, sy_lookup lookup, sy_results *out) {
  sy_recipe *recipe = NULL;
  SY_TRY(sy_find_recipe(context, request, lookup, &recipe));
  SY_TRY(sy_prepare_results(recipe, out));
  sy_feed feed = {(sy_cell **)context->cells.items, context->numbers.items};
  for (int i = 0, slot = request->call->nargs; i < out->count; i++) {
    if (out->items[i].cell) feed.cells[slot++] = out->items[i].cell;
  }
  sy_error *error = sy_launch(context, recipe, &feed);
  if (error) sy_discard_results(out);
  return error;
}

sy_error *sy_run_internal(sy_context *context, const char *name, sy_lower_fn lower, int nargs, sy_arg *args,
                          sy_results *out) {
  sy_call call = {.name = name, .args = args, .ninputs = nargs, .nargs = nargs};
  return sy_run_request(context, &(sy_lower_request){.call = &call, .lower = lower}, SY_FIND_MOVABLE, out);
}

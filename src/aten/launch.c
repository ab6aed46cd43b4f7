// Runs a recipe: gathers the buffers of a call, launches, and hands the outputs to their cells.
#include "aten/cell.h"
#include "aten/context.h"

// A bijection that spreads every bit over the word (the finaliser of SplitMix64).
static uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
  return x ^ x >> 31;
}

static uint64_t scalar_bits(const sy_input *input, const sy_call *call) {
  uint64_t bits = 0;
  if (input->source == SY_FROM_SEED) {
    uint64_t key = mix(mix(call->seed) + (call->draw + 1) * UINT64_C(0x9e3779b97f4a7c15));
    sy_store_int(input->dtype, (uint32_t)(key >> 32 * input->place), &bits);
    return bits;
  }
  const sy_arg *arg = &call->args[input->place];
  if (input->source == SY_FROM_OFFSET) {
    sy_store_int(input->dtype, arg->tensor.offset / input->unit % input->extent, &bits);
  } else if (sy_is_float(arg->scalar.dtype)) {
    sy_store_double(input->dtype, arg->scalar.real, &bits);
  } else {
    sy_store_int(input->dtype, arg->scalar.integer, &bits);
  }
  return bits;
}

// A scalar that loses its slot may be an earlier input of the same launch, so it is handed back in `evicted`.
static sy_error *find_scalar(sy_context *context, sy_dtype dtype, uint64_t bits, sy_buffer **evicted, sy_buffer **out) {
  sy_scalar_slot *slot = &context->scalars[mix(bits * SY_DTYPE_COUNT + dtype) >> (64 - SY_SCALAR_SLOT_BITS)];
  if (!slot->buffer || slot->bits != bits || slot->buffer->type.dtype != dtype) {
    sy_buffer *buffer = NULL;
    SY_TRY(sy_buffer_upload(context->device, &(sy_type){.dtype = dtype}, &bits, &buffer));
    *evicted = slot->buffer;
    *slot = (sy_scalar_slot){buffer, bits};
  }
  *out = slot->buffer;
  return NULL;
}

static sy_error *deliver(sy_context *context, const sy_recipe *recipe, const sy_call *call, sy_buffer **outputs,
                         sy_results *results) {
  sy_error *first = NULL;
  for (int i = 0; i < recipe->noutputs; i++) {
    const sy_output *output = &recipe->outputs[i];
    if (output->sink == SY_TO_CELL) {
      sy_cell_replace(call->args[output->place].tensor.cell, outputs[i]);
    } else if (output->sink == SY_TO_RESULT) {
      results->items[output->place].cell->buffer = outputs[i];
    } else {
      sy_error *error = sy_device_watch(context->device, outputs[i], output->code, output->message);
      if (first) sy_error_release(error);
      if (!first) first = error;
    }
  }
  return first;
}

static sy_error *launch(sy_context *context, const sy_recipe *recipe, const sy_call *call, sy_results *results) {
  SY_TRY(sy_space_reserve(&context->buffers, (size_t)(2 * recipe->ninputs + recipe->noutputs) * sizeof(sy_buffer *)));
  sy_buffer **inputs = (sy_buffer **)context->buffers.items, **evicted = inputs + recipe->ninputs,
            **outputs = evicted + recipe->ninputs;
  sy_error *error = NULL;
  int gathered = 0;
  for (; gathered < recipe->ninputs && !error; gathered++) {
    const sy_input *input = &recipe->inputs[gathered];
    evicted[gathered] = NULL;
    if (input->source == SY_FROM_CELL) {
      inputs[gathered] = call->args[input->place].tensor.cell->buffer;
    } else {
      error = find_scalar(context, input->dtype, scalar_bits(input, call), &evicted[gathered], &inputs[gathered]);
    }
  }
  if (!error) error = sy_program_launch(recipe->program, inputs, outputs);
  for (int i = 0; i < gathered; i++) {
    if (evicted[i]) sy_buffer_release(evicted[i]);
  }
  return error ? error : deliver(context, recipe, call, outputs, results);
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

sy_error *sy_run_recipe(sy_context *context, const sy_recipe *recipe, const sy_call *call, sy_results *out) {
  sy_error *error = NULL;
  out->resize = recipe->resize;
  for (out->count = 0; out->count < recipe->nresults && !error; out->count++) {
    error = prepare_result(&recipe->results[out->count], !recipe->resize, &out->items[out->count]);
  }
  if (!error && recipe->program) error = launch(context, recipe, call, out);
  while (error && out->count) sy_cell_release(out->items[--out->count].cell);
  return error;
}

sy_error *sy_run_own(sy_context *context, const char *name, sy_lower_fn lower, int nargs, sy_arg *args,
                     sy_results *out) {
  sy_call call = {.name = name, .args = args, .ninputs = nargs, .nargs = nargs};
  const sy_recipe *recipe = NULL;
  SY_TRY(sy_find_recipe(context, &(sy_request){.call = &call, .lower = lower}, true, &recipe));
  return sy_run_recipe(context, recipe, &call, out);
}

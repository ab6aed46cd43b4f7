#include "aten/call/exported.h"

#include <stdlib.h>

#include "aten/program/lowering.h"

// The bytecode is an argument, and so a part of the call's key. Nothing else has to keep or name the function.
enum { NATIVE, INTERPRETED, INPUTS, OUTPUTS, FIRST_TENSOR };

static sy_bytes bytes_of(const sy_arg *arg) { return (sy_bytes){arg->text, (size_t)arg->count}; }

static void lower_exported(sy_lowering *l, const sy_arg *a) {
  const int ninputs = (int)a[INPUTS].count;
  sy_node **inputs = (sy_node **)sy_lowering_zalloc(l, ninputs, sizeof(sy_node *));
  if (!inputs) return;
  for (int i = 0; i < ninputs; i++) inputs[i] = sy_read(l, &sy_items(l, &a[INPUTS])[i]);
  const sy_exported function = {bytes_of(&a[NATIVE]), bytes_of(&a[INTERPRETED])};
  const sy_node *call = sy_exported_call(sy_main(l), &function, ninputs, inputs);
  if (sy_failed(l)) return;
  SY_EXPECT(l, call->nresults == a[OUTPUTS].count, "the function has %d results", call->nresults);
  for (int i = 0; i < call->nresults; i++) sy_write_arg(l, &sy_items(l, &a[OUTPUTS])[i], call->results[i]);
}

sy_error *sy_aten_call_exported(sy_context *context, const sy_call *settings, const sy_exported *function, int ninputs,
                                int noutputs, const sy_tensor *tensors) {
  static const sy_aten_op row = {.lower = lower_exported, .contracts = true};
  const int nargs = FIRST_TENSOR + ninputs + noutputs;
  sy_arg *args = calloc((size_t)nargs, sizeof *args);
  if (!args) return sy_out_of_memory();
  const sy_bytes forms[] = {[NATIVE] = function->native, [INTERPRETED] = function->interpreted};
  for (int i = NATIVE; i <= INTERPRETED; i++)
    args[i] = (sy_arg){.kind = SY_ARG_STRING, .count = (int64_t)forms[i].size, .text = forms[i].data};
  args[INPUTS] = (sy_arg){.kind = SY_ARG_LIST, .count = ninputs, .first_item = FIRST_TENSOR};
  args[OUTPUTS] = (sy_arg){.kind = SY_ARG_LIST, .count = noutputs, .first_item = FIRST_TENSOR + ninputs};
  for (int i = 0; i < ninputs + noutputs; i++)
    args[FIRST_TENSOR + i] = (sy_arg){.kind = SY_ARG_TENSOR, .written = i >= ninputs, .tensor = tensors[i]};
  const sy_call call = {.op = &row,
                        .name = "jax_op",
                        .args = args,
                        .ninputs = FIRST_TENSOR,
                        .nargs = nargs,
                        .options = settings->options,
                        .timing = settings->timing,
                        .capture = settings->capture};
  sy_results results;
  sy_error *error = sy_aten_call(context, &call, &results);
  free(args);
  return error;
}

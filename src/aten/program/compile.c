// Runs lowerings, wires their results to cells and compiles the whole.
#include <stdlib.h>

#include "aten/program/promote.h"
#include "aten/program/state.h"
#include "aten/tensor/cell.h"
#include "ir/algorithms/nodes.h"

static void describe_results(sy_lowering *l) {
  l->recipe->nresults = l->nyielded;
  for (int i = 0; i < l->nyielded; i++) {
    const sy_node *value = l->yielded[i].value;
    sy_result *result = &l->recipe->results[i];
    result->rank = value ? value->type.rank : -1;
    if (!value) continue;
    result->dtype = value->type.dtype;
    memcpy(result->sizes, value->type.dims, sizeof result->sizes);
    sy_dense_strides(sy_dims(value), SY_VIEW(l->yielded[i].order), result->strides);
  }
}

static void return_results(sy_lowering *l, int slot) {
  describe_results(l);
  for (int i = 0; i < l->nyielded; i++) {
    const sy_yielded *yielded = &l->yielded[i];
    if (!yielded->value) continue;
    if (sy_type_count(&yielded->value->type))
      l->bases[slot].written = sy_permute(yielded->value, SY_VIEW(yielded->order));
    slot++;
  }
}

static void write_results(sy_lowering *l) {
  const sy_call *call = l->request->call;
  const sy_arg *targets = &call->args[call->first_target];
  int count = (int)sy_min64(l->nyielded, call->ntargets);
  for (int i = 0; i < count; i++) {
    const sy_node *value = l->yielded[i].value;
    if (!value) continue;
    SY_EXPECT(l, targets[i].kind == SY_ARG_TENSOR, "cannot write to a tensor that is not on the tpu");
    SY_EXPECT(l, sy_can_cast(value->type.dtype, targets[i].tensor.dtype),
              "result type %s can't be cast to the desired output type %s", sy_dtype_name(value->type.dtype),
              sy_dtype_name(targets[i].tensor.dtype));
    bool is_out = call->first_target >= call->ninputs;
    if (is_out && !sy_ints_equal(sy_dims(value), sy_sizes(&targets[i].tensor))) l->recipe->resize = true;
  }
  if (l->recipe->resize) {
    describe_results(l);
    return;
  }
  for (int i = 0; i < count; i++) {
    if (l->yielded[i].value) sy_write_arg(l, &targets[i], l->yielded[i].value);
  }
}

void sy_lower_call(sy_lowering *l, const sy_lower_request *request, int first_place, int first_result) {
  const sy_call *call = request->call;
  l->request = request;
  l->options = call->options;
  l->first_place = first_place;
  l->nyielded = 0;
  sy_arg inputs[SY_MAX_INPUTS] = {0}; // so that an argument which an overload lacks reads as absent
  memcpy(inputs, call->args, (size_t)call->ninputs * sizeof *inputs);
  request->lower(l, inputs);
  if (sy_failed(l)) return;
  if (request->to_targets && call->ntargets) {
    write_results(l);
  } else {
    return_results(l, first_result);
  }
}

// A cell that was read keeps its buffer's shape, so that the old buffer can be donated to the new.
static void return_cells(sy_lowering *l) {
  for (int slot = 0; slot < l->nslots; slot++) {
    sy_base *base = &l->bases[slot];
    if (!base->written || base->dropped) continue;
    if (sy_is_complex(base->written->type.dtype)) base->written = sy_as_pairs(base->written);
    if (base->parameter && base->parameter->type.dtype == base->written->type.dtype) {
      base->written = sy_reshape(base->written, sy_dims(base->parameter));
    }
    if (base->written != base->parameter)
      sy_add_output(l, &(sy_recipe_output){.slot = slot, .code = SY_INTERNAL}, base->written);
  }
}

sy_error *sy_lowering_finish(sy_lowering *l) {
  sy_recipe *recipe = l->recipe;
  return_cells(l);
  SY_TRY(sy_module_check(l->module));
  if (recipe->resize) recipe->noutputs = 0;
  if (recipe->noutputs == 0) return NULL;
  sy_func_return(sy_main(l), recipe->noutputs, l->values);
  for (int i = 0; i < recipe->noutputs; i++) {
    sy_node *parameter = recipe->outputs[i].message ? NULL : l->bases[recipe->outputs[i].slot].parameter;
    if (parameter && sy_type_equal(&parameter->type, &l->values[i]->type)) sy_func_donate(parameter, i);
  }
  return sy_module_check(l->module);
}

static sy_error *allocate(sy_lowering *l, int nplaces, const int64_t *offsets) {
  sy_recipe *recipe = l->recipe;
  recipe->users = 1;
  recipe->offsets = sy_arena_copy(&recipe->arena, offsets, (size_t)nplaces * sizeof *offsets);
  recipe->results = sy_arena_zalloc(&recipe->arena, SY_MAX_RETURNS * sizeof *recipe->results);
  l->bases = sy_lowering_zalloc(l, l->nslots, sizeof *l->bases);
  return recipe->offsets && recipe->results && l->bases ? NULL : sy_out_of_memory();
}

sy_error *sy_lowering_open(sy_lowering *l, const sy_target *target, int nslots, int nplaces, const int64_t *offsets) {
  *l = (sy_lowering){.target = target, .nslots = nslots};
  SY_TRY(sy_module_create(&l->module));
  l->recipe = calloc(1, sizeof *l->recipe);
  sy_error *error = l->recipe ? allocate(l, nplaces, offsets) : sy_out_of_memory();
  if (error) {
    sy_recipe_release(l->recipe);
    sy_module_destroy(l->module);
  }
  return error;
}

sy_recipe *sy_lowering_close(sy_lowering *l) {
  sy_module_destroy(l->module);
  return l->recipe;
}

// The state of a lowering: the settings of its call, its failure, and the inputs and results of its program.
#include <stdarg.h>
#include <stdio.h>

#include "aten/program/state.h"
#include "ir/algorithms/nodes.h"

enum { MESSAGE_BYTES = 1024 };

const sy_aten_op *sy_current_op(const sy_lowering *l) { return l->request->call->op; }

const sy_target *sy_lowering_target(const sy_lowering *l) { return l->target; }

sy_func *sy_main(const sy_lowering *l) { return sy_module_main(l->module); }

sy_dtype sy_default_float(const sy_lowering *l) { return l->request->call->default_float; }

sy_precision sy_precision_for(const sy_lowering *l, sy_dtype operands) {
  operands = sy_part_dtype(operands);
  if (operands == SY_F32) return l->request->call->precisions.f32;
  return operands == SY_F64 ? SY_PRECISION_HIGHEST : l->request->call->precisions.narrow;
}

const sy_tensor *sy_destination(const sy_lowering *l) {
  const sy_call *call = l->request->call;
  return call->ntargets ? &call->args[call->first_target].tensor : NULL;
}

const sy_arg *sy_items(const sy_lowering *l, const sy_arg *list) { return l->request->call->args + list->first_item; }

sy_ints sy_measured(const sy_lowering *l) { return l->request->measured; }

void *sy_lowering_zalloc(sy_lowering *l, int64_t count, size_t each) {
  size_t bytes = 0;
  bool fits = count >= 0 && !__builtin_mul_overflow((size_t)count, each, &bytes);
  void *memory = fits ? sy_arena_zalloc(sy_module_arena(l->module), bytes) : NULL;
  if (!memory) sy_module_fail(l->module, sy_out_of_memory());
  return memory;
}

sy_node *sy_fail(sy_lowering *l, sy_code code, const char *format, ...) {
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  sy_module_fail(l->module, sy_errorf(code, "%s", message));
  return sy_func_placeholder(sy_main(l));
}

bool sy_failed(const sy_lowering *l) { return sy_module_failed(l->module); }

// Returns `items` if there is room for one more, and otherwise a larger copy, or NULL on failure.
static void *with_room(sy_lowering *l, void *items, int count, int room, size_t each) {
  if (count < room) return items;
  void *larger = sy_arena_zalloc(&l->recipe->arena, (size_t)(2 * room + 4) * each);
  if (!larger) sy_module_fail(l->module, sy_out_of_memory());
  return larger && count ? memcpy(larger, items, (size_t)count * each) : larger;
}

static bool same_input(const sy_recipe_input *a, const sy_recipe_input *b) {
  return a->source == b->source && a->index == b->index && a->dtype == b->dtype && a->unit == b->unit &&
         a->extent == b->extent;
}

sy_node *sy_add_input(sy_lowering *l, const sy_recipe_input *input, const sy_type *type) {
  sy_recipe *recipe = l->recipe;
  if (sy_failed(l)) return sy_func_placeholder(sy_main(l));
  for (int i = 0; input->source != SY_FROM_CELL && i < recipe->ninputs; i++) { // a cell's base keeps its parameter
    if (same_input(&recipe->inputs[i], input)) return sy_main(l)->params[i];
  }
  recipe->inputs = with_room(l, recipe->inputs, recipe->ninputs, l->input_room, sizeof *input);
  if (!recipe->inputs) return sy_func_placeholder(sy_main(l));
  if (recipe->ninputs == l->input_room) l->input_room = 2 * l->input_room + 4;
  recipe->inputs[recipe->ninputs++] = *input;
  return sy_parameter(sy_main(l), type);
}

void sy_add_output(sy_lowering *l, const sy_recipe_output *output, sy_node *value) {
  sy_recipe *recipe = l->recipe;
  if (sy_failed(l)) return;
  recipe->outputs = with_room(l, recipe->outputs, recipe->noutputs, l->output_room, sizeof *output);
  l->values = (sy_node **)with_room(l, (void *)l->values, recipe->noutputs, l->output_room, sizeof(sy_node *));
  if (!recipe->outputs || !l->values) return;
  if (recipe->noutputs == l->output_room) l->output_room = 2 * l->output_room + 4;
  l->values[recipe->noutputs] = value;
  recipe->outputs[recipe->noutputs++] = *output;
}

void sy_fail_if(sy_lowering *l, sy_node *bad, sy_code code, const char *format, ...) {
  if (sy_type_count(&bad->type) == 0) return;
  char message[MESSAGE_BYTES];
  int start = snprintf(message, sizeof message / 2, "%s: ", l->request->call->name);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message + sy_min64(start, sizeof message / 2), sizeof message / 2, format, arguments);
  va_end(arguments);
  sy_recipe_output output = {.code = code};
  output.message = sy_arena_copy(&l->recipe->arena, message, strlen(message) + 1);
  if (!output.message) sy_module_fail(l->module, sy_out_of_memory());
  sy_add_output(l, &output, sy_reduce_all(SY_OP_OR, bad));
}

sy_text sy_show(sy_ints sizes) {
  sy_text shown = {"["};
  size_t used = 1;
  for (int i = 0; i < sizes.n && i < SY_MAX_RANK; i++) {
    used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%" PRId64, i ? ", " : "", sizes.v[i]);
  }
  shown.text[used] = ']';
  return shown;
}

void sy_yield_ordered(sy_lowering *l, sy_node *value, sy_ints order) {
  SY_EXPECT_OR(SY_INTERNAL, l, l->nyielded < SY_MAX_RETURNS && (!value || value->type.rank == order.n),
               "a lowering yielded a malformed result");
  sy_error *error = sy_rank_check(order.n);
  if (error) {
    sy_module_fail(l->module, error);
    return;
  }
  l->yielded[l->nyielded++] = (sy_yielded){value, sy_list_of(order)};
}

void sy_yield_like(sy_lowering *l, sy_node *value, const sy_arg *like) {
  sy_list order = sy_pointwise_order(sy_sizes(&like->tensor), 1, (const sy_tensor *[]){&like->tensor});
  sy_yield_ordered(l, value, SY_VIEW(order));
}

void sy_yield_formatted(sy_lowering *l, sy_node *value, bool channels_last) {
  sy_list order = sy_format_order(value ? value->type.rank : 0, channels_last);
  sy_yield_ordered(l, value, SY_VIEW(order));
}

void sy_yield(sy_lowering *l, sy_node *value) { sy_yield_formatted(l, value, false); }

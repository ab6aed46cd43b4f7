#include "engine/graph/replay.h"

#include "aten/aten.h"
#include "base/map.h"
#include "engine/ops/player.h"

// Starts the capture, and fills in the values of the dimensions, the inputs and the weights.
static sy_error *begin(sy_player *p, const sy_graph_replay_args *r, sy_term *values) {
  const sy_engine_info *info = &r->graph->info;
  int count = info->ninputs + info->nweights;
  sy_type *types = sy_arena_zalloc(&p->arena, (size_t)count * sizeof *types);
  sy_cell **cells = (sy_cell **)sy_arena_zalloc(&p->arena, (size_t)count * sizeof(sy_cell *));
  if (!types || !cells) return sy_out_of_memory();
  for (int i = 0; i < count; i++) types[i] = i < info->ninputs ? r->inputs[i] : info->weights[i - info->ninputs].type;
  SY_TRY(sy_capture_declare(p->context, count, types, cells, &p->capture));
  for (int i = 0; i < info->ndimensions; i++) *values++ = sy_term_int(r->dimensions[i]);
  for (int i = 0; i < count; i++) {
    int64_t strides[SY_MAX_RANK];
    sy_tensor tensor = sy_dense_tensor(cells[i], &types[i], strides);
    values[i] = sy_player_hold(p, &tensor);
    values[i].guard = SY_GIVEN;
  }
  return NULL;
}

// Puts values in the place of references. Clears *known if one of them is unknown.
static sy_term resolve(sy_player *p, const sy_term *term, const sy_term *values, bool *known) {
  if (term->kind == SY_TERM_REFERENCE) {
    if (values[term->value].kind == SY_TERM_UNKNOWN) *known = false;
    return values[term->value];
  }
  if (term->kind != SY_TERM_LIST) return *term;
  sy_term *items = sy_player_alloc(p, term->count, sizeof *items);
  for (int i = 0; items && i < term->count; i++) items[i] = resolve(p, &term->items[i], values, known);
  return sy_term_list(items ? term->count : 0, items);
}

static sy_error *take_failure(sy_player *p) {
  sy_error *error = p->error;
  p->error = NULL;
  return error;
}

// Reports a call that failed, and returns empty tensors of the expected types so that later calls can be checked.
static sy_term report_refusal(sy_player *p, const sy_graph_replay_args *r, int index) {
  sy_expected expected = {0};
  sy_error *error = take_failure(p);
  r->refused(r->user, index, r->graph->calls[index].op->name, sy_error_message(error), &expected);
  sy_error_release(error);
  sy_term *items = sy_player_alloc(p, SY_MAX_RETURNS, sizeof *items);
  if (!items || expected.count == 0) return (sy_term){.kind = SY_TERM_UNKNOWN};
  for (int i = 0; i < expected.count; i++) {
    const sy_type *type = &expected.types[i];
    items[i] = sy_player_empty(p, type->dtype, (sy_ints){type->rank, type->dims}, SY_NO_INTS);
  }
  return expected.tuple ? sy_term_list(expected.count, items) : items[0];
}

static sy_error *play_calls(sy_player *p, const sy_graph_replay_args *r, sy_term *values) {
  const sy_engine_info *info = &r->graph->info;
  sy_term *made = values + info->ndimensions + info->ninputs + info->nweights;
  for (int i = 0; i < info->ncalls; i++) {
    const sy_graph_call *call = &r->graph->calls[i];
    sy_term args[SY_MAX_INPUTS];
    bool known = true;
    for (int a = 0; a < call->nargs; a++) args[a] = resolve(p, &call->args[a], values, &known);
    made[i].kind = SY_TERM_UNKNOWN;
    if (known || !call->op->form.op) made[i] = sy_play(p, call->op->form, call->nargs, args);
    if (p->error && r->refused) made[i] = report_refusal(p, r, i);
    if (p->error) {
      sy_error *error = sy_error_context(take_failure(p), "call %d of the engine, %s", i, call->op->name);
      return sy_graph_add_dimensions_to_error(r->graph, r->dimensions, error);
    }
  }
  return NULL;
}

// An output that is not alone in a new, dense cell is copied to one.
static sy_error *take_output(sy_player *p, sy_term output, sy_map *taken, sy_cell **out) {
  uintptr_t address = sy_cell_address(output.tensor.cell);
  if (output.guard == SY_GIVEN || !sy_is_dense(&output.tensor) || sy_map_find(taken, &address, sizeof address))
    output = SY_PLAY(p, "clone", output, sy_term_format(SY_CONTIGUOUS));
  SY_TRY(take_failure(p));
  *out = output.tensor.cell;
  return sy_map_put(taken, &address, sizeof address, *out);
}

static sy_error *finish(sy_player *p, const sy_graph *graph, const sy_term *values, sy_map *taken, sy_type *outputs) {
  const sy_engine_info *info = &graph->info;
  sy_cell **cells = (sy_cell **)sy_arena_zalloc(&p->arena, (size_t)info->noutputs * sizeof(sy_cell *));
  if (!cells) return sy_out_of_memory();
  for (int i = 0; i < info->noutputs; i++) {
    const sy_term *output = &values[graph->output_values[i]];
    if (output->kind == SY_TERM_UNKNOWN) continue;
    if (output->kind != SY_TERM_TENSOR) return sy_errorf(SY_INVALID, "output '%s' is no tensor", info->outputs[i].name);
    sy_type type = sy_tensor_type(&output->tensor);
    SY_TRY(sy_graph_check_output(graph, i, &type));
    SY_TRY(take_output(p, *output, taken, &cells[i]));
    if (outputs) outputs[i] = type;
  }
  return outputs ? sy_capture_finish(p->capture, info->noutputs, cells) : NULL;
}

sy_error *sy_graph_replay(const sy_graph_replay_args *replay, sy_type *outputs, sy_capture **out) {
  const sy_engine_info *info = &replay->graph->info;
  sy_player p = {replay->context, NULL, replay->graph->default_float, replay->precisions, .row = NULL};
  sy_map taken = {0};
  int nvalues = info->ndimensions + info->ninputs + info->nweights + info->ncalls;
  sy_term *values = sy_arena_zalloc(&p.arena, (size_t)nvalues * sizeof *values);
  sy_error *error = values ? begin(&p, replay, values) : sy_out_of_memory();
  if (!error) error = take_failure(&p);
  if (!error) error = play_calls(&p, replay, values);
  if (!error) error = finish(&p, replay->graph, values, &taken, out ? outputs : NULL);
  if (!error && out) {
    *out = p.capture;
  } else {
    sy_capture_destroy(p.capture);
  }
  while (p.ncells) sy_cell_release(((sy_cell **)p.cells.items)[--p.ncells]);
  free(p.cells.items);
  sy_map_clear(&taken, NULL);
  sy_map_clear(&p.copied, NULL);
  sy_arena_destroy(&p.arena);
  return error;
}

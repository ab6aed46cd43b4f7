// Hands a call to its lowering, with the arguments that the PyTorch binding would give it.
#include "engine/ops/player.h"

// Lowerings multiply integer arguments by one another without checking for overflow, so a file's are bounded.
#define LARGEST_SETTING ((int64_t)INT32_MAX)

static int64_t setting(sy_player *p, const sy_aten_op *op, int64_t value) {
  if (!op->random && (value > LARGEST_SETTING || value < -LARGEST_SETTING))
    sy_refuse(p, SY_INVALID, "the integer %" PRId64 " is too large", value);
  return value;
}

static void convert_ints(sy_player *p, const sy_aten_op *op, const sy_term *term, sy_arg *arg) {
  sy_list list = sy_wholes(term);
  if (list.n > 2 * SY_MAX_TENSOR_RANK) sy_refuse(p, SY_INVALID, "a list of integers is too long");
  int64_t *ints = sy_player_alloc(p, list.n, sizeof *ints);
  for (int i = 0; ints && i < list.n; i++) ints[i] = setting(p, op, list.v[i]);
  *arg = (sy_arg){.kind = SY_ARG_INTS, .count = list.n, .ints = ints};
}

// Converts a term, which has been checked against `param`, into an argument. Each item of a list of tensors is
// converted in the same way.
static void convert(sy_player *p, const sy_param *param, const sy_term *term, sy_call *call, int place) {
  sy_arg *arg = &call->args[place];
  if (sy_is_ignored(param) || sy_is_none(term)) return;
  if (param->type == SY_PARAM_INTS) {
    convert_ints(p, call->op, term, arg);
  } else if (term->kind == SY_TERM_LIST) {
    *arg = (sy_arg){.kind = SY_ARG_LIST, .written = param->written, .count = term->count, .first_item = call->nargs};
    for (int i = 0; i < term->count; i++) convert(p, param, &term->items[i], call, call->nargs++);
  } else if (term->kind == SY_TERM_TENSOR) {
    *arg = (sy_arg){.kind = SY_ARG_TENSOR, .written = param->written, .tensor = term->tensor};
  } else if (term->kind == SY_TERM_TEXT) {
    *arg = (sy_arg){.kind = SY_ARG_STRING, .count = (int64_t)strlen(term->text), .text = term->text};
  } else if (term->kind == SY_TERM_DTYPE || term->kind == SY_TERM_FORMAT) {
    *arg = (sy_arg){.kind = SY_ARG_INT, .integer = term->kind == SY_TERM_DTYPE ? (int)term->dtype : (int)term->format};
  } else if (param->type == SY_PARAM_INT) {
    *arg = (sy_arg){.kind = SY_ARG_INT, .integer = setting(p, call->op, sy_whole(term))};
  } else if (param->type == SY_PARAM_FLOAT) {
    *arg = (sy_arg){.kind = SY_ARG_SCALAR, .fixed = true, .scalar = sy_term_real(sy_real_of(term)).number};
  } else {
    *arg = (sy_arg){.kind = SY_ARG_SCALAR, .scalar = term->number};
  }
}

static sy_call make_call(sy_player *p, const sy_aten_op *op, const sy_term *a) {
  const sy_schema *schema = op->schema;
  int64_t room = schema->count;
  for (int i = 0; i < schema->count; i++) room += a[i].kind == SY_TERM_LIST ? a[i].count : 0;
  bool in_place = schema->params[0].written && schema->has_results;
  sy_call call = {.op = op,
                  .name = schema->qualified_name,
                  .args = sy_player_alloc(p, room, sizeof(sy_arg)),
                  .ninputs = schema->count - schema->has_out,
                  .nargs = schema->count,
                  .first_target = schema->has_out ? schema->count - 1 : 0,
                  .ntargets = in_place || schema->has_out,
                  .default_float = p->default_float,
                  .capture = p->capture};
  if (op->contracts) call.precisions = p->precisions;
  for (int i = 0; call.args && i < schema->count; i++) convert(p, &schema->params[i], &a[i], &call, i);
  return call;
}

static sy_term take_result(sy_player *p, const sy_result *result) {
  if (!result->cell) return SY_NONE;
  return sy_player_hold(p, &(sy_tensor){result->cell, result->sizes, result->strides, 0, result->rank, result->dtype});
}

sy_term sy_play_lowering(sy_player *p, const sy_aten_op *op, const sy_term *a) {
  sy_call call = make_call(p, op, a);
  sy_term *items = sy_player_alloc(p, SY_MAX_RETURNS, sizeof *items);
  if (p->error || !items) return SY_NONE;
  sy_results results;
  sy_error *error = sy_aten_call(p->context, &call, &results);
  if (error) return sy_refuse_for(p, error);
  // NOLINTBEGIN(clang-analyzer-security.ArrayBound): a target is one of the arguments
  if (results.resize) {
    sy_term again[SY_MAX_INPUTS] = {0};
    memcpy(again, a, (size_t)op->schema->count * sizeof *a);
    sy_term *out = &again[call.first_target];
    *out = sy_player_empty(p, out->tensor.dtype, (sy_ints){results.items[0].rank, results.items[0].sizes}, SY_NO_INTS);
    return p->error ? SY_NONE : sy_play_lowering(p, op, again);
  }
  if (call.ntargets) return a[call.first_target];
  // NOLINTEND(clang-analyzer-security.ArrayBound)
  for (int i = 0; i < results.count; i++) items[i] = take_result(p, &results.items[i]);
  return results.count > 1 ? sy_term_list(results.count, items) : items[0];
}

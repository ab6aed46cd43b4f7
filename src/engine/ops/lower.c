// Hands a call to its lowering, with the arguments that the PyTorch binding would give it.
#include "engine/ops/player.h"

// Lowerings multiply sizes, strides and the like by one another without looking.
#define LARGEST_SETTING ((int64_t)INT32_MAX)

static int64_t setting(sy_player *p, const sy_engine_op *op, int64_t value) {
  if (!op->lowering->random && (value > LARGEST_SETTING || value < -LARGEST_SETTING))
    sy_refuse(p, SY_INVALID, "the integer %" PRId64 " is too large", value);
  return value;
}

static void convert_ints(sy_player *p, const sy_engine_op *op, const sy_term *term, sy_arg *arg) {
  sy_list list = sy_wholes(term);
  if (list.n > 2 * SY_MAX_TENSOR_RANK) sy_refuse(p, SY_INVALID, "a list of integers is too long");
  int64_t *ints = sy_player_room(p, list.n, sizeof *ints);
  for (int i = 0; ints && i < list.n; i++) ints[i] = setting(p, op, list.v[i]);
  *arg = (sy_arg){.kind = SY_ARG_INTS, .count = list.n, .ints = ints};
}

static void convert(sy_player *p, const sy_engine_op *op, char letter, const sy_term *term, sy_call *call, int place) {
  sy_arg *arg = &call->args[place];
  if (letter == '-' || sy_is_none(term)) return;
  if (letter == 'I') {
    convert_ints(p, op, term, arg);
  } else if (term->kind == SY_TERM_LIST) {
    *arg = (sy_arg){.kind = SY_ARG_LIST, .count = term->count, .first_item = call->nargs};
    for (int i = 0; i < term->count; i++) convert(p, op, 'T', &term->items[i], call, call->nargs++);
  } else if (term->kind == SY_TERM_TENSOR) {
    *arg = (sy_arg){.kind = SY_ARG_TENSOR, .written = letter == 'W', .tensor = term->tensor};
  } else if (term->kind == SY_TERM_TEXT) {
    *arg = (sy_arg){.kind = SY_ARG_STRING, .count = (int64_t)strlen(term->text), .text = term->text};
  } else if (letter == 'f') {
    *arg = (sy_arg){.kind = SY_ARG_SCALAR, .fixed = true, .scalar = sy_term_real(sy_real_of(term)).number};
  } else if (letter == 'n' || letter == 'X') {
    *arg = (sy_arg){.kind = SY_ARG_SCALAR, .scalar = term->number};
  } else {
    int64_t value = letter == 'd' ? term->dtype : letter == 'm' ? term->format : setting(p, op, sy_whole(term));
    *arg = (sy_arg){.kind = SY_ARG_INT, .integer = value};
  }
}

// An op that writes its first argument works in place, and one that writes its last has an out= tensor there.
static sy_call make_call(sy_player *p, const sy_engine_op *op, int count, const sy_term *a) {
  int64_t room = count;
  for (int i = 0; i < count; i++) room += a[i].kind == SY_TERM_LIST ? a[i].count : 0;
  const char *letters = op->row->letters;
  bool in_place = letters[0] == 'W', has_out = count > 1 && letters[strlen(letters) - 1] == 'W';
  sy_call call = {.op = op->lowering,
                  .name = op->label,
                  .args = sy_player_room(p, room, sizeof(sy_arg)),
                  .ninputs = count - has_out,
                  .nargs = count,
                  .first_target = has_out ? count - 1 : 0,
                  .ntargets = in_place || has_out,
                  .default_float = p->default_float,
                  .capture = p->capture};
  if (op->lowering->contracts) call.precisions = p->precisions;
  for (int i = 0; call.args && i < count; i++) {
    convert(p, op, *letters, &a[i], &call, i);
    letters += letters[1] == '?' ? 2 : 1;
  }
  return call;
}

static sy_term take_result(sy_player *p, const sy_result *result) {
  if (!result->cell) return SY_NONE;
  return sy_player_hold(p, &(sy_tensor){result->cell, result->sizes, result->strides, 0, result->rank, result->dtype});
}

sy_term sy_play_lowering(sy_player *p, const sy_engine_op *op, int count, const sy_term *a) {
  if (!op->lowering) return sy_refuse(p, SY_UNIMPLEMENTED, "it has no lowering");
  sy_call call = make_call(p, op, count, a);
  sy_term *items = sy_player_room(p, SY_MAX_RETURNS, sizeof *items);
  if (p->error || !items) return SY_NONE;
  sy_results results;
  sy_error *error = sy_aten_call(p->context, &call, &results);
  if (error) return sy_refuse_for(p, error);
  if (results.resize) {
    sy_term again[SY_MAX_INPUTS] = {0};
    memcpy(again, a, (size_t)count * sizeof *a);
    sy_term *out = &again[call.first_target];
    *out = sy_unwritten(p, out->tensor.dtype, (sy_ints){results.items[0].rank, results.items[0].sizes}, SY_NO_INTS);
    return p->error ? SY_NONE : sy_play_lowering(p, op, count, again);
  }
  if (call.ntargets) return a[call.first_target];
  for (int i = 0; i < results.count; i++) items[i] = take_result(p, &results.items[i]);
  return results.count > 1 ? sy_term_list(results.count, items) : items[0];
}

// The reductions of an argmax and an argmin, which work on pairs of a value and its index.
//
// Two plain reductions are several times faster than a region on pairs. The first finds the extreme, and the second the
// least index at which it stands.
#include <math.h>

#include "host/lower/ops.h"

enum { SHORTEST_ROW = 16, LONGEST_ROW = 1 << 30, DEEPEST_LOGIC = 8, LARGEST_REPEATED = 4 };

// The parameters of the region.
enum { LEFT, LEFT_INDEX, RIGHT, RIGHT_INDEX, PARAMETERS };

// The truth of a node that is logic over comparisons between the two values or between the two indices. Clears *known
// for any other.
static bool truth(const sy_node *node, const double *parameters, int depth, bool *known) {
  if (node->op == SY_OP_COMPARE) {
    const sy_node *a = node->args[0], *b = node->args[1];
    *known = *known && !sy_attr(node, SY_COMPARE_TOTAL) && a->op == SY_OP_PARAMETER && b->op == SY_OP_PARAMETER &&
             sy_attr(a, SY_INDEX) % 2 == sy_attr(b, SY_INDEX) % 2;
    return *known && sy_comparison_holds(node, parameters[sy_attr(a, SY_INDEX)], parameters[sy_attr(b, SY_INDEX)]);
  }
  *known &= depth < DEEPEST_LOGIC && (node->op == SY_OP_NOT || node->op == SY_OP_AND || node->op == SY_OP_OR);
  if (!*known) return false;
  const bool first = truth(node->args[0], parameters, depth + 1, known);
  if (node->op == SY_OP_NOT) return !first;
  const bool second = truth(node->args[1], parameters, depth + 1, known);
  return node->op == SY_OP_AND ? first && second : first || second;
}

// Whether result i of the region is its left parameter. Clears *known unless it is a choice between left and right.
static bool keeps_left(const sy_func *body, int i, const double *parameters, bool *known) {
  const sy_node *choice = body->results[i], *left = body->params[LEFT + i], *right = body->params[RIGHT + i];
  *known =
      *known && choice->op == SY_OP_SELECT &&
      ((choice->args[1] == left && choice->args[2] == right) || (choice->args[1] == right && choice->args[2] == left));
  return *known && truth(choice->args[0], parameters, 0, known) == (choice->args[1] == left);
}

// Whether the region keeps the first of the best values, where NaN is better than any number. Logic over comparisons
// can tell only which number is less and which is NaN, so two numbers and NaN show all that it does. Elements are
// combined in their order, so the left index is the lower one.
static bool keeps_first_best(const sy_node *node, sy_op op, bool value_is_used) {
  const double rising[] = {op == SY_OP_MINIMUM, op == SY_OP_MAXIMUM, NAN};
  const int count = sy_is_float(node->type.dtype) ? 3 : 2;
  bool known = true;
  for (int i = 0; i < count; i++) {
    for (int k = 0; k < count; k++) {
      const double parameters[PARAMETERS] = {rising[i], 0, rising[k], 1};
      const bool value = keeps_left(node->body, 0, parameters, &known),
                 index = keeps_left(node->body, 1, parameters, &known);
      known &= index == (i >= k) && (value == index || (i == k && !value_is_used));
    }
  }
  return known;
}

static bool counts_along_rows(const sy_value *x) {
  int64_t strides[SY_MAX_RANK] = {0};
  return x->expr->kind == SY_EXPR_IOTA && x->type.dtype == SY_I32 && x->expr->dtype == SY_I32 &&
         x->expr->view->at.offset == 0 && sy_layout_fit(&x->expr->view->layout, sy_type_dims(&x->type), strides) &&
         (strides[0] == 0 || x->type.dims[0] == 1) && strides[1] == 1;
}

// An op on the bits of two values of four bytes each, whatever their types.
static sy_expr *on_bits(sy_compiler *c, sy_op op, sy_dtype result, sy_expr *a, sy_expr *b) {
  return sy_expr_call(c, sy_vector_arithmetic(c->machine->kernels, op, SY_I32), result, 2, (sy_expr *[]){a, b});
}

static sy_expr *compared(sy_compiler *c, sy_direction direction, sy_expr *a, sy_expr *b) {
  return sy_expr_call(c, sy_vector_compare(c->machine->kernels, direction, a->dtype), SY_BOOL, 2, (sy_expr *[]){a, b});
}

// The two zeros are equal, so the sign of a float result must come from the element that was found. It travels as the
// lowest bit of the index.
static void reduce_in_two_passes(sy_compiler *c, sy_op op, bool with_sign, sy_value *values) {
  const int64_t rows = values->type.dims[0], length = values->type.dims[1];
  sy_limit_size(c, &values[0], LARGEST_REPEATED);
  sy_expr *x = sy_expr_as(c, values[0].expr, sy_compute_dtype(values[0].type.dtype));
  sy_value best = {sy_type_of(x->dtype, SY_INTS(rows)), sy_emit_reduction(c, op, x, rows, length, NULL)};
  const sy_move along_rows = {
      best.type, 2, {{.dim = 0, .size = rows, .step = 1}, {.dim = -1, .size = length, .step = 1}}};
  sy_expr *wins = compared(c, SY_EQ, x, sy_value_move(c, &best, &along_rows).expr);
  if (x->dtype == SY_F32) wins = sy_expr_arithmetic(c, SY_OP_OR, wins, compared(c, SY_NE, x, x));
  sy_array_view counter = {.dtype = SY_U8, .layout = sy_layout_line(rows, 0)};
  sy_layout_push(&counter.layout, length, 1 + with_sign);
  sy_expr *place = sy_expr_iota(c, &counter, SY_I32), *sign_place = sy_expr_int(c, SY_I32, 31);
  if (with_sign)
    place = on_bits(c, SY_OP_OR, SY_I32, place, on_bits(c, SY_OP_SHIFT_RIGHT_LOGICAL, SY_I32, x, sign_place));
  sy_expr *choices[] = {wins, place, sy_expr_int(c, SY_I32, INT32_MAX)};
  place = sy_expr_call(c, sy_vector_select(c->machine->kernels, sizeof(int32_t)), SY_I32, 3, choices);
  place = sy_emit_reduction(c, SY_OP_MINIMUM, place, rows, length, NULL);
  values[0].expr = best.expr;
  values[1].expr = place;
  if (!with_sign) return;
  values[0].expr = on_bits(c, SY_OP_OR, SY_F32, sy_expr_arithmetic(c, SY_OP_ABS, best.expr, NULL),
                           on_bits(c, SY_OP_SHIFT_LEFT, SY_I32, place, sign_place));
  values[1].expr = on_bits(c, SY_OP_SHIFT_RIGHT_LOGICAL, SY_I32, place, sy_expr_int(c, SY_I32, 1));
}

bool sy_reduce_to_extremes(sy_compiler *c, const sy_node *node, sy_value *values) {
  const sy_dtype dtype = values->type.dtype;
  const int64_t length = values->type.dims[1];
  if (node->nresults != 2 || length < SHORTEST_ROW || length >= LONGEST_ROW || !counts_along_rows(&values[1]) ||
      !(sy_is_kernel_dtype(dtype) || sy_is_integer(dtype))) {
    return false;
  }
  const bool value_is_used = sy_fact_of(c, node->results[0])->live;
  const sy_op op = keeps_first_best(node, SY_OP_MAXIMUM, value_is_used) ? SY_OP_MAXIMUM : SY_OP_MINIMUM;
  if (!keeps_first_best(node, op, value_is_used)) return false;
  reduce_in_two_passes(c, op, value_is_used && sy_is_float(dtype), values);
  return true;
}

// Turning a sort's comparator into integer keys, which are far cheaper to compare.
#include <math.h>

#include "host/compiler/lower.h"

enum { DEEPEST_KEY = 12 };

// Whether b is what a would be if it read the right-hand parameters in place of the left-hand ones.
static bool mirrors(const sy_node *a, const sy_node *b, int depth) {
  if (a->op != b->op || a->type.dtype != b->type.dtype || depth > DEEPEST_KEY) return false;
  if (a->op == SY_OP_CONSTANT) return a == b;
  if (a->op == SY_OP_PARAMETER)
    return sy_attr(a, SY_INDEX) % 2 == 0 && sy_attr(b, SY_INDEX) == sy_attr(a, SY_INDEX) + 1;
  if (!(sy_ops[a->op].traits & SY_POINTWISE)) return false;
  for (int i = 0; i < SY_MAX_ATTRS; i++) {
    if (a->attrs[i].n && sy_attr(a, i) != sy_attr(b, i)) return false;
  }
  for (int i = 0; i < a->nargs; i++) {
    if (!mirrors(a->args[i], b->args[i], depth + 1)) return false;
  }
  return true;
}

static sy_expr *as_key(sy_compiler *c, sy_expr *x, bool total, bool falling) {
  if (sy_is_float(x->dtype)) {
    // Adding zero makes the two zeros one key.
    if (!total) x = sy_expr_arithmetic(c, SY_OP_ADD, x, sy_expr_int(c, x->dtype, 0));
    x = sy_expr_total_order(c, x);
  }
  if (x->dtype == SY_U64) x = sy_expr_arithmetic(c, SY_OP_XOR, x, sy_expr_int(c, SY_U64, INT64_MIN));
  x = sy_expr_as(c, x, SY_I64);
  return falling ? sy_expr_arithmetic(c, SY_OP_NOT, x, NULL) : x;
}

// For f(a) < f(b) and f(a) > f(b), written either way round.
static sy_expr *keys_of_function(sy_compiler *c, const sy_node *test, sy_expr *const *sides) {
  if (test->op != SY_OP_COMPARE) return NULL;
  int64_t direction = sy_attr(test, SY_COMPARE_DIRECTION);
  bool swapped = !mirrors(test->args[0], test->args[1], 0);
  if ((direction != SY_LT && direction != SY_GT) || (swapped && !mirrors(test->args[1], test->args[0], 0))) return NULL;
  sy_expr **exprs = sy_expr_region(c, test->func, sides);
  if (!exprs) return NULL;
  return as_key(c, exprs[test->args[0]->id], sy_attr(test, SY_COMPARE_TOTAL), (direction == SY_GT) != swapped);
}

static bool compares_words(const sy_node *test, sy_direction direction) {
  return test->op == SY_OP_COMPARE && sy_attr(test, SY_COMPARE_DIRECTION) == direction &&
         test->args[0]->type.dtype == SY_U32 && mirrors(test->args[0], test->args[1], 0);
}

// For f(a) == f(b) ? g(a) < g(b) : f(a) < f(b), where f and g are the halves of a 64-bit number.
static sy_expr *keys_of_halves(sy_compiler *c, const sy_node *choice, sy_expr *const *sides) {
  if (choice->op != SY_OP_SELECT) return NULL;
  const sy_node *tie = choice->args[0], *low = choice->args[1], *high = choice->args[2];
  bool fits = compares_words(tie, SY_EQ) && compares_words(low, SY_LT) && compares_words(high, SY_LT) &&
              tie->args[0] == high->args[0];
  sy_expr **exprs = fits ? sy_expr_region(c, choice->func, sides) : NULL;
  if (!exprs) return NULL;
  sy_expr *upper = sy_expr_as(c, exprs[high->args[0]->id], SY_U64),
          *lower = sy_expr_as(c, exprs[low->args[0]->id], SY_U64);
  upper = sy_expr_arithmetic(c, SY_OP_SHIFT_LEFT, upper, sy_expr_int(c, SY_U64, 32));
  return as_key(c, sy_expr_arithmetic(c, SY_OP_OR, upper, lower), false, false);
}

// The truth of a node that is logic over comparisons of the first two parameters. Clears *known for any other.
static bool truth(const sy_node *node, const double *pair, int depth, bool *known) {
  if (node->op == SY_OP_COMPARE && !sy_attr(node, SY_COMPARE_TOTAL)) {
    sy_node *const *params = node->func->params;
    for (int i = 0; i < 2; i++) *known &= node->args[i] == params[0] || node->args[i] == params[1];
    double a = pair[node->args[0] == params[1]], b = pair[node->args[1] == params[1]];
    bool answers[] = {
        [SY_EQ] = a == b, [SY_NE] = a != b, [SY_LT] = a<b, [SY_LE] = a <= b, [SY_GT] = a> b, [SY_GE] = a >= b};
    return answers[sy_attr(node, SY_COMPARE_DIRECTION)];
  }
  *known &= depth < DEEPEST_KEY && (node->op == SY_OP_NOT || node->op == SY_OP_AND || node->op == SY_OP_OR);
  if (!*known) return false;
  bool first = truth(node->args[0], pair, depth + 1, known);
  if (node->op == SY_OP_NOT) return !first;
  bool second = truth(node->args[1], pair, depth + 1, known);
  return node->op == SY_OP_AND ? first && second : first || second;
}

// Such logic can tell only which number is less and which is NaN, so two numbers and NaN show all that it does. It has
// keys if it puts those three in a row, with NaN at one end.
static sy_expr *keys_of_logic(sy_compiler *c, const sy_func *body, sy_expr *x) {
  static const double samples[] = {0, 1, NAN};
  bool known = true, before[3][3];
  int places[3] = {0};
  for (int i = 0; i < 3; i++) {
    for (int k = 0; k < 3; k++) {
      before[i][k] = truth(body->results[0], (double[]){samples[i], samples[k]}, 0, &known);
      places[k] += before[i][k];
    }
  }
  int count = sy_is_float(x->dtype) ? 3 : 2;
  for (int i = 0; i < count; i++) {
    for (int k = 0; k < count; k++)
      known &= before[i][k] == (places[i] < places[k]) && (i == k || places[i] != places[k]);
  }
  if (!known) return NULL;
  sy_expr *key = as_key(c, x, false, before[1][0]);
  if (count == 2) return key;
  const sy_kernels *kernels = c->machine->kernels;
  x = sy_expr_as(c, x, sy_compute_dtype(x->dtype));
  sy_expr *is_number = sy_expr_call(c, sy_vector_compare(kernels, SY_EQ, x->dtype), SY_BOOL, 2, (sy_expr *[]){x, x});
  sy_expr *choices[] = {is_number, key, sy_expr_int(c, SY_I64, before[2][0] ? INT64_MIN : INT64_MAX)};
  return sy_expr_call(c, sy_vector_select(kernels, sizeof(int64_t)), SY_I64, 3, choices);
}

sy_expr *sy_sort_keys(sy_compiler *c, const sy_func *comparator, sy_expr *const *sides) {
  sy_expr *keys = keys_of_function(c, comparator->results[0], sides);
  if (!keys) keys = keys_of_halves(c, comparator->results[0], sides);
  return keys ? keys : keys_of_logic(c, comparator, sides[0]);
}

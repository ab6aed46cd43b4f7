// sort. Integer keys are far cheaper to compare than a region is to run, so the comparator becomes keys if it has the
// form f(a) < f(b), if it compares two 32-bit words in turn, or if it only orders numbers and NaN.
#include <math.h>

#include "host/exec/ops/sort.h"
#include "host/fusion/pointwise.h"
#include "host/fusion/region.h"
#include "host/lower/ops.h"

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
    return sy_comparison_holds(node, pair[node->args[0] == params[1]], pair[node->args[1] == params[1]]);
  }
  *known &= depth < DEEPEST_KEY && (node->op == SY_OP_NOT || node->op == SY_OP_AND || node->op == SY_OP_OR);
  if (!*known) return false;
  bool first = truth(node->args[0], pair, depth + 1, known);
  if (node->op == SY_OP_NOT) return !first;
  bool second = truth(node->args[1], pair, depth + 1, known);
  return node->op == SY_OP_AND ? first && second : first || second;
}

// Logic over comparisons can tell only which number is less and which is NaN, so two numbers and NaN show all that it
// does. It has keys if it puts those three in a strict order, with NaN at one end.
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

// Returns i64 keys that rise in the comparator's order, or NULL. `sides` has each operand twice, as the comparator
// does.
static sy_expr *sort_keys(sy_compiler *c, const sy_func *comparator, sy_expr *const *sides) {
  sy_expr *keys = keys_of_function(c, comparator->results[0], sides);
  if (!keys) keys = keys_of_halves(c, comparator->results[0], sides);
  return keys ? keys : keys_of_logic(c, comparator, sides[0]);
}

// How far along `dim` the results are read.
static int64_t wanted_length(const sy_compiler *c, const sy_node *node, int dim) {
  int64_t wanted = 1;
  for (int i = 0; i < node->nresults; i++) {
    const sy_fact *fact = sy_fact_of(c, node->results[i]);
    if (!fact->uses) continue;
    const sy_node *user = node->func->nodes[fact->last_user];
    if (fact->uses > 1 || user->op != SY_OP_SLICE) return node->type.dims[dim];
    wanted = sy_max64(wanted, user->attrs[SY_SLICE_LIMIT].v[dim]);
  }
  return wanted;
}

void sy_lower_sort(sy_compiler *c, const sy_node *node) {
  int n = node->nresults, rank = node->type.rank, dim = (int)sy_attr(node, SY_DIM);
  int64_t count = sy_type_count(&node->type), swap[SY_MAX_RANK];
  for (int d = 0; d < rank; d++) swap[d] = d == dim ? rank - 1 : d == rank - 1 ? dim : d;
  sy_sort_step *s = SY_NEW(c, sy_sort_step, 1);
  *s = (sy_sort_step){n, SY_KEEP(c, int, n), count / node->type.dims[dim], .length = node->type.dims[dim]};
  s->wanted = wanted_length(c, node, dim);
  sy_address *operands = SY_NEW(c, sy_address, 2 * n + 2);
  sy_expr **sides = SY_NEW(c, sy_expr *, 2 * n);
  sy_dtype *dtypes = SY_NEW(c, sy_dtype, 2 * n);
  for (int64_t i = 0; i < n; i++) {
    sy_dtype dtype = node->args[i]->type.dtype;
    sy_move move = sy_move_transpose(&node->type, (sy_ints){rank, swap});
    sy_value rows = sy_value_move(c, sy_value_of(c, node->args[i]), &move);
    sy_array_view in = sy_value_dense_view(c, &rows, dtype);
    sy_array_view out = dim == rank - 1 ? sy_dense_destination(c, node->results[i]) : sy_temporary(c, dtype, count);
    if (sy_fact_of(c, node->results[i])->live) operands[1 + i] = out.at;
    operands[1 + n + i] = in.at;
    sides[2 * i] = sides[2 * i + 1] = sy_expr_load(c, &in);
    dtypes[2 * i] = dtypes[2 * i + 1] = dtype;
    s->widths[i] = sy_dtype_bytes(dtype);
    move = sy_move_transpose(&rows.type, (sy_ints){rank, swap});
    sy_move_view(c, &out, &move);
    sy_set_loaded(c, node->results[i], &out);
  }
  sy_value keys = {sy_type_of(SY_I64, SY_INTS(count)), sort_keys(c, node->body, sides)};
  s->keyed = keys.expr != NULL;
  s->held = s->keyed ? sy_min64(s->length, 2 * s->wanted) : s->length;
  if (s->keyed) {
    operands[1 + n + n] = sy_value_dense_view(c, &keys, SY_I64).at;
  } else {
    s->routine = sy_routine_of_region(c, node->body, dtypes, (sy_dtype[]){SY_BOOL}, &s->constants);
  }
  double nanoseconds =
      s->keyed ? (double)count + 40.0 * (double)(s->rows * sy_min64(s->length, 8 * s->wanted)) : 300.0 * (double)count;
  s->rows_per_tile = sy_items_per_tile(s->rows, nanoseconds);
  int64_t workers = s->rows_per_tile < s->rows ? sy_pool_threads(c->machine->pool) : 1;
  operands[0] = sy_step_scratch(c, (size_t)(workers * 2 * s->held) * sizeof(sy_sort_entry));
  sy_draft_step *step = sy_emit(c, sy_run_sort, s, sizeof *s, 1 + n, 2 * n + 2, nanoseconds);
  memcpy(step->operands, operands, (size_t)step->noperands * sizeof *operands);
}

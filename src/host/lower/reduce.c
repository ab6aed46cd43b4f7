// reduce and reduce_window.
//
// A region that is one known operator runs as a reduction loop. Any other is applied to neighbouring pairs of whole
// arrays until one is left, so that it too runs through the vector primitives. A window of up to nine taps is one
// pointwise expression, and a larger one is a reduction over a view of the windows. Prefix windows, as in cumsum, take
// linear time.
#include <math.h>

#include "host/exec/ops/scan.h"
#include "host/fusion/region.h"
#include "host/lower/ops.h"

enum { SHORT_RUN = 16, FEW_TAPS = 9 };

// The operands of one reduction, all of one shape.
typedef struct reducer {
  sy_compiler *c;
  const sy_node *node;
  int n;
  sy_value *values;
} reducer;

static reducer open_reducer(sy_compiler *c, const sy_node *node) {
  sy_require_real(c, node);
  reducer r = {c, node, node->nresults, SY_NEW(c, sy_value, node->nresults)};
  for (int i = 0; i < r.n; i++) r.values[i] = *sy_operand(c, node, i);
  return r;
}

static sy_expr *initial(const reducer *r, int i) { return sy_operand(r->c, r->node, r->n + i)->expr; }

// The type that partial results are kept in.
static sy_dtype partial_dtype(const reducer *r, int i) {
  sy_dtype dtype = r->node->results[i]->type.dtype;
  return sy_is_kernel_dtype(dtype) ? SY_F32 : dtype;
}

// The region's operator if it is a single one that has a reduction primitive, and otherwise SY_OP_COUNT.
static sy_op operator_of(const reducer *r) {
  sy_op op = sy_operator_of(r->node);
  return op != SY_OP_COUNT && sy_vector_fold(r->c->machine->kernels, op, partial_dtype(r, 0)) ? op : SY_OP_COUNT;
}

static bool starts_neutral(const reducer *r) {
  const void *element = sy_expr_scalar(initial(r, 0));
  if (!element) return false;
  double value = sy_load_double(initial(r, 0)->dtype, element);
  switch (operator_of(r)) {
  case SY_OP_ADD:
  case SY_OP_OR:
  case SY_OP_XOR: return value == 0;
  case SY_OP_MULTIPLY: return value == 1;
  case SY_OP_MAXIMUM: return value == -INFINITY;
  case SY_OP_MINIMUM: return value == INFINITY;
  default: return false;
  }
}

// Combines the initial values with the reduced ones, and sets the node's results. The reduced values are NULL if there
// was nothing to reduce.
static void finish(const reducer *r) {
  sy_expr **sides = SY_NEW(r->c, sy_expr *, 2 * r->n);
  for (int i = 0; i < r->n; i++) {
    sides[i] = sy_expr_as(r->c, initial(r, i), r->node->results[i]->type.dtype);
    sides[r->n + i] = r->values[i].expr;
  }
  sy_expr **results = !sides[r->n]        ? sides
                      : starts_neutral(r) ? sides + r->n
                                          : sy_apply_region(r->c, r->node->body, sides, sy_type_count(&r->node->type));
  for (int i = 0; i < r->n; i++) sy_value_of(r->c, r->node->results[i])->expr = results[i];
}

// A strided selection of the entries along dimension 1.
typedef struct span {
  int64_t start, step;
} span;

// Stores the region's results for values[left] and values[right] to arrays[to], which fit the given type.
static void combine_spans(const reducer *r, int64_t count, span left, span right, const sy_array_view *arrays,
                          const sy_type *type, span to) {
  if (count == 0) return;
  sy_expr **sides = SY_NEW(r->c, sy_expr *, 2 * r->n);
  sy_array_view *places = SY_NEW(r->c, sy_array_view, r->n);
  for (int i = 0; i < r->n; i++) {
    sy_move move = sy_move_slice(&r->values[i].type, 1, left.start, count, left.step);
    sides[i] = sy_value_move(r->c, &r->values[i], &move).expr;
    move = sy_move_slice(&r->values[i].type, 1, right.start, count, right.step);
    sides[r->n + i] = sy_value_move(r->c, &r->values[i], &move).expr;
    move = sy_move_slice(type, 1, to.start, count, to.step);
    places[i] = arrays[i];
    sy_move_view(r->c, &places[i], &move);
  }
  int64_t elements = sy_type_count(type) / type->dims[1] * count;
  sy_emit_stores(r->c, r->n, places, sy_apply_region(r->c, r->node->body, sides, elements));
}

// Combines pairs of entries, which takes [results, length] to [results, length / 2, rounded up].
static void halve(reducer *r) {
  sy_compiler *c = r->c;
  sy_type type = r->values[0].type;
  int64_t length = type.dims[1];
  type.dims[1] = sy_ceil_div(length, 2);
  sy_array_view *halves = SY_NEW(c, sy_array_view, r->n);
  for (int i = 0; i < r->n; i++) halves[i] = sy_temporary(c, partial_dtype(r, i), sy_type_count(&type));
  combine_spans(r, length / 2, (span){0, 2}, (span){1, 2}, halves, &type, (span){0, 1});
  for (int i = 0; i < r->n; i++) {
    if (length % 2) {
      sy_move odd = sy_move_slice(&r->values[i].type, 1, length - 1, 1, 1);
      sy_move last = sy_move_slice(&type, 1, length / 2, 1, 1);
      sy_array_view place = halves[i];
      sy_move_view(c, &place, &last);
      sy_emit_store(c, &place, sy_value_move(c, &r->values[i], &odd).expr);
    }
    type.dtype = halves[i].dtype;
    r->values[i] = sy_value_load(c, &type, &halves[i]);
  }
}

// The values hold `length` neighbouring elements for each result.
static void reduce_rows(reducer *r, int64_t length) {
  int64_t results = sy_type_count(&r->node->type);
  for (int i = 0; i < r->n; i++) r->values[i] = sy_value_reshape(&r->values[i], SY_INTS(results, length));
  sy_op op = operator_of(r);
  if (length > 0 && op != SY_OP_COUNT) {
    const sy_array_view *destination = starts_neutral(r) ? sy_fact_of(r->c, r->node)->destination : NULL;
    r->values[0].expr = sy_emit_reduction(r->c, op, sy_expr_as(r->c, r->values[0].expr, partial_dtype(r, 0)), results,
                                          length, destination);
  } else if (!sy_reduce_to_extremes(r->c, r->node, r->values)) {
    // The first halving reads each expression twice, so the expressions are limited to half the usual size.
    for (int i = 0; i < r->n && length > 0; i++)
      sy_limit_size(r->c, &r->values[i], 1 + SY_LARGEST_EXPRESSION / r->n / 2);
    while (r->values[0].type.dims[1] > 1) halve(r);
  }
  finish(r);
}

void sy_lower_reduce(sy_compiler *c, const sy_node *node) {
  reducer r = open_reducer(c, node);
  const sy_type *from = &node->args[0]->type;
  int64_t order[SY_MAX_RANK];
  int count = 0;
  for (int reduced = 0; reduced < 2; reduced++) {
    for (int d = 0; d < from->rank; d++) {
      if (sy_ints_contain(node->attrs[SY_DIMS], d) == reduced) order[count++] = d;
    }
  }
  sy_move move = sy_move_transpose(from, (sy_ints){count, order});
  for (int i = 0; i < r.n; i++) r.values[i] = sy_value_move(c, &r.values[i], &move);
  reduce_rows(&r, sy_type_count(from) / sy_type_count(&node->type));
}

static sy_value padded_for_windows(sy_compiler *c, sy_value *x, sy_expr *filler, const sy_node *node) {
  int skipped = x->type.rank - node->attrs[SY_WINDOW_STRIDES].n;
  sy_padding padding = {0};
  for (int64_t d = 0; skipped + d < x->type.rank; d++) {
    padding.low[skipped + d] = node->attrs[SY_WINDOW_PADDING].v[2 * d];
    padding.high[skipped + d] = node->attrs[SY_WINDOW_PADDING].v[2 * d + 1];
    padding.interior[skipped + d] = node->attrs[SY_WINDOW_BASE_DILATIONS].v[d] - 1;
  }
  return sy_padded(c, x, filler, &padding, NULL);
}

sy_expr *sy_windows(sy_compiler *c, sy_value *x, sy_expr *filler, const sy_node *node, sy_ints sizes) {
  int skipped = x->type.rank - sizes.n;
  sy_value padded = padded_for_windows(c, x, filler, node);
  if (padded.expr->uniform) return padded.expr;
  int64_t strides[SY_MAX_RANK];
  sy_array_view view = sy_value_strided_view(c, &padded, sy_stored_dtype(&padded), strides);
  sy_layout taps = {0};
  view.layout.n = 0;
  for (int d = 0; d < skipped; d++) sy_layout_push(&view.layout, padded.type.dims[d], strides[d]);
  for (int d = 0; d < sizes.n; d++) {
    int64_t step = node->attrs[SY_WINDOW_STRIDES].v[d], dilation = node->attrs[SY_WINDOW_DILATIONS].v[d];
    int64_t positions = (padded.type.dims[skipped + d] - (sizes.v[d] - 1) * dilation - 1) / step + 1;
    if (positions > 1) sy_layout_push(&view.layout, positions, strides[skipped + d] * step);
    if (sizes.v[d] > 1) sy_layout_push(&taps, sizes.v[d], strides[skipped + d] * dilation);
  }
  if (!sy_layout_append(&view.layout, &taps)) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "%s: the array and its window have more than %d dimensions above 1",
                                  sy_ops[node->op].name, SY_MAX_RANK));
  }
  return sy_expr_load(c, &view);
}

// The dimension along which each window is all that comes before it (or after it, if *backward), or -1.
static int scanned_dim(const sy_node *node, bool *backward) {
  int found = -1;
  for (int64_t d = 0; d < node->type.rank; d++) {
    int64_t size = node->attrs[SY_WINDOW_SIZES].v[d];
    int64_t low = node->attrs[SY_WINDOW_PADDING].v[2 * d], high = node->attrs[SY_WINDOW_PADDING].v[2 * d + 1];
    if (node->attrs[SY_WINDOW_STRIDES].v[d] != 1 || node->attrs[SY_WINDOW_BASE_DILATIONS].v[d] != 1 ||
        node->attrs[SY_WINDOW_DILATIONS].v[d] != 1 || low + high != size - 1 || (low && high)) {
      return -1;
    }
    if (size == 1) continue;
    if (found >= 0 || size < node->type.dims[d]) return -1;
    found = (int)d;
    *backward = high > 0;
  }
  return found;
}

static void sum_along_rows(reducer *r, int64_t rows, int64_t length, bool backward) {
  const sy_dtype dtype = partial_dtype(r, 0);
  const double nanoseconds = 0.5 * (double)(rows * length);
  const sy_running_sums sums = {dtype, rows, sy_items_per_tile(rows, nanoseconds), length, backward};
  const bool direct = dtype == r->node->type.dtype && starts_neutral(r);
  const sy_array_view out = direct ? sy_dense_destination(r->c, r->node) : sy_temporary(r->c, dtype, rows * length);
  const sy_expr *x = r->values[0].expr;
  const bool in_memory =
      x->kind == SY_EXPR_LOAD && !x->uniform && x->dtype == dtype && sy_layout_is_dense(&x->view->layout);
  if (!in_memory) sy_emit_store(r->c, &out, r->values[0].expr);
  sy_running_sums *params = memcpy(SY_NEW(r->c, sy_running_sums, 1), &sums, sizeof sums);
  sy_draft_step *step = sy_emit(r->c, sy_run_running_sums, params, sizeof sums, 1, 2, nanoseconds);
  step->operands[0] = out.at;
  step->operands[1] = in_memory ? x->view->at : out.at;
  r->values[0].expr = sy_expr_load(r->c, &out);
  finish(r);
}

// Prefix reductions in place, by a sweep up a binary tree and one down it: linear work, and pairwise rounding.
static void scan(reducer *r, int dim, bool backward) {
  const sy_type *shape = &r->node->type;
  int64_t length = shape->dims[dim], outer = sy_product(dim, shape->dims);
  sy_type type = sy_type_of(SY_F32, SY_INTS(outer, length, sy_type_count(shape) / (outer * length)));
  const int64_t inner = type.dims[2];
  const sy_dtype dtype = partial_dtype(r, 0);
  if (inner == 1 && operator_of(r) == SY_OP_ADD && (dtype == SY_F32 || dtype == SY_I32 || dtype == SY_I64)) {
    sum_along_rows(r, outer, length, backward);
    return;
  }
  // An array with many short runs is transposed, so that each sweep works on long contiguous runs.
  bool transposed = inner < SHORT_RUN && outer >= SHORT_RUN;
  sy_layout sideways = sy_layout_line(outer, inner);
  sy_layout_push(&sideways, length, outer * inner);
  sy_layout_push(&sideways, inner, 1);
  sy_array_view *arrays = SY_NEW(r->c, sy_array_view, r->n);
  for (int i = 0; i < r->n; i++) {
    bool direct = !transposed && r->n == 1 && partial_dtype(r, i) == shape->dtype && starts_neutral(r);
    type.dtype = partial_dtype(r, i);
    arrays[i] = direct ? sy_dense_destination(r->c, r->node) : sy_temporary(r->c, type.dtype, sy_type_count(&type));
    if (transposed) arrays[i].layout = sideways;
    sy_emit_store(r->c, &arrays[i], r->values[i].expr);
    r->values[i] = sy_value_load(r->c, &type, &arrays[i]);
  }
  int64_t reach = 1;
  for (bool rising = true; reach > 0; reach = rising ? reach * 2 : reach / 2) {
    rising &= 2 * reach <= length;
    int64_t first = (rising ? 2 : 3) * reach - 1, count = sy_ceil_div(sy_max64(0, length - first), 2 * reach);
    if (backward) first = length - 1 - first - (count - 1) * 2 * reach;
    span own = {first, 2 * reach}, other = {backward ? first + reach : first - reach, 2 * reach};
    combine_spans(r, count, backward ? own : other, backward ? other : own, arrays, &type, own);
  }
  finish(r);
}

// The element at one place in each window.
static sy_expr *tap_of(const reducer *r, sy_value *padded, int64_t tap) {
  const sy_ints *attrs = r->node->attrs;
  sy_move move = sy_move_none(&padded->type);
  for (int d = move.rank - 1; d >= 0; tap /= attrs[SY_WINDOW_SIZES].v[d--]) {
    sy_pick *pick = &move.picks[d];
    pick->start = tap % attrs[SY_WINDOW_SIZES].v[d] * attrs[SY_WINDOW_DILATIONS].v[d];
    pick->size = r->node->type.dims[d];
    pick->step = pick->size > 1 ? attrs[SY_WINDOW_STRIDES].v[d] : 1;
  }
  return sy_value_move(r->c, padded, &move).expr;
}

// A small window is a pointwise expression of its taps. Unless windows overlap, their input need not be in memory.
static void combine_taps(reducer *r, int64_t taps) {
  sy_compiler *c = r->c;
  const int64_t count = sy_type_count(&r->node->type);
  sy_expr **sides = SY_NEW(c, sy_expr *, 2 * r->n);
  for (int i = 0; i < r->n; i++) {
    r->values[i] = padded_for_windows(c, sy_operand(c, r->node, i), initial(r, i), r->node);
    bool overlap = count * taps > sy_type_count(&r->values[i].type);
    sy_limit_size(c, &r->values[i], overlap ? 1 : 1 + SY_LARGEST_EXPRESSION / 4 / (int)taps / r->n);
    sides[i] = tap_of(r, &r->values[i], 0);
  }
  for (int64_t tap = 1; tap < taps; tap++) {
    for (int i = 0; i < r->n; i++) sides[r->n + i] = tap_of(r, &r->values[i], tap);
    memcpy(sides, sy_apply_region(c, r->node->body, sides, count), (size_t)r->n * sizeof(sy_expr *));
  }
  for (int i = 0; i < r->n; i++) r->values[i].expr = sides[i];
  finish(r);
  for (int i = 0; i < r->n; i++) {
    sy_fact *fact = sy_fact_of(c, r->node->results[i]);
    fact->shared = fact->nconsumers > 1;
  }
}

void sy_lower_reduce_window(sy_compiler *c, const sy_node *node) {
  reducer r = open_reducer(c, node);
  bool backward = false;
  int dim = scanned_dim(node, &backward);
  if (dim >= 0) {
    scan(&r, dim, backward);
    return;
  }
  sy_ints sizes = node->attrs[SY_WINDOW_SIZES];
  int64_t taps = sy_product(sizes.n, sizes.v);
  if (taps <= FEW_TAPS && taps * node->body->nnodes <= SY_LARGEST_EXPRESSION / 2) {
    combine_taps(&r, taps);
    return;
  }
  for (int i = 0; i < r.n; i++) r.values[i].expr = sy_windows(c, &r.values[i], initial(&r, i), node, sizes);
  reduce_rows(&r, taps);
}

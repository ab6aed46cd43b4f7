#include "host/patterns/subterm.h"

#include <math.h>

enum { MOST_MOVES = 16, MOST_MERGED = 4, DEEPEST_NUMBER = 8 };

sy_subterm sy_root_subterm(const sy_rewriter *r) {
  sy_subterm t = {.node = r->root, .sizes = r->sizes};
  for (int d = 0; d < r->root->type.rank; d++) t.axes[d] = r->root->type.dims[d] > 1 ? d : SY_NO_AXIS;
  return t;
}

static int merged(int outer, int inner) { return (outer + 1) * SY_AXES + inner; }

static int list_merged(int name, int *axes, int count) {
  if (name < 0) return count;
  count = list_merged(name / SY_AXES - 1, axes, count);
  axes[count] = name % SY_AXES;
  return count + 1;
}

// The term's axes from the outermost in, and how many there are.
static int list_axes(const sy_subterm *t, int axes[SY_AXES]) {
  int count = 0;
  for (int d = 0; d < t->node->type.rank; d++) count = list_merged(t->axes[d], axes, count);
  return count;
}

// Names the dimensions of a reshape's operand after the root's axes. Returns false if the reshape cuts an axis.
static bool names_reshaped(const sy_subterm *t, sy_subterm *source) {
  const sy_type *from = &source->node->type;
  int axes[SY_AXES] = {0};
  const int count = list_axes(t, axes);
  for (int d = 0, next = 0; d < from->rank; d++) {
    int64_t size = 1;
    source->axes[d] = SY_NO_AXIS;
    for (int parts = 0; size < from->dims[d] && next < count && parts < MOST_MERGED; parts++) {
      size *= t->sizes[axes[next]];
      source->axes[d] = merged(source->axes[d], axes[next++]);
    }
    if (size != from->dims[d]) return false;
  }
  return true;
}

static bool step_back(sy_subterm *t, bool through_roundings) {
  const sy_node *node = t->node;
  if (node->nargs != 1) return false;
  sy_subterm source = *t;
  source.node = node->args[0];
  const sy_type *from = &source.node->type;
  const int64_t *dims = node->attrs[SY_DIMS].v;
  switch (node->op) {
  case SY_OP_BROADCAST:
    for (int d = 0; d < from->rank; d++) source.axes[d] = from->dims[d] > 1 ? t->axes[dims[d]] : SY_NO_AXIS;
    break;
  case SY_OP_TRANSPOSE:
    for (int d = 0; d < from->rank; d++) source.axes[dims[d]] = t->axes[d];
    break;
  case SY_OP_RESHAPE:
    if (!names_reshaped(t, &source)) return false;
    break;
  case SY_OP_CONVERT:
    if (!sy_is_kernel_dtype(from->dtype) || !sy_is_kernel_dtype(node->type.dtype)) return false;
    if (node->type.dtype != SY_F32 && !through_roundings) return false;
    break;
  default: return false;
  }
  *t = source;
  return true;
}

static sy_subterm traced(sy_subterm t, bool through_roundings) {
  int moves = 0;
  while (moves < MOST_MOVES && step_back(&t, through_roundings)) moves++;
  return t;
}

sy_subterm sy_subterm_source(sy_subterm t) { return traced(t, false); }

sy_subterm sy_subterm_operand(sy_subterm t, int i) {
  t.node = t.node->args[i];
  return sy_subterm_source(t);
}

bool sy_subterm_is(sy_subterm *t, sy_op op) {
  const sy_subterm found = traced(*t, true);
  if (found.node->op == op) *t = found;
  return found.node->op == op;
}

bool sy_subterm_same(sy_subterm a, sy_subterm b) {
  a = traced(a, true);
  b = traced(b, true);
  return a.node == b.node && !memcmp(a.axes, b.axes, (size_t)a.node->type.rank * sizeof *a.axes);
}

sy_axes sy_subterm_axes(sy_subterm t) {
  int list[SY_AXES] = {0};
  sy_axes axes = 0;
  for (int i = list_axes(&t, list) - 1; i >= 0; i--) axes |= sy_axis_bit(list[i]);
  return axes;
}

// Programs work out such numbers as 1 / sqrt(depth) and length - 0 for themselves.
static double number_of(const sy_node *node, int depth) {
  const sy_dtype dtype = node->type.dtype;
  if (sy_is_complex(dtype) || depth > DEEPEST_NUMBER || sy_type_count(&node->type) == 0) return NAN;
  if (node->op == SY_OP_CONSTANT)
    return node->splat || sy_type_count(&node->type) == 1 ? sy_load_double(dtype, node->data) : NAN;
  const bool moves = node->op == SY_OP_RESHAPE || sy_is_view_op(node);
  const bool compares = node->op == SY_OP_COMPARE && sy_attr(node, SY_COMPARE_DIRECTION) == SY_GT &&
                        !sy_attr(node, SY_COMPARE_TOTAL) && sy_is_float(node->args[0]->type.dtype);
  if (!moves && !compares && !(sy_is_kernel_dtype(dtype) && (sy_ops[node->op].traits & SY_POINTWISE))) return NAN;
  double x = number_of(node->args[0], depth + 1);
  if (moves || isnan(x)) return x;
  const double y = node->nargs == 2 ? number_of(node->args[1], depth + 1) : 0;
  switch (node->op) {
  case SY_OP_COMPARE: return isnan(y) ? y : (double)(x > y);
  case SY_OP_CONVERT: break;
  case SY_OP_NEGATE: x = -x; break;
  case SY_OP_SQRT: x = sqrt(x); break;
  case SY_OP_RSQRT: x = 1 / sqrt(x); break;
  case SY_OP_SUBTRACT: x -= y; break;
  case SY_OP_MULTIPLY: x *= y; break;
  case SY_OP_DIVIDE: x /= y; break;
  default: return NAN;
  }
  float rounded;
  sy_store_double(dtype, x, &rounded);
  return sy_load_double(dtype, &rounded);
}

double sy_subterm_number(sy_subterm t) { return number_of(t.node, 0); }

double sy_subterm_take_number(sy_subterm *t, sy_op op) {
  sy_subterm found = *t;
  if (!sy_subterm_is(&found, op)) return NAN;
  for (int side = 1; side >= !(sy_ops[op].traits & SY_COMMUTES); side--) {
    const double number = number_of(found.node->args[side], 0);
    if (isnan(number)) continue;
    *t = sy_subterm_operand(found, 1 - side);
    return number;
  }
  return NAN;
}

const sy_node *sy_subterm_take_reduction(const sy_rewriter *r, sy_subterm *t, sy_op op, int axis) {
  sy_subterm found = *t;
  if (axis < 0 || !sy_subterm_is(&found, SY_OP_REDUCE) || sy_subterm_axes(found) & sy_axis_bit(axis)) return NULL;
  const sy_node *node = found.node;
  if (sy_operator_of(node) != op || number_of(node->args[1], 0) != (op == SY_OP_ADD ? 0 : -INFINITY)) return NULL;
  sy_subterm source = {.node = node->args[0], .sizes = r->sizes};
  int kept = 0, reduced = 0;
  for (int d = 0; d < source.node->type.rank; d++) {
    const int64_t size = source.node->type.dims[d];
    if (!sy_ints_contain(node->attrs[SY_DIMS], d)) {
      source.axes[d] = found.axes[kept++];
    } else if (size == 1) {
      source.axes[d] = SY_NO_AXIS;
    } else {
      if (reduced++ || size != r->sizes[axis]) return NULL;
      source.axes[d] = axis;
    }
  }
  if (!reduced) return NULL;
  *t = sy_subterm_source(source);
  return node;
}

sy_arrangement sy_root_arrangement(const sy_rewriter *r) {
  const sy_subterm root = sy_root_subterm(r);
  sy_arrangement order = {.rank = r->root->type.rank};
  for (int d = 0; d < order.rank; d++) order.dims[d][0] = sy_axis_bit(root.axes[d]);
  return order;
}

// An arrangement with one dimension for each axis.
typedef struct unfolded {
  int names[SY_MAX_RANK];
  sy_type axes, dims;
} unfolded;

static unfolded unfold(const sy_rewriter *r, const sy_arrangement *order, sy_axes wanted) {
  unfolded u = {.dims.rank = order->rank};
  for (int d = 0; d < order->rank; d++) {
    u.dims.dims[d] = 1;
    for (int part = 0; part < 2 && (order->dims[d][0] | order->dims[d][1]) & wanted; part++) {
      for (int axis = 0; axis < SY_AXES; axis++) {
        if (!(order->dims[d][part] & sy_axis_bit(axis))) continue;
        u.names[u.axes.rank] = axis;
        u.dims.dims[d] *= u.axes.dims[u.axes.rank++] = r->sizes[axis];
      }
    }
  }
  return u;
}

// The elements of x lie in the order of these axes.
static sy_node *rearranged(const sy_rewriter *r, sy_node *x, int rank, const int *axes, const unfolded *to) {
  int64_t sizes[SY_MAX_RANK], places[SY_MAX_RANK], order[SY_MAX_RANK];
  int placed = 0;
  for (int d = 0; d < rank; d++) sizes[d] = r->sizes[axes[d]];
  for (int place = 0; place < to->axes.rank; place++) {
    for (int d = 0; d < rank; d++) {
      if (axes[d] != to->names[place]) continue;
      order[placed] = d;
      places[placed++] = place;
    }
  }
  x = sy_transpose(sy_reshape(x, (sy_ints){rank, sizes}), (sy_ints){placed, order});
  return sy_reshape(sy_broadcast(x, sy_type_dims(&to->axes), (sy_ints){placed, places}), sy_type_dims(&to->dims));
}

sy_node *sy_arrange(sy_rewriter *r, sy_subterm t, const sy_arrangement *to, sy_axes wanted) {
  const unfolded u = unfold(r, to, wanted);
  int axes[SY_AXES] = {0};
  return rearranged(r, sy_copy_of(r, t.node), list_axes(&t, axes), axes, &u);
}

sy_node *sy_as_root(sy_rewriter *r, sy_node *x, const sy_arrangement *from) {
  const sy_arrangement order = sy_root_arrangement(r);
  const unfolded own = unfold(r, from, ~0U), root = unfold(r, &order, ~0U);
  return sy_convert(rearranged(r, x, own.axes.rank, own.names, &root), r->root->type.dtype);
}

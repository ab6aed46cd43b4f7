// The rules for softmax and attention.
//
// A softmax is e / sum(e) with e = exp(x - max(x)). Attention is a product, that softmax over any dimension, and a
// second product, with heads and tokens in any order, and with grouped or shared key heads. Its scores may have
// constant scales, up to four biases, and then selects that share one fill value. A comparison of two iotas that lets
// query i see keys 0 to i needs no mask in memory.
//
// Attention stays plain ops if it has dropout, capped scores, a scale that is not constant, a bias after a select, or a
// reshape that cuts the batch of its products.
#include <math.h>

#include "host/core/signatures.h"
#include "host/patterns/rules.h"
#include "ir/core/composites.h"

enum { KEYS = SY_INNER_AXIS, DEPTH };
enum { MOST_PARTS = 4, DEEPEST = 8 };
// Up to this many queries for each key, two matmuls read k and v once with no packing, and the scores are small.
enum { FEW_QUERIES = 4 };

// If *t is a softmax that subtracts the maximum, *t becomes its input. Gives that maximum, or NULL.
static const sy_node *take_softmax(const sy_rewriter *r, sy_subterm *t, int axis) {
  if (!sy_subterm_is(t, SY_OP_DIVIDE)) return NULL;
  sy_subterm powers = sy_subterm_operand(*t, 0), sum = sy_subterm_operand(*t, 1);
  if (!sy_subterm_is(&powers, SY_OP_EXP) || !sy_subterm_take_reduction(r, &sum, SY_OP_ADD, axis)) return NULL;
  sy_subterm shifted = sy_subterm_operand(powers, 0);
  if (!sy_subterm_same(sum, powers) || !sy_subterm_is(&shifted, SY_OP_SUBTRACT)) return NULL;
  *t = sy_subterm_operand(shifted, 0);
  sy_subterm top = sy_subterm_operand(shifted, 1);
  if (sy_subterm_take_number(&top, SY_OP_MAXIMUM) > -INFINITY) return NULL;
  const sy_node *maximum = sy_subterm_take_reduction(r, &top, SY_OP_MAXIMUM, axis);
  return maximum && sy_subterm_same(top, *t) ? maximum : NULL;
}

sy_node *sy_find_softmax(sy_rewriter *r) {
  sy_subterm x = sy_root_subterm(r);
  const sy_node *maximum = r->root->type.rank ? take_softmax(r, &x, r->root->type.rank - 1) : NULL;
  if (!maximum || !sy_is_confined(r, maximum)) return NULL;
  const sy_arrangement rows = sy_root_arrangement(r);
  sy_node *input = sy_arrange(r, x, &rows, ~0U);
  return sy_fused(r, &(sy_node){.name = SY_COMPOSITE_SOFTMAX, .nargs = 1, .args = &input}, 1, &r->root->type);
}

// A bias or a mask. For a bias, `factor` multiplies it. For a mask, `factor` is 1 if a score is visible where the mask
// is true, and 0 if it is visible where the mask is false.
typedef struct part {
  sy_subterm term;
  double factor;
} part;

typedef struct attention {
  sy_subterm q, k, v, product;
  double scale, fill;
  int nbiases, nmasks;
  part biases[MOST_PARTS], masks[MOST_PARTS];
  int causal_axis;
} attention;

// The factors of a product over one dimension, which becomes `axis`.
static bool take_factors(sy_rewriter *r, sy_subterm product, int axis, sy_subterm factors[2]) {
  const sy_node *dot = product.node;
  int next = dot->attrs[SY_DOT_LHS_BATCH].n;
  for (int side = 0; side < 2; side++) {
    const sy_ints batch = dot->attrs[SY_DOT_LHS_BATCH + side], summed = dot->attrs[SY_DOT_LHS_CONTRACT + side];
    const sy_type *type = &dot->args[side]->type;
    if (!sy_is_kernel_dtype(type->dtype) || sy_type_count(type) == 0) return false;
    sy_subterm *factor = &factors[side];
    *factor = (sy_subterm){.node = dot->args[side], .sizes = r->sizes};
    int long_dims = 0;
    for (int d = 0; d < type->rank; d++) {
      if (sy_ints_contain(batch, d)) continue;
      factor->axes[d] = !sy_ints_contain(summed, d) ? product.axes[next++] : type->dims[d] > 1 ? axis : SY_NO_AXIS;
      if (factor->axes[d] == axis) long_dims++, r->sizes[axis] = type->dims[d];
    }
    for (int i = 0; i < batch.n; i++) factor->axes[batch.v[i]] = product.axes[i];
    if (long_dims != 1) return false;
  }
  return true;
}

// The axis along which t counts from *offset, or none.
static int counted_axis(sy_subterm t, double *offset) {
  *offset = sy_subterm_take_number(&t, SY_OP_ADD);
  if (isnan(*offset)) *offset = 0;
  const sy_dtype dtype = t.node->type.dtype;
  if (t.node->op != SY_OP_IOTA || (dtype != SY_I32 && dtype != SY_I64) || fabs(*offset) > 1) return SY_NO_AXIS;
  const int64_t dim = sy_attr(t.node, SY_DIM);
  return t.node->type.dims[dim] < INT32_MAX && t.axes[dim] < SY_AXES ? t.axes[dim] : SY_NO_AXIS;
}

// The axis whose entry i sees keys 0 .. i, where the comparison comes out as `shows`; or none.
static int causal_axis(sy_subterm comparison, bool shows) {
  const int64_t direction = sy_attr(comparison.node, SY_COMPARE_DIRECTION);
  if (direction == SY_EQ || direction == SY_NE) return SY_NO_AXIS;
  const bool left_is_larger = (direction == SY_GT || direction == SY_GE) == shows;
  const bool strictly = (direction == SY_GT || direction == SY_LT) == shows;
  double query_offset, key_offset;
  const int queries = counted_axis(sy_subterm_operand(comparison, !left_is_larger), &query_offset);
  const int keys = counted_axis(sy_subterm_operand(comparison, left_is_larger), &key_offset);
  return keys == KEYS && queries != KEYS && query_offset - key_offset == strictly ? queries : SY_NO_AXIS;
}

// Splits a condition into those that must all hold, to find a causal one among them.
static bool add_mask(attention *a, sy_subterm t, bool shows, int depth) {
  const sy_node *node = t.node;
  const double number = sy_subterm_number(t);
  if (!isnan(number) && (number != 0) == shows) return true;
  const bool boolean = node->type.dtype == SY_BOOL;
  const sy_op op = depth < DEEPEST ? node->op : SY_OP_COUNT;
  if (op == SY_OP_CONVERT && (boolean || node->args[0]->type.dtype == SY_BOOL))
    return add_mask(a, sy_subterm_operand(t, 0), shows, depth + 1);
  if (op == SY_OP_NOT && boolean) return add_mask(a, sy_subterm_operand(t, 0), !shows, depth + 1);
  if ((boolean && op == (shows ? SY_OP_AND : SY_OP_OR)) ||
      (op == SY_OP_SELECT && shows && sy_subterm_number(sy_subterm_operand(t, 2)) == 0)) {
    return add_mask(a, sy_subterm_operand(t, 0), shows, depth + 1) &&
           add_mask(a, sy_subterm_operand(t, 1), shows, depth + 1);
  }
  if (op == SY_OP_COMPARE && !sy_attr(node, SY_COMPARE_TOTAL)) {
    const int64_t direction = sy_attr(node, SY_COMPARE_DIRECTION);
    if ((direction == SY_NE || direction == SY_EQ) && sy_subterm_number(sy_subterm_operand(t, 1)) == 0)
      return add_mask(a, sy_subterm_operand(t, 0), shows == (direction == SY_NE), depth + 1);
    const int axis = causal_axis(t, shows);
    if (axis != SY_NO_AXIS && (a->causal_axis == SY_NO_AXIS || a->causal_axis == axis)) {
      a->causal_axis = axis;
      return true;
    }
  }
  if (a->nmasks == MOST_PARTS) return false;
  a->masks[a->nmasks++] = (part){t, shows};
  return true;
}

static bool take_scores(attention *a, sy_subterm t, int depth);

// Matches a select that hides scores. The kernel applies its masks last, and fills all hidden scores with one value.
static bool take_masked(attention *a, sy_subterm select, int depth) {
  const bool shows = isnan(sy_subterm_number(sy_subterm_operand(select, 1)));
  const double fill = (float)(a->scale * sy_subterm_number(sy_subterm_operand(select, shows ? 2 : 1)));
  if (a->nbiases || !(fill < INFINITY) || (!isnan(a->fill) && a->fill != fill)) return false;
  a->fill = fill;
  return add_mask(a, sy_subterm_operand(select, 0), shows, 0) &&
         take_scores(a, sy_subterm_operand(select, shows ? 1 : 2), depth + 1);
}

static bool take_biased(attention *a, sy_subterm sum, int depth) {
  const bool adds = sum.node->op == SY_OP_ADD;
  for (int side = 0; side <= adds && a->nbiases < MOST_PARTS; side++) {
    attention tried = *a;
    tried.biases[tried.nbiases++] = (part){sy_subterm_operand(sum, 1 - side), adds ? a->scale : -a->scale};
    if (!take_scores(&tried, sy_subterm_operand(sum, side), depth + 1)) continue;
    *a = tried;
    return true;
  }
  return false;
}

// Matches the ops between the softmax's input and the product of q and k, working backwards.
static bool take_scores(attention *a, sy_subterm t, int depth) {
  if (depth > DEEPEST) return false;
  a->product = t;
  if (sy_subterm_is(&a->product, SY_OP_DOT)) return true;
  if (sy_subterm_is(&t, SY_OP_SELECT)) return take_masked(a, t, depth);
  if (sy_subterm_is(&t, SY_OP_ADD) || sy_subterm_is(&t, SY_OP_SUBTRACT)) return take_biased(a, t, depth);
  const bool divides = sy_subterm_is(&t, SY_OP_DIVIDE);
  const double number = sy_subterm_take_number(&t, divides ? SY_OP_DIVIDE : SY_OP_MULTIPLY);
  a->scale = divides ? a->scale / number : a->scale * number;
  return isnormal((float)a->scale) && take_scores(a, t, depth + 1);
}

static bool is_attention(sy_rewriter *r, attention *a, sy_subterm weights) {
  sy_subterm factors[2];
  weights = sy_subterm_source(weights);
  if (!take_softmax(r, &weights, KEYS) || !take_scores(a, weights, 0) || !take_factors(r, a->product, DEPTH, factors))
    return false;
  const int keys = !!(sy_subterm_axes(factors[1]) & sy_axis_bit(KEYS));
  a->q = sy_subterm_source(factors[1 - keys]);
  a->k = sy_subterm_source(factors[keys]);
  return !(sy_subterm_axes(a->q) & sy_axis_bit(KEYS)) && sy_is_confined(r, a->product.node);
}

// Which axes make up each of the kernel's dimensions. The kernel's heads are the key heads, each with a group of query
// heads.
typedef struct roles {
  sy_axes batch, key_heads, group, queries, channels;
} roles;

static bool assign_roles(const sy_rewriter *r, const attention *a, sy_axes rows, roles *found) {
  const sy_axes keyed = (sy_subterm_axes(a->k) | sy_subterm_axes(a->v)) & rows, asking = rows & ~keyed;
  int queries = SY_NO_AXIS, heads = SY_NO_AXIS;
  int64_t count = 1;
  for (int axis = 0; axis < SY_INNER_AXIS; axis++) {
    if (keyed & sy_axis_bit(axis)) heads = axis;
    if (!(asking & sy_axis_bit(axis))) continue;
    count *= r->sizes[axis];
    if (queries == SY_NO_AXIS || r->sizes[axis] > r->sizes[queries]) queries = axis;
  }
  if (a->causal_axis != SY_NO_AXIS) queries = a->causal_axis;
  // A lone axis that lies outermost in q is likely to do so in the output, as the kernel's batch does.
  int outermost = 0;
  while (outermost + 1 < a->q.node->type.rank && a->q.axes[outermost] == SY_NO_AXIS) outermost++;
  if (keyed == sy_axis_bit(heads) && a->q.axes[outermost] == heads) heads = SY_NO_AXIS;
  *found = (roles){keyed & ~sy_axis_bit(heads), sy_axis_bit(heads), asking & ~sy_axis_bit(queries),
                   sy_axis_bit(queries), sy_subterm_axes(sy_root_subterm(r)) & ~rows};
  return count > FEW_QUERIES && asking & sy_axis_bit(queries);
}

// The sum of the biases or the conjunction of the masks, computed only along the axes that they have.
static sy_node *joined(sy_rewriter *r, const part *parts, int count, bool masks, const sy_arrangement *scores,
                       sy_ints sizes) {
  sy_axes axes = 0;
  for (int i = 0; i < count; i++) axes |= sy_subterm_axes(parts[i].term);
  sy_node *all = NULL;
  for (const part *p = parts; p < parts + count; p++) {
    sy_node *x = sy_arrange(r, p->term, scores, axes);
    if (masks) {
      x = sy_convert(x, SY_BOOL);
      if (p->factor == 0) x = sy_unary(SY_OP_NOT, x);
    } else if (count > 1 || p->factor != 1) {
      x = sy_convert(x, SY_F32);
      x = sy_mul(x, sy_like(x, p->factor));
    }
    all = all ? sy_binary(masks ? SY_OP_AND : SY_OP_ADD, all, x) : x;
  }
  return sy_broadcast(all, sizes, SY_INTS(0, 1, 2, 3));
}

static sy_node *build_attention(sy_rewriter *r, const attention *a, roles is) {
  const sy_arrangement orders[] = {
      {4, {{is.batch}, {is.queries}, {is.key_heads, is.group}, {sy_axis_bit(DEPTH)}}},
      {4, {{is.batch}, {sy_axis_bit(KEYS)}, {is.key_heads}, {sy_axis_bit(DEPTH)}}},
      {4, {{is.batch}, {sy_axis_bit(KEYS)}, {is.key_heads}, {is.channels}}},
  };
  const sy_arrangement scores = {4, {{is.batch}, {is.key_heads, is.group}, {is.queries}, {sy_axis_bit(KEYS)}}};
  const sy_arrangement output = {4, {{is.batch}, {is.queries}, {is.key_heads, is.group}, {is.channels}}};
  const sy_subterm terms[] = {a->q, a->k, a->v};
  sy_dtype dtype = r->root->type.dtype;
  int64_t precision = sy_attr(r->root, SY_DOT_PRECISION);
  for (int i = 0; i < 3; i++) {
    if (terms[i].node->type.dtype != dtype) dtype = SY_F32;
  }
  sy_node *args[5];
  for (int i = 0; i < 3; i++) {
    // f32 at the default level would not keep the bound on a product of f16.
    if (terms[i].node->type.dtype == SY_F16 && dtype == SY_F32) precision = sy_max64(precision, SY_PRECISION_HIGH);
    args[i] = sy_convert(sy_arrange(r, terms[i], &orders[i], ~0U), dtype);
  }
  const int64_t *q = args[0]->type.dims, *v = args[2]->type.dims;
  const sy_ints sizes = SY_INTS(q[0], q[2], q[1], v[1]);
  int nargs = 3;
  if (a->nbiases) args[nargs++] = joined(r, a->biases, a->nbiases, false, &scores, sizes);
  if (a->nmasks) args[nargs++] = joined(r, a->masks, a->nmasks, true, &scores, sizes);
  const sy_setting settings[] = {{"scale", a->scale},
                                 {"causal", a->causal_axis != SY_NO_AXIS},
                                 {"precision", (double)precision},
                                 {"exact_scores", sy_attr(a->product.node, SY_DOT_PRECISION) != SY_PRECISION_DEFAULT},
                                 {"bias", a->nbiases > 0},
                                 {"mask", a->nmasks > 0},
                                 {"fill", isnan(a->fill) ? -INFINITY : a->fill}};
  const sy_node key = {.name = SY_COMPOSITE_PLAIN_ATTENTION,
                       .nargs = nargs,
                       .args = args,
                       .nsettings = SY_COUNT(settings),
                       .settings = settings};
  const sy_type y = sy_type_of(dtype, SY_INTS(q[0], q[1], q[2], v[3]));
  return sy_as_root(r, sy_fused(r, &key, 1, &y), &output);
}

sy_node *sy_find_attention(sy_rewriter *r) {
  sy_subterm factors[2];
  if (!take_factors(r, sy_root_subterm(r), KEYS, factors)) return NULL;
  for (int side = 0; side < 2; side++) {
    attention a = {.v = sy_subterm_source(factors[1 - side]), .scale = 1, .fill = NAN, .causal_axis = SY_NO_AXIS};
    roles found;
    if (is_attention(r, &a, factors[side]) &&
        assign_roles(r, &a, sy_subterm_axes(factors[side]) & ~sy_axis_bit(KEYS), &found))
      return build_attention(r, &a, found);
  }
  return NULL;
}

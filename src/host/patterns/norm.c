// The rule for layer norm and RMS norm over the last dimension, with or without a weight and a bias.
//
// The variance may be mean((x - mean(x))^2) or mean(x^2) - mean(x)^2. The second form cancels when the mean is much
// larger than the deviation. The kernel gives the accurate variance there, which is a deliberate difference from the
// plain ops.
#include <math.h>

#include "host/patterns/rules.h"
#include "ir/core/composites.h"

typedef struct norm {
  const sy_rewriter *r;
  int axis;
  sy_subterm x, weight, bias; // the last two may have no node
  bool centered;
  double epsilon;
  const sy_node *squares; // their sum
} norm;

// These three replace *t by what it is the mean, the square or the centred form of.
static const sy_node *take_mean(const norm *n, sy_subterm *t) {
  const double length = (double)n->r->sizes[n->axis];
  sy_subterm divided = *t, scaled = *t;
  if (sy_subterm_take_number(&divided, SY_OP_DIVIDE) == length) {
    *t = divided;
  } else if (sy_subterm_take_number(&scaled, SY_OP_MULTIPLY) == (float)(1 / length)) {
    *t = scaled;
  } else {
    return NULL;
  }
  return sy_subterm_take_reduction(n->r, t, SY_OP_ADD, n->axis);
}

static bool take_square(sy_subterm *t) {
  if (!sy_subterm_is(t, SY_OP_MULTIPLY)) return sy_subterm_take_number(t, SY_OP_POWER) == 2;
  const sy_subterm other = sy_subterm_operand(*t, 1);
  *t = sy_subterm_operand(*t, 0);
  return sy_subterm_same(*t, other);
}

static bool take_centered(const norm *n, sy_subterm *t) {
  if (!sy_subterm_is(t, SY_OP_SUBTRACT)) return false;
  sy_subterm mean = sy_subterm_operand(*t, 1);
  *t = sy_subterm_operand(*t, 0);
  return take_mean(n, &mean) && sy_subterm_same(mean, *t);
}

static bool take_mean_square(norm *n, sy_subterm *t) {
  n->squares = take_mean(n, t);
  return n->squares && take_square(t);
}

// Drops op(t, 0).
static sy_subterm without_zero(sy_subterm t, sy_op op) {
  sy_subterm inner = t;
  return sy_subterm_take_number(&inner, op) == 0 ? inner : t;
}

// Whether `variance` is that of the rows which `numerator` is made from.
static bool is_variance(norm *n, sy_subterm variance, sy_subterm numerator) {
  sy_subterm choice = variance;
  if (sy_subterm_is(&choice, SY_OP_SELECT) && sy_subterm_number(sy_subterm_operand(choice, 0)) == 1)
    variance = sy_subterm_operand(choice, 1);
  variance = without_zero(variance, SY_OP_MAXIMUM);
  n->x = numerator;
  n->centered = take_centered(n, &n->x);
  if (sy_subterm_is(&variance, SY_OP_SUBTRACT)) {
    sy_subterm first = sy_subterm_operand(variance, 0), second = sy_subterm_operand(variance, 1);
    return n->centered && take_mean_square(n, &first) && sy_subterm_same(first, n->x) && take_square(&second) &&
           take_mean(n, &second) && sy_subterm_same(second, n->x);
  }
  if (!take_mean_square(n, &variance)) return false;
  if (n->centered) return take_centered(n, &variance) && sy_subterm_same(variance, n->x);
  n->x = without_zero(numerator, SY_OP_SUBTRACT);
  return sy_subterm_same(without_zero(variance, SY_OP_SUBTRACT), n->x);
}

// Matches sqrt(variance + epsilon), or its inverse.
static bool take_root(norm *n, sy_subterm *t, bool inverse) {
  if (inverse && sy_subterm_is(t, SY_OP_DIVIDE)) {
    if (sy_subterm_number(sy_subterm_operand(*t, 0)) != 1) return false;
    *t = sy_subterm_operand(*t, 1);
    inverse = false;
  }
  if (sy_subterm_is(t, inverse ? SY_OP_RSQRT : SY_OP_SQRT)) {
    *t = sy_subterm_operand(*t, 0);
  } else if (sy_subterm_take_number(t, SY_OP_POWER) != (inverse ? -0.5 : 0.5)) {
    return false;
  }
  n->epsilon = sy_subterm_take_number(t, SY_OP_ADD);
  if (isnan(n->epsilon)) n->epsilon = 0;
  return n->epsilon >= 0;
}

// Takes one value for each column from a side of op(a, b), and leaves the other side in *t.
static bool take_columns(const norm *n, sy_subterm *t, sy_op op, int side, sy_subterm *columns) {
  if (!sy_subterm_is(t, op)) return false;
  *columns = sy_subterm_operand(*t, side);
  *t = sy_subterm_operand(*t, 1 - side);
  return !(sy_subterm_axes(*columns) & ~sy_axis_bit(n->axis));
}

// The places in the formula at which a program may multiply by the norm's weight.
enum { ON_RESULT, ON_NUMERATOR, ON_SCALE, NOWHERE };

static bool is_weighted_at(norm *n, sy_subterm t, int place, int weight_side) {
  n->weight.node = NULL;
  if (place == ON_RESULT && !take_columns(n, &t, SY_OP_MULTIPLY, weight_side, &n->weight)) return false;
  const bool multiplies = sy_subterm_is(&t, SY_OP_MULTIPLY);
  if (!multiplies && (place == ON_SCALE || !sy_subterm_is(&t, SY_OP_DIVIDE))) return false;
  for (int side = 0; side <= multiplies; side++) {
    sy_subterm numerator = sy_subterm_operand(t, side), scale = sy_subterm_operand(t, 1 - side);
    sy_subterm *weighted = place == ON_NUMERATOR ? &numerator : place == ON_SCALE ? &scale : NULL;
    if (weighted && !take_columns(n, weighted, SY_OP_MULTIPLY, weight_side, &n->weight)) continue;
    if (take_root(n, &scale, multiplies) && is_variance(n, scale, numerator)) return true;
  }
  return false;
}

static bool is_unbiased_norm(norm *n, sy_subterm t) {
  if (!sy_subterm_is(&t, SY_OP_MULTIPLY) && !sy_subterm_is(&t, SY_OP_DIVIDE)) return false;
  for (int place = ON_RESULT; place < NOWHERE; place++) {
    if (is_weighted_at(n, t, place, 0) || is_weighted_at(n, t, place, 1)) return true;
  }
  return is_weighted_at(n, t, NOWHERE, 0);
}

static bool is_norm(norm *n, sy_subterm root) {
  if (root.node->op != SY_OP_ADD) return is_unbiased_norm(n, root);
  for (int side = 0; side < 2; side++) {
    sy_subterm t = root;
    if (take_columns(n, &t, SY_OP_ADD, side, &n->bias) && is_unbiased_norm(n, t) && n->centered) return true;
  }
  return false;
}

sy_node *sy_find_norm(sy_rewriter *r) {
  const sy_type *type = &r->root->type;
  norm n = {.r = r, .axis = type->rank - 1};
  if (n.axis < 0 || !is_norm(&n, sy_root_subterm(r)) || !sy_is_confined(r, n.squares)) return NULL;
  const sy_arrangement rows = sy_root_arrangement(r), columns = {1, {{sy_axis_bit(n.axis)}}};
  sy_node *args[3] = {sy_arrange(r, n.x, &rows, ~0U)};
  if (args[0]->type.dtype != type->dtype) args[0] = sy_convert(args[0], SY_F32);
  int nargs = 1;
  if (n.weight.node) args[nargs++] = sy_arrange(r, n.weight, &columns, ~0U);
  if (n.bias.node) args[nargs++] = sy_arrange(r, n.bias, &columns, ~0U);
  const sy_setting settings[] = {{"epsilon", n.epsilon}, {"weight", !!n.weight.node}, {"bias", !!n.bias.node}};
  const sy_type statistic = sy_type_of(SY_F32, (sy_ints){n.axis, type->dims});
  const sy_node key = {.name = n.centered ? SY_COMPOSITE_LAYER_NORM : SY_COMPOSITE_RMS_NORM,
                       .nargs = nargs,
                       .args = args,
                       .nsettings = SY_COUNT(settings),
                       .settings = settings};
  return sy_convert(sy_fused(r, &key, 2 + n.centered, (sy_type[]){args[0]->type, statistic, statistic}), type->dtype);
}

// GELU's approximation by tanh: x / 2 * (1 + tanh(a * (x + b * x^3))). In a half type a and b come rounded, by more
// than the kernel's own error, so it is given the program's.
#include <math.h>

#include "host/compiler/pattern.h"
#include "ir/core/composites.h"

static bool is_power(sy_term t, sy_term x, int exponent) {
  if (exponent == 1) return sy_term_same(t, x);
  if (!sy_term_is(&t, SY_OP_MULTIPLY)) return sy_term_take_number(&t, SY_OP_POWER) == exponent && sy_term_same(t, x);
  const int side = sy_term_same(sy_term_operand(t, 1), x);
  return sy_term_same(sy_term_operand(t, side), x) && is_power(sy_term_operand(t, 1 - side), x, exponent - 1);
}

static sy_node *gated(sy_rewriter *r, sy_term x, sy_term gate) {
  if (sy_term_take_number(&gate, SY_OP_ADD) != 1 || !sy_term_is(&gate, SY_OP_TANH)) return NULL;
  sy_term sum = sy_term_operand(gate, 0);
  const double a = sy_term_take_number(&sum, SY_OP_MULTIPLY);
  if (!sy_term_is(&sum, SY_OP_ADD)) return NULL;
  const int side = sy_term_same(sy_term_operand(sum, 1), x);
  sy_term cube = sy_term_operand(sum, 1 - side);
  const double b = sy_term_take_number(&cube, SY_OP_MULTIPLY);
  if (!(a > 0.5 && a < 1 && b > 0.03 && b < 0.06) || !sy_term_same(sy_term_operand(sum, side), x) ||
      !is_power(cube, x, 3) || !sy_is_confined(r, gate.node)) {
    return NULL;
  }
  const sy_arrangement order = sy_root_arrangement(r);
  sy_node *input = sy_convert(sy_arrange(r, x, &order, ~0U), r->root->type.dtype);
  const sy_setting settings[] = {{"tanh", 1}, {"linear", a}, {"cubic", a * b}};
  const sy_node key = {
      .name = SY_COMPOSITE_GELU, .nargs = 1, .args = &input, .nsettings = SY_COUNT(settings), .settings = settings};
  return sy_fused(r, &key, 1, &r->root->type);
}

// The half may be on x, on the gate, or on their product.
sy_node *sy_find_gelu(sy_rewriter *r) {
  sy_term product = sy_root_term(r);
  const double outer = sy_term_take_number(&product, SY_OP_MULTIPLY);
  if (!(isnan(outer) || outer == 0.5) || !sy_term_is(&product, SY_OP_MULTIPLY)) return NULL;
  for (int halved = 0; halved < 2; halved++) {
    sy_term factors[] = {sy_term_operand(product, 0), sy_term_operand(product, 1)};
    if (isnan(outer) && sy_term_take_number(&factors[halved], SY_OP_MULTIPLY) != 0.5) continue;
    for (int side = 0; side < 2; side++) {
      sy_node *found = gated(r, factors[side], factors[1 - side]);
      if (found) return found;
    }
  }
  return NULL;
}

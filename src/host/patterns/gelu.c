// The rule for GELU's approximation by tanh: x / 2 * (1 + tanh(a * (x + b * x^3))). In a half type the constants a and
// b are rounded by more than the kernel's own error, so the kernel is given the program's constants.
#include <math.h>

#include "host/patterns/rules.h"
#include "ir/core/composites.h"

static bool is_power(sy_subterm t, sy_subterm x, int exponent) {
  if (exponent == 1) return sy_subterm_same(t, x);
  if (!sy_subterm_is(&t, SY_OP_MULTIPLY))
    return sy_subterm_take_number(&t, SY_OP_POWER) == exponent && sy_subterm_same(t, x);
  const int side = sy_subterm_same(sy_subterm_operand(t, 1), x);
  return sy_subterm_same(sy_subterm_operand(t, side), x) && is_power(sy_subterm_operand(t, 1 - side), x, exponent - 1);
}

static sy_node *gated(sy_rewriter *r, sy_subterm x, sy_subterm gate) {
  if (sy_subterm_take_number(&gate, SY_OP_ADD) != 1 || !sy_subterm_is(&gate, SY_OP_TANH)) return NULL;
  sy_subterm sum = sy_subterm_operand(gate, 0);
  const double a = sy_subterm_take_number(&sum, SY_OP_MULTIPLY);
  if (!sy_subterm_is(&sum, SY_OP_ADD)) return NULL;
  const int side = sy_subterm_same(sy_subterm_operand(sum, 1), x);
  sy_subterm cube = sy_subterm_operand(sum, 1 - side);
  const double b = sy_subterm_take_number(&cube, SY_OP_MULTIPLY);
  if (!(a > 0.5 && a < 1 && b > 0.03 && b < 0.06) || !sy_subterm_same(sy_subterm_operand(sum, side), x) ||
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
  sy_subterm product = sy_root_subterm(r);
  const double outer = sy_subterm_take_number(&product, SY_OP_MULTIPLY);
  if (!(isnan(outer) || outer == 0.5) || !sy_subterm_is(&product, SY_OP_MULTIPLY)) return NULL;
  for (int halved = 0; halved < 2; halved++) {
    sy_subterm factors[] = {sy_subterm_operand(product, 0), sy_subterm_operand(product, 1)};
    if (isnan(outer) && sy_subterm_take_number(&factors[halved], SY_OP_MULTIPLY) != 0.5) continue;
    for (int side = 0; side < 2; side++) {
      sy_node *found = gated(r, factors[side], factors[1 - side]);
      if (found) return found;
    }
  }
  return NULL;
}

#include "host/fusion/pointwise.h"

#include "host/core/traits.h"
#include "ir/core/composites.h"

enum { LARGEST_REGION = 400, DEEPEST_REGION = 16 };

static bool is_half(sy_dtype dtype) { return dtype == SY_F16 || dtype == SY_BF16; }

static sy_expr *widen(sy_compiler *c, sy_expr *x) { return sy_expr_as(c, x, sy_compute_dtype(x->dtype)); }

// Gives x the type `dtype`. Conversions between f32 and a half type are put off, and so often never made.
static sy_expr *convert(sy_compiler *c, sy_expr *x, sy_dtype dtype) {
  if (dtype == SY_F32 && is_half(x->dtype)) return x;
  if (is_half(dtype) && x->dtype != dtype && sy_compute_dtype(x->dtype) == SY_F32) return widen(c, x);
  return sy_expr_as(c, x, dtype);
}

static sy_expr *compare(sy_compiler *c, const sy_node *node, sy_expr *const *args) {
  bool total = sy_attr(node, SY_COMPARE_TOTAL) && sy_is_float(args[0]->dtype);
  sy_expr *sides[2];
  for (int i = 0; i < 2; i++) sides[i] = total ? sy_expr_total_order(c, args[i]) : widen(c, args[i]);
  sy_direction direction = (sy_direction)sy_attr(node, SY_COMPARE_DIRECTION);
  return sy_expr_call(c, sy_vector_compare(c->machine->kernels, direction, sides[0]->dtype), SY_BOOL, 2, sides);
}

static sy_expr *choose(sy_compiler *c, sy_expr *const *args) {
  sy_dtype dtype = args[1]->dtype == args[2]->dtype ? args[1]->dtype : SY_F32;
  sy_expr *operands[] = {args[0], sy_expr_as(c, args[1], dtype), sy_expr_as(c, args[2], dtype)};
  return sy_expr_call(c, sy_vector_select(c->machine->kernels, sy_dtype_bytes(dtype)), dtype, 3, operands);
}

static sy_expr *bitcast(sy_compiler *c, const sy_node *node, sy_expr *x) {
  x = sy_expr_as(c, x, node->args[0]->type.dtype);
  if (x->kind != SY_EXPR_LOAD) return sy_expr_bitcast(c, x, node->type.dtype);
  sy_array_view view = *x->view;
  view.dtype = node->type.dtype;
  return sy_expr_load(c, &view);
}

static sy_expr *reduce_precision(sy_compiler *c, const sy_node *node, sy_expr *x) {
  int bits[] = {(int)sy_attr(node, SY_EXPONENT_BITS), (int)sy_attr(node, SY_MANTISSA_BITS)};
  // A half value whose rounding was skipped is rounded first. That leaves less for this op to do, or nothing.
  const sy_dtype_info *own = &sy_dtypes[node->type.dtype];
  x = sy_expr_as(c, x, node->type.dtype);
  if (bits[0] >= own->exponent_bits && bits[1] >= own->mantissa_bits) return x;
  sy_expr *args[] = {widen(c, x), sy_expr_constant(c, SY_U64, 1, bits)};
  sy_dtype dtype = args[0]->dtype;
  sy_expr *rounded = sy_expr_call(c, sy_vector_reduce_precision(c->machine->kernels, dtype), dtype, 2, args);
  rounded->rounds_to_bf16 = dtype == SY_F32 && sy_rounds_like(node, SY_BF16);
  return rounded;
}

static sy_expr *special(sy_compiler *c, const sy_node *node, sy_expr *const *operands) {
  const sy_special function = sy_special_of(node);
  const int nargs = function == SY_SPECIAL_GELU_CUBIC ? 3 : node->nargs;
  sy_expr *args[3] = {0};
  for (int i = 0; i < node->nargs; i++) args[i] = widen(c, operands[i]);
  for (int i = node->nargs; i < nargs; i++) {
    const float factor = 2 * (float)sy_node_setting(node, i == 1 ? "linear" : "cubic", 0);
    args[i] = sy_expr_constant(c, SY_F32, 1, &factor);
  }
  sy_expr *x = sy_expr_call(c, sy_vector_special(c->machine->kernels, function), sy_compute_dtype(node->type.dtype),
                            nargs, args);
  x->cost = 10;
  return x;
}

// x * 1, x / 1, and squares and cubes, which norms and GELUs spell as powers. NULL for anything else.
static sy_expr *simplified(sy_compiler *c, const sy_node *node, sy_expr *const *args) {
  const void *constant = node->nargs == 2 && node->type.dtype == SY_F32 ? sy_expr_scalar(args[1]) : NULL;
  if (!constant) return NULL;
  double number = sy_load_double(args[1]->dtype, constant);
  if ((node->op == SY_OP_MULTIPLY || node->op == SY_OP_DIVIDE) && number == 1) return args[0];
  if (node->op != SY_OP_POWER || (number != 2 && number != 3)) return NULL;
  sy_expr *square = sy_expr_arithmetic(c, SY_OP_MULTIPLY, args[0], args[0]);
  return number == 2 ? square : sy_expr_arithmetic(c, SY_OP_MULTIPLY, square, args[0]);
}

sy_expr *sy_expr_op(sy_compiler *c, const sy_node *node, sy_expr *const *args) {
  if (node->op != SY_OP_SELECT && node->op != SY_OP_BITCAST) sy_require_real(c, node);
  sy_expr *simpler = simplified(c, node, args);
  if (simpler) return simpler;
  switch (node->op) {
  case SY_OP_CONVERT: return convert(c, args[0], node->type.dtype);
  case SY_OP_COMPARE: return compare(c, node, args);
  case SY_OP_SELECT: return choose(c, args);
  case SY_OP_BITCAST: return bitcast(c, node, args[0]);
  case SY_OP_REDUCE_PRECISION: return convert(c, reduce_precision(c, node, args[0]), node->type.dtype);
  case SY_OP_COMPOSITE: return special(c, node, args);
  default:
    return convert(c, sy_expr_arithmetic(c, node->op, args[0], node->nargs > 1 ? args[1] : NULL), node->type.dtype);
  }
}

static sy_expr **apply(sy_compiler *c, const sy_func *body, sy_expr *const *args, int depth, int *budget) {
  *budget -= body->nnodes;
  if (*budget < 0 || depth > DEEPEST_REGION) return NULL;
  bool *live = SY_NEW(c, bool, body->nnodes);
  sy_func_mark_live(body, live);
  sy_expr **exprs = SY_NEW(c, sy_expr *, body->nnodes);
  for (int id = 0; id < body->nnodes; id++) {
    const sy_node *node = body->nodes[id];
    if (!live[id] || node->op == SY_OP_RESULT) continue;
    sy_expr **operands = SY_NEW(c, sy_expr *, node->nargs);
    for (int i = 0; i < node->nargs; i++) operands[i] = exprs[node->args[i]->id];
    bool scalar = sy_type_count(&node->type) == 1;
    if (node->op == SY_OP_PARAMETER) {
      exprs[id] = convert(c, args[sy_attr(node, SY_INDEX)], node->type.dtype);
    } else if (scalar && node->op == SY_OP_CONSTANT) {
      exprs[id] = sy_expr_constant(c, node->type.dtype, 1, node->data);
    } else if (scalar && (node->op == SY_OP_RESHAPE || node->op == SY_OP_BROADCAST)) {
      exprs[id] = operands[0];
    } else if (scalar && sy_is_pointwise(node)) {
      exprs[id] = sy_expr_op(c, node, operands);
    } else if (scalar && node->op == SY_OP_COMPOSITE && sy_is_decomposable(node)) {
      sy_expr **inner = apply(c, node->body, operands, depth + 1, budget);
      if (!inner) return NULL;
      for (int i = 0; i < node->nresults; i++) exprs[node->results[i]->id] = inner[node->body->results[i]->id];
    } else {
      return NULL;
    }
  }
  return exprs;
}

sy_expr **sy_expr_region(sy_compiler *c, const sy_func *body, sy_expr *const *args) {
  int budget = LARGEST_REGION;
  return apply(c, body, args, 0, &budget);
}

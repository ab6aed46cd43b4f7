#include "aten/ops/pointwise/pointwise.h"

#include "aten/program/promote.h"

typedef enum family {
  ANY,
  NUMBER,
  BITS,
  FLOATS,
  TO_FLOAT,
  BOUND,
  STEP,
  QUOTIENT,
  TEST,
  LOGICAL,
  CHOICE,
  INTO_SELF
} family;

static bool promotes(sy_role role) { return role == SY_ROLE_NONE || role == SY_ROLE_EXPONENT || role == SY_ROLE_BOUND; }

// The places of the arguments that the formula is given.
static sy_list operand_places(const sy_schema *schema) {
  sy_list places = {0};
  for (int i = 0; i < schema->count - schema->has_out && places.n < SY_MAX_FORMULA_OPERANDS; i++) {
    const sy_param *param = &schema->params[i];
    bool numeric =
        param->type == SY_PARAM_TENSOR || param->type == SY_PARAM_TENSOR_OR_SCALAR || param->type == SY_PARAM_SCALAR;
    if (numeric && param->role != SY_ROLE_FIXED && param->role != SY_ROLE_UNUSED) sy_push(&places, i);
  }
  return places;
}

static sy_dtype promoted_dtype(sy_lowering *l, const sy_arg *args, const sy_list *places, family kind) {
  if (kind == INTO_SELF) return sy_dtype_of(&args[0]);
  const sy_arg *operands[SY_MAX_FORMULA_OPERANDS];
  int count = 0;
  for (int i = 0; i < places->n; i++) {
    if (promotes(sy_current_op(l)->schema->params[places->v[i]].role)) operands[count++] = &args[places->v[i]];
  }
  sy_dtype dtype = sy_result_dtype(l, count, operands);
  bool refused = ((kind == NUMBER || kind == STEP || kind == QUOTIENT) && dtype == SY_BOOL) ||
                 (kind == BITS && sy_is_inexact(dtype)) || (kind == FLOATS && !sy_is_inexact(dtype));
  if (refused) sy_fail(l, SY_INVALID, "not implemented for '%s'", sy_dtype_name(dtype));
  return kind == TO_FLOAT ? sy_float_dtype(l, dtype) : dtype;
}

static sy_node *read_operand(sy_lowering *l, const sy_arg *args, int place, sy_dtype dtype, family kind) {
  const sy_arg *arg = &args[place];
  sy_role role = sy_current_op(l)->schema->params[place].role;
  if (role == SY_ROLE_CONDITION) {
    if (sy_dtype_of(arg) == SY_BOOL) return sy_read(l, arg);
    return sy_fail(l, SY_INVALID, "expected a boolean mask, but got one of type %s", sy_dtype_name(sy_dtype_of(arg)));
  }
  if (kind == LOGICAL) return sy_cast(sy_read_as(l, arg, dtype), SY_BOOL);
  if (kind == CHOICE || kind == INTO_SELF) return (role == SY_ROLE_FILL ? sy_read_fill : sy_read_as)(l, arg, dtype);
  if (!promotes(role) && sy_is_complex(sy_dtype_of(arg)) && !sy_is_complex(dtype)) {
    return sy_fail(l, SY_INVALID, "for non-complex input tensors, a coefficient must not be a complex number");
  }
  if (!promotes(role) && sy_is_float(sy_dtype_of(arg)) && !sy_is_inexact(dtype)) {
    return sy_fail(l, SY_INVALID, "for integral input tensors, a coefficient must not be a floating point number");
  }
  // As on the CPU, a single number keeps its precision in arithmetic, and as the divisor of a floored or truncated
  // division.
  bool jumps = promotes(role) && (kind == STEP || kind == QUOTIENT || kind == TEST);
  bool rounded = kind == BOUND || role == SY_ROLE_FILL || (jumps && !(kind == QUOTIENT && place == 1));
  bool kept = sy_sizes_of(arg).n == 0 && !rounded;
  sy_node *x = kept ? sy_read_as(l, arg, sy_compute_dtype(dtype)) : sy_read_rounded(l, arg, dtype);
  sy_dtype own = sy_dtype_of(arg);
  bool unchanged = own == dtype || (sy_is_float(dtype) && sy_dtype_bytes(dtype) > sy_dtype_bytes(own));
  return jumps && arg->kind == SY_ARG_TENSOR && unchanged ? sy_as_stored(l, x, own) : x;
}

static void lower(sy_lowering *l, const sy_arg *args, family kind) {
  const sy_aten_op *op = sy_current_op(l);
  sy_list places = operand_places(op->schema);
  sy_operands o = {.l = l, .args = args, .dtype = promoted_dtype(l, args, &places, kind), .variant = op->variant};
  SY_SUPPORT(l, !sy_is_complex(o.dtype) || kind == LOGICAL || op->takes_complex,
             "it is not lowered for complex numbers");
  const sy_tensor *tensors[SY_MAX_FORMULA_OPERANDS];
  int ntensors = 0;
  sy_list sizes = {0};
  for (int i = 0; i < places.n; i++) {
    const sy_arg *arg = &args[places.v[i]];
    if (arg->kind != SY_ARG_TENSOR) continue;
    tensors[ntensors++] = &arg->tensor;
    sizes = sy_broadcast_sizes(l, SY_VIEW(sizes), sy_sizes_of(arg));
  }
  for (int i = 0; i < places.n && !sy_failed(l); i++) {
    int place = (int)places.v[i];
    if (sy_given(&args[place])) o.x[i] = sy_expand(read_operand(l, args, place, o.dtype, kind), SY_VIEW(sizes));
  }
  if (sy_failed(l)) return;
  sy_list order = sy_pointwise_order(SY_VIEW(sizes), ntensors, tensors);
  sy_node *y = op->formula(&o);
  sy_dtype result = sy_is_complex(y->type.dtype) ? y->type.dtype : sy_part_dtype(o.dtype);
  sy_yield_ordered(l, sy_cast(y, kind == TEST || kind == LOGICAL ? SY_BOOL : result), SY_VIEW(order));
}

void sy_pointwise(sy_lowering *l, const sy_arg *args) { lower(l, args, ANY); }
void sy_pointwise_number(sy_lowering *l, const sy_arg *args) { lower(l, args, NUMBER); }
void sy_pointwise_bits(sy_lowering *l, const sy_arg *args) { lower(l, args, BITS); }
void sy_pointwise_floats(sy_lowering *l, const sy_arg *args) { lower(l, args, FLOATS); }
void sy_pointwise_to_float(sy_lowering *l, const sy_arg *args) { lower(l, args, TO_FLOAT); }
void sy_pointwise_bound(sy_lowering *l, const sy_arg *args) { lower(l, args, BOUND); }
void sy_pointwise_step(sy_lowering *l, const sy_arg *args) { lower(l, args, STEP); }
void sy_pointwise_quotient(sy_lowering *l, const sy_arg *args) { lower(l, args, QUOTIENT); }
void sy_pointwise_test(sy_lowering *l, const sy_arg *args) { lower(l, args, TEST); }
void sy_pointwise_logical(sy_lowering *l, const sy_arg *args) { lower(l, args, LOGICAL); }
void sy_pointwise_choice(sy_lowering *l, const sy_arg *args) { lower(l, args, CHOICE); }
void sy_pointwise_into_self(sy_lowering *l, const sy_arg *args) { lower(l, args, INTO_SELF); }

sy_node *sy_formula_unary(const sy_operands *o) { return sy_unary((sy_op)o->variant, o->x[0]); }

sy_node *sy_formula_binary(const sy_operands *o) { return sy_binary((sy_op)o->variant, o->x[0], o->x[1]); }

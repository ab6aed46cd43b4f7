#include "host/fusion/expr.h"

#define DEFINE_COPY(name, bytes)                                                        \
  static void name(int64_t n, void *out, const void *a, const void *b, const void *c) { \
    (void)b, (void)c;                                                                   \
    memmove(out, a, (size_t)n * (bytes));                                               \
  }
DEFINE_COPY(copy_1, 1)
DEFINE_COPY(copy_2, 2)
DEFINE_COPY(copy_4, 4)
DEFINE_COPY(copy_8, 8)
DEFINE_COPY(copy_16, 16)

static sy_expr *create(sy_compiler *c, sy_expr_kind kind, sy_dtype dtype, const sy_array_view *view) {
  sy_expr *x = SY_NEW(c, sy_expr, 1);
  x->kind = kind;
  x->dtype = dtype;
  x->size = 1;
  if (view) {
    x->view = SY_NEW(c, sy_array_view, 1);
    *x->view = *view;
  }
  return x;
}

sy_expr *sy_expr_load(sy_compiler *c, const sy_array_view *view) {
  sy_expr *x = create(c, SY_EXPR_LOAD, view->dtype, view);
  x->uniform = view->layout.n == 0 || (view->layout.n == 1 && view->layout.strides[0] == 0);
  if (x->uniform) x->view->layout.n = 0;
  return x;
}

sy_expr *sy_expr_constant(sy_compiler *c, sy_dtype dtype, int64_t count, const void *elements) {
  sy_allocation *allocation = SY_NEW(c, sy_allocation, 1);
  allocation->bytes = count * sy_dtype_bytes(dtype);
  allocation->constant = sy_keep(c, elements, (size_t)allocation->bytes);
  return sy_expr_load(c, &(sy_array_view){{.allocation = allocation}, dtype, sy_layout_line(count, 1)});
}

sy_expr *sy_expr_int(sy_compiler *c, sy_dtype dtype, int64_t value) {
  char element[SY_LARGEST_ELEMENT];
  sy_store_int(dtype, value, element);
  return sy_expr_constant(c, dtype, 1, element);
}

sy_expr *sy_expr_iota(sy_compiler *c, const sy_array_view *offsets, sy_dtype dtype) {
  return create(c, SY_EXPR_IOTA, dtype, offsets);
}

sy_expr *sy_expr_input(sy_compiler *c, sy_dtype dtype) { return create(c, SY_EXPR_INPUT, dtype, NULL); }

sy_expr *sy_expr_call(sy_compiler *c, sy_vector_fn fn, sy_dtype dtype, int nargs, sy_expr *const *args) {
  if (!fn) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "the host plugin cannot compute this with %s",
                                  sy_dtypes[args[nargs - 1]->dtype].name));
  }
  sy_expr *x = create(c, SY_EXPR_CALL, dtype, NULL);
  x->fn = fn;
  x->cost = 1;
  x->nargs = nargs;
  x->uniform = true;
  for (int i = 0; i < nargs; i++) {
    x->args[i] = args[i];
    x->uniform &= args[i]->uniform;
    x->size = (int)sy_min64((int64_t)x->size + args[i]->size, INT32_MAX);
  }
  return x;
}

sy_expr *sy_expr_as(sy_compiler *c, sy_expr *x, sy_dtype dtype) {
  if (x->dtype == dtype) return x;
  if (dtype == SY_F32 && x->widened) return x->widened;
  if (dtype == SY_BF16 && x->rounds_to_bf16) return sy_expr_as(c, x->args[0], dtype);
  // f32 holds every value of two bytes, and has the fast conversions.
  if (sy_dtype_bytes(x->dtype) <= 2 && sy_compute_dtype(dtype) != dtype) {
    return sy_expr_as(c, sy_expr_as(c, x, SY_F32), dtype);
  }
  if (x->kind == SY_EXPR_CALL && x->args[0]->widened == x && x->args[0]->dtype == dtype) return x->args[0];
  sy_expr *converted = sy_expr_call(c, sy_vector_convert(c->machine->kernels, x->dtype, dtype), dtype, 1, &x);
  if (dtype == SY_F32 && sy_compute_dtype(x->dtype) == SY_F32) x->widened = converted;
  return converted;
}

sy_expr *sy_expr_bitcast(sy_compiler *c, sy_expr *x, sy_dtype dtype) {
  static const sy_vector_fn copies[] = {[1] = copy_1, [2] = copy_2, [4] = copy_4, [8] = copy_8, [16] = copy_16};
  return sy_expr_call(c, copies[sy_dtype_bytes(dtype)], dtype, 1, &x);
}

int sy_op_cost(sy_op op, sy_dtype dtype) {
  bool transcendental = (op >= SY_OP_EXP && op <= SY_OP_TAN) || op == SY_OP_POWER || op == SY_OP_ATAN2;
  if (transcendental) return dtype == SY_F32 ? 8 : 200;
  if (op == SY_OP_REMAINDER || (op == SY_OP_DIVIDE && !sy_is_float(dtype))) return 50;
  return op == SY_OP_DIVIDE || op == SY_OP_SQRT || op == SY_OP_RSQRT ? 3 : 1;
}

sy_expr *sy_expr_arithmetic(sy_compiler *c, sy_op op, sy_expr *a, sy_expr *b) {
  sy_dtype dtype = sy_compute_dtype(a->dtype);
  sy_expr *args[] = {sy_expr_as(c, a, dtype), b ? sy_expr_as(c, b, dtype) : NULL};
  sy_expr *x = sy_expr_call(c, sy_vector_arithmetic(c->machine->kernels, op, dtype), dtype, b ? 2 : 1, args);
  x->cost = sy_op_cost(op, dtype);
  return x;
}

sy_expr *sy_expr_total_order(sy_compiler *c, sy_expr *x) {
  sy_dtype wide = sy_compute_dtype(x->dtype);
  sy_dtype integer = wide == SY_F32 ? SY_I32 : SY_I64;
  sy_expr *bits = sy_expr_bitcast(c, sy_expr_as(c, x, wide), integer);
  sy_expr *sign_place = sy_expr_int(c, integer, 8 * sy_dtype_bytes(integer) - 1);
  sy_expr *negative = sy_expr_arithmetic(c, SY_OP_SHIFT_RIGHT_ARITHMETIC, bits, sign_place);
  sy_expr *flipped = sy_expr_arithmetic(c, SY_OP_SHIFT_RIGHT_LOGICAL, negative, sy_expr_int(c, integer, 1));
  return sy_expr_arithmetic(c, SY_OP_XOR, bits, flipped);
}

const void *sy_expr_scalar(const sy_expr *x) {
  if (x->kind != SY_EXPR_LOAD || !x->uniform || x->view->at.shifts || !x->view->at.allocation->constant) return NULL;
  return x->view->at.allocation->constant + x->view->at.offset;
}

static void collect(sy_compiler *c, sy_expr *x, sy_exprs *list) {
  if (x->visit == c->visit) return;
  x->visit = c->visit;
  for (int i = 0; i < x->nargs; i++) collect(c, x->args[i], list);
  if (list->n == list->capacity) {
    list->capacity *= 4;
    list->v = memcpy(SY_NEW(c, sy_expr *, list->capacity), list->v, (size_t)list->n * sizeof(sy_expr *));
  }
  x->index = list->n;
  list->v[list->n++] = x;
}

sy_exprs sy_expr_nodes(sy_compiler *c, int nroots, sy_expr *const *roots) {
  sy_exprs list = {0, 16, SY_NEW(c, sy_expr *, 16)};
  c->visit++;
  for (int i = 0; i < nroots; i++) collect(c, roots[i], &list);
  return list;
}

#include "aten/program/promote.h"

#include <math.h>

#include "ir/algorithms/nodes.h"

#define UNDEFINED SY_DTYPE_COUNT

// A shell type is one that PyTorch stores and casts, but does not promote with others of its category.
static bool is_shell(sy_dtype dtype) {
  return sy_is_float(dtype) ? sy_dtype_bytes(dtype) == 1 : sy_is_unsigned(dtype) && dtype != SY_U8;
}

sy_dtype sy_promote(sy_lowering *l, sy_dtype a, sy_dtype b) {
  if (a == b || b == UNDEFINED) return a;
  if (a == UNDEFINED) return b;
  if (sy_is_complex(a) != sy_is_complex(b) && (a == SY_F64 || b == SY_F64)) return SY_C128;
  if (sy_dtype_category(a) != sy_dtype_category(b)) return sy_dtype_category(a) > sy_dtype_category(b) ? a : b;
  if (is_shell(a) || is_shell(b)) {
    sy_fail(l, SY_INVALID, "%s and %s cannot be promoted to a common type", sy_dtype_name(a), sy_dtype_name(b));
    return a;
  }
  if (sy_dtype_bytes(a) != sy_dtype_bytes(b)) return sy_dtype_bytes(a) > sy_dtype_bytes(b) ? a : b;
  return sy_is_float(a) ? SY_F32 : SY_I16; // f16 with bf16, or i8 with u8
}

// A weaker operand, such as a number beside a tensor, changes the type only if it is of a higher category.
static sy_dtype combine(sy_lowering *l, sy_dtype stronger, sy_dtype weaker) {
  if (stronger == UNDEFINED) return weaker;
  if (weaker == UNDEFINED || sy_dtype_category(weaker) <= sy_dtype_category(stronger)) return stronger;
  if (stronger == SY_F16) sy_fail(l, SY_INVALID, "the tpu device has no dtype ComplexHalf");
  return sy_is_float(stronger) ? sy_complex_dtype(stronger) : weaker;
}

static sy_dtype number_dtype(const sy_lowering *l, sy_dtype dtype) {
  if (sy_is_complex(dtype)) return sy_complex_dtype(sy_default_float(l));
  return sy_is_float(dtype) ? sy_default_float(l) : dtype;
}

sy_dtype sy_result_dtype(sy_lowering *l, int count, const sy_arg *const *args) {
  sy_dtype arrays = UNDEFINED, zero_dim = UNDEFINED, numbers = UNDEFINED;
  for (int i = 0; i < count; i++) {
    if (!sy_given(args[i])) continue;
    sy_dtype dtype = sy_dtype_of(args[i]);
    if (args[i]->kind == SY_ARG_SCALAR && args[i]->scalar.weak) {
      numbers = sy_promote(l, numbers, number_dtype(l, dtype));
    } else if (sy_sizes_of(args[i]).n == 0) {
      zero_dim = sy_promote(l, zero_dim, dtype);
    } else {
      arrays = sy_promote(l, arrays, dtype);
    }
  }
  sy_dtype result = combine(l, arrays, combine(l, zero_dim, numbers));
  return result == UNDEFINED ? sy_default_float(l) : result;
}

sy_node *sy_read_rounded(sy_lowering *l, const sy_arg *arg, sy_dtype dtype) {
  sy_dtype from = sy_dtype_of(arg);
  // sy_cast keeps the rounding of a single value, and f16 and bf16 hold every value of one byte.
  if (!sy_is_half(dtype) || from == dtype || sy_sizes_of(arg).n == 0 || sy_dtype_bytes(from) == 1) {
    return sy_widen(sy_read_as(l, arg, dtype));
  }
  return sy_round_to(sy_read_as(l, arg, SY_F32), dtype);
}

static sy_node *out_of_range(sy_node *x, sy_dtype dtype) {
  if (sy_is_inexact(dtype))
    return sy_and(sy_is(sy_abs(x), SY_GT, sy_largest(dtype)), sy_is(sy_abs(x), SY_LT, INFINITY));
  double lowest = sy_is_unsigned(dtype) && sy_is_integer(x->type.dtype) ? -sy_largest(dtype) : sy_lowest(dtype);
  return sy_not(sy_and(sy_is(x, SY_GE, lowest), sy_is(x, SY_LE, sy_largest(dtype))));
}

sy_node *sy_read_fill(sy_lowering *l, const sy_arg *arg, sy_dtype dtype) {
  sy_dtype from = sy_dtype_of(arg), part = sy_part_dtype(dtype);
  bool fits = from == SY_BOOL || dtype == SY_BOOL ||
              (sy_can_cast(from, dtype) && sy_largest(sy_part_dtype(from)) <= sy_largest(part));
  if (arg->kind == SY_ARG_TENSOR && !fits) {
    sy_node *x = sy_widen(sy_read(l, arg)), *bad = out_of_range(sy_real(x), part);
    if (sy_is_complex(from) && !sy_is_complex(dtype)) bad = sy_or(bad, sy_is(sy_imag(x), SY_NE, 0));
    sy_fail_if(l, bad, SY_INVALID, "value cannot be converted to type %s without overflow", sy_dtype_name(dtype));
  }
  return sy_read_as(l, arg, dtype);
}

sy_dtype sy_float_dtype(const sy_lowering *l, sy_dtype dtype) {
  return sy_is_inexact(dtype) ? dtype : sy_default_float(l);
}

sy_list sy_broadcast_sizes(sy_lowering *l, sy_ints a, sy_ints b) {
  sy_list sizes = {.n = a.n > b.n ? a.n : b.n};
  for (int back = 1; back <= sizes.n; back++) {
    int64_t x = back <= a.n ? a.v[a.n - back] : 1, y = back <= b.n ? b.v[b.n - back] : 1;
    if (x != y && x != 1 && y != 1) {
      sy_fail(l, SY_INVALID,
              "The size of tensor a (%" PRId64 ") must match the size of tensor b (%" PRId64
              ") at non-singleton dimension %d",
              x, y, sizes.n - back);
    }
    sizes.v[sizes.n - back] = x == 1 ? y : x;
  }
  return sizes;
}

sy_node *sy_expand_checked(sy_lowering *l, sy_node *x, sy_ints sizes) {
  bool fits = x->type.rank <= sizes.n;
  for (int back = 1; fits && back <= x->type.rank; back++) {
    int64_t size = x->type.dims[x->type.rank - back];
    fits = size == 1 || size == sizes.v[sizes.n - back];
  }
  if (fits) return sy_expand(x, sizes);
  return sy_fail(l, SY_INVALID, "shape mismatch: a tensor of shape %s cannot be broadcast to %s",
                 sy_show(sy_dims(x)).text, sy_show(sizes).text);
}

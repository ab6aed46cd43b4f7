// Copies, casts, and ops that fill a tensor. PyTorch builds its factories from these and from empty(), which is free.
#include <math.h>

#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

static void yield_copy(sy_lowering *l, const sy_arg *source, sy_dtype dtype, const sy_arg *format) {
  sy_node *y = sy_read_narrowed(l, source, dtype);
  sy_format wanted = (sy_format)sy_int_or(format, SY_PRESERVE_FORMAT);
  if (wanted == SY_PRESERVE_FORMAT && source->kind == SY_ARG_TENSOR) {
    sy_yield_like(l, y, source);
    return;
  }
  SY_EXPECT(l, wanted != SY_CHANNELS_LAST || y->type.rank == 4 || y->type.rank == 5,
            "required a tensor of rank 4 or 5 to use a channels_last format");
  sy_yield_formatted(l, y, wanted == SY_CHANNELS_LAST);
}

static void lower_clone(sy_lowering *l, const sy_arg *a) { yield_copy(l, &a[0], sy_dtype_of(&a[0]), &a[1]); }

static void lower_to_copy(sy_lowering *l, const sy_arg *a) {
  SY_SUPPORT(l, !sy_flag(&a[4]), "only memory on the CPU can be pinned");
  yield_copy(l, &a[0], sy_dtype_or(&a[1], sy_dtype_of(&a[0])), &a[6]);
}

static void lower_copy(sy_lowering *l, const sy_arg *a) {
  sy_write_arg(l, &a[0], sy_expand_checked(l, sy_read_narrowed(l, &a[1], sy_dtype_of(&a[0])), sy_sizes_of(&a[0])));
}

// Unlike other writes, a fill may go to a view that repeats its elements.
static void lower_fill(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, a[0].kind == SY_ARG_TENSOR && sy_sizes_of(&a[1]).n == 0,
            "fill_ only supports a 0-dimension value tensor");
  const sy_arg zero = {.kind = SY_ARG_SCALAR, .fixed = true, .scalar = {.dtype = SY_I64}};
  sy_list sizes = sy_distinct_sizes(&a[0].tensor);
  sy_arg distinct = a[0];
  distinct.tensor.sizes = sizes.v;
  sy_write_arg(l, &distinct,
               sy_expand(sy_read_as(l, sy_given(&a[1]) ? &a[1] : &zero, a[0].tensor.dtype), SY_VIEW(sizes)));
}

// Returns the type in which a range is computed.
static sy_dtype range_dtype(sy_dtype dtype, bool whole) {
  if (sy_is_inexact(dtype)) return sy_compute_dtype(dtype);
  if (whole) return sy_dtype_bytes(dtype) == 8 ? SY_I64 : SY_I32;
  return SY_F64;
}

static sy_node *counted(sy_lowering *l, int64_t count, sy_dtype dtype) {
  return sy_cast(sy_iota(sy_main(l), sy_index_dtype(count), SY_INTS(count), 0), dtype);
}

enum { OPEN, CLOSED }; // whether a range includes its end

static void lower_arange(sy_lowering *l, const sy_arg *a) {
  double start = sy_fixed_or(&a[0], 0), end = sy_fixed_or(&a[1], 0), step = sy_fixed_or(&a[2], 1);
  SY_EXPECT(l, step != 0, "step must be nonzero");
  SY_EXPECT(l, isfinite(start) && isfinite(end), "unsupported range: %g -> %g", start, end);
  SY_EXPECT(l, step > 0 ? end >= start : end <= start, "upper bound and lower bound inconsistent with step sign");
  bool closed = sy_current_op(l)->variant == CLOSED;
  double length = closed ? floor((end - start) / step + 1) : ceil((end - start) / step);
  SY_EXPECT(l, length < 0x1p46, "invalid size, possible overflow?");
  int64_t count = (int64_t)length;
  bool whole = !sy_is_float(a[0].scalar.dtype) && !sy_is_float(a[1].scalar.dtype) && !sy_is_float(a[2].scalar.dtype);
  sy_dtype dtype = sy_destination(l)->dtype;
  SY_EXPECT(l, !sy_is_complex(dtype), "not implemented for '%s'", sy_dtype_name(dtype));
  SY_SUPPORT(l, whole || sy_is_float(dtype), "a range of integers with fractional bounds is not lowered");
  if (whole) { // doubles cannot tell large integers apart
    __int128 span = (__int128)a[1].scalar.integer - a[0].scalar.integer, by = a[2].scalar.integer;
    count = (int64_t)((span + by - (closed ? 0 : by > 0 ? 1 : -1)) / by);
  }
  sy_dtype wide = range_dtype(dtype, true);
  sy_node *y = sy_add(sy_mul(counted(l, count, wide), sy_read_as(l, &a[2], wide)), sy_read_as(l, &a[0], wide));
  sy_yield(l, sy_cast(y, dtype));
}

// Each half is counted from its own end, so that both ends are exact.
static sy_node *evenly_spaced(sy_lowering *l, const sy_arg *a) {
  int64_t count = a[2].integer;
  if (count < 0) return sy_fail(l, SY_INVALID, "number of steps must be non-negative");
  sy_dtype dtype = sy_destination(l)->dtype, wide = range_dtype(dtype, false);
  sy_node *start = sy_cast(sy_read_as(l, &a[0], dtype), wide), *end = sy_cast(sy_read_as(l, &a[1], dtype), wide);
  sy_node *step = sy_over(sy_sub(end, start), (double)sy_max64(count - 1, 1)), *index = counted(l, count, wide);
  sy_node *rising = sy_add(sy_mul(index, step), start),
          *falling = sy_add(sy_mul(sy_plus(index, (double)(1 - count)), step), end);
  int64_t half = sy_max64(count / 2, 1);
  return sy_select(sy_is(sy_real(index), SY_LT, (double)half), rising, falling);
}

static void lower_linspace(sy_lowering *l, const sy_arg *a) {
  sy_yield(l, sy_cast(evenly_spaced(l, a), sy_destination(l)->dtype));
}

static void lower_logspace(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, sy_destination(l)->dtype != SY_BOOL, "not implemented for 'Bool'");
  sy_node *exponents = evenly_spaced(l, a);
  sy_node *base = sy_read_as(l, &a[3], exponents->type.dtype);
  sy_yield(l, sy_cast(sy_binary(SY_OP_POWER, base, exponents), sy_destination(l)->dtype));
}

static void lower_eye(sy_lowering *l, const sy_arg *a) {
  sy_ints sizes = SY_INTS(a[0].integer, sy_int_or(&a[1], a[0].integer));
  SY_EXPECT(l, sizes.v[0] >= 0 && sizes.v[1] >= 0, "sizes must not be negative, but are %s", sy_show(sizes).text);
  sy_dtype index = sy_index_dtype(sy_max64(sizes.v[0], sizes.v[1]));
  sy_node *diagonal = sy_compare(SY_EQ, sy_iota(sy_main(l), index, sizes, 0), sy_iota(sy_main(l), index, sizes, 1));
  sy_yield(l, sy_cast(diagonal, sy_destination(l)->dtype));
}

const sy_aten_op sy_fill_ops[] = {
    {"clone", "Tensor self, MemoryFormat? memory_format", .lower = lower_clone},
    {"_to_copy",
     "Tensor self, ScalarType? dtype, Layout? layout, Device? device, unused bool? pin_memory, "
     "unused bool non_blocking, MemoryFormat? memory_format",
     .lower = lower_to_copy},
    {"copy_", "Tensor! self, Tensor|Scalar src, unused bool non_blocking", .lower = lower_copy},
    {"fill_.Scalar", "Tensor! self, fill Scalar value", .lower = lower_fill},
    {"fill_.Tensor", "Tensor! self, Tensor value", .lower = lower_fill},
    {"zero_", "Tensor! self", .lower = lower_fill},
    {"arange.start_out", "fixed Scalar start, fixed Scalar end, fixed Scalar step, Tensor! out", lower_arange,
     .variant = OPEN},
    {"range.out", "fixed Scalar start, fixed Scalar end, fixed Scalar step, Tensor! out", lower_arange,
     .variant = CLOSED},
    {"linspace.out", "Scalar start, Scalar end, int steps, Tensor! out", .lower = lower_linspace},
    {"logspace.out", "Scalar start, Scalar end, int steps, coefficient float base, Tensor! out",
     .lower = lower_logspace},
    {"eye.out", "int n, Tensor! out", .lower = lower_eye},
    {"eye.m_out", "int n, int m, Tensor! out", .lower = lower_eye},
    {0},
};

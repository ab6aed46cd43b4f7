// Pointwise ops that have no node of their own, or that need care on narrow types.
#include <math.h>

#include "ir/core/narrow.h"
#include "ir/import/import.h"

static const sy_narrow *narrow_operand(const sy_site *site) { return site->op->args[0]->type->narrow; }

static int width(sy_dtype dtype, const sy_narrow *narrow) {
  return narrow ? narrow->bits : dtype == SY_BOOL ? 1 : 8 * sy_dtype_bytes(dtype);
}

static sy_dtype unsigned_for(int bits) {
  return bits <= 8 ? SY_U8 : bits == 16 ? SY_U16 : bits == 32 ? SY_U32 : SY_U64;
}

static sy_node *masked(sy_node *x, uint64_t mask) {
  return sy_and(x, sy_splat_int(x->func, x->type.dtype, sy_dims(x), (int64_t)mask));
}

// The bits of each element, as an unsigned integer.
static sy_node *bits_of(sy_node *x, const sy_narrow *narrow) {
  if (x->type.dtype == SY_BOOL) return sy_convert(x, SY_U8);
  x = sy_bitcast(x, unsigned_for(width(x->type.dtype, NULL)));
  return narrow ? masked(x, (1U << narrow->bits) - 1) : x;
}

static sy_node *count_ones(sy_node *x) {
  x = sy_sub(x, masked(sy_shift_right(x, 1), 0x5555555555555555));
  x = sy_add(masked(x, 0x3333333333333333), masked(sy_shift_right(x, 2), 0x3333333333333333));
  x = masked(sy_add(x, sy_shift_right(x, 4)), 0x0f0f0f0f0f0f0f0f);
  for (int by = 8; by < width(x->type.dtype, NULL); by *= 2) x = sy_add(x, sy_shift_right(x, by));
  return masked(x, 0x7f);
}

static bool has_integers(const sy_site *site) {
  return SY_SITE_NEED(site, sy_is_integer(site->args[0]->type.dtype), "the elements must be integers");
}

static void import_popcnt(sy_site *site) {
  if (!has_integers(site)) return;
  site->results[0] = sy_bitcast(count_ones(bits_of(site->args[0], narrow_operand(site))), site->args[0]->type.dtype);
}

static void import_leading_zeros(sy_site *site) {
  if (!has_integers(site)) return;
  sy_dtype dtype = site->args[0]->type.dtype;
  int bits = width(dtype, narrow_operand(site));
  sy_node *x = bits_of(site->args[0], narrow_operand(site));
  for (int by = 1; by < bits; by *= 2) x = sy_or(x, sy_shift_right(x, by));
  site->results[0] = sy_bitcast(sy_sub(sy_like(x, bits), count_ones(x)), dtype);
}

static void import_shift_right(sy_site *site, sy_op op) {
  const sy_narrow *narrow = narrow_operand(site);
  if (narrow && has_integers(site)) { // the holder's spare bits must be what this shift brings in
    sy_node *spare = sy_like(site->args[0], 8 - narrow->bits);
    site->args[0] = sy_binary(op, sy_binary(SY_OP_SHIFT_LEFT, site->args[0], spare), spare);
  }
  sy_node key = sy_site_key(site, op);
  sy_site_intern(site, &key);
}

static void import_logical_shift(sy_site *site) { import_shift_right(site, SY_OP_SHIFT_RIGHT_LOGICAL); }
static void import_arithmetic_shift(sy_site *site) { import_shift_right(site, SY_OP_SHIFT_RIGHT_ARITHMETIC); }

static sy_node *bit_offsets(const sy_node *parts, int bits) {
  sy_node *index = sy_iota(parts->func, parts->type.dtype, sy_dims(parts), parts->type.rank - 1);
  return sy_mul(index, sy_like(index, bits));
}

// Between types of which one is narrower than a byte. The first part holds the lowest bits.
static sy_node *regroup(sy_site *site, sy_node *x, int from, int to) {
  sy_node *narrower = from < to ? x : sy_splat(site->func, SY_U8, sy_site_dims(site, 0), 0);
  int last = narrower->type.rank - 1, parts = from < to ? to / from : from / to;
  if (!SY_SITE_NEED(site, last >= 0 && narrower->type.dims[last] == parts, "the last size must be %d", parts)) return x;
  if (from < to) {
    x = sy_convert(x, unsigned_for(to));
    x = sy_binary(SY_OP_SHIFT_LEFT, x, bit_offsets(x, from));
    sy_node *zero = sy_splat(site->func, x->type.dtype, SY_NO_INTS, 0);
    return sy_reduce(1, &x, &zero, SY_INTS(last), sy_combiner(site->im->module, SY_OP_OR, x->type.dtype));
  }
  int64_t dims[SY_MAX_RANK];
  for (int i = 0; i < last; i++) dims[i] = i;
  x = sy_broadcast(x, sy_site_dims(site, 0), (sy_ints){last, dims});
  return sy_convert(masked(sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, x, bit_offsets(x, to)), (1U << to) - 1), SY_U8);
}

static void import_bitcast(sy_site *site) {
  sy_node *x = site->args[0];
  sy_dtype dtype = sy_site_type(site, 0)->dtype;
  const sy_narrow *narrows[] = {narrow_operand(site), site->types[0]->narrow};
  for (int i = 0; i < 2; i++) {
    if (!narrows[i] || narrows[i]->kind == SY_NARROW_INTEGER) continue;
    SY_IMPORT_FAIL(site->im, SY_UNIMPLEMENTED, "the bits of %s are not supported", narrows[i]->name);
    return;
  }
  int from = width(x->type.dtype, narrows[0]), to = width(dtype, narrows[1]);
  if (from < 8 || to < 8) x = bits_of(x, narrows[0]);
  if ((from < 8 || to < 8) && from != to) x = regroup(site, x, from, to);
  site->results[0] = (dtype == SY_BOOL ? sy_convert : sy_bitcast)(x, dtype);
}

static sy_node *clamp(sy_node *low, sy_node *x, sy_node *high) { return sy_min(sy_max(x, low), high); }

static void import_clamp(sy_site *site) { site->results[0] = clamp(site->args[0], site->args[1], site->args[2]); }

// Keeps the rounding of a cast to f16 or bf16 that is at once cast again, by passing the value through a bitcast. This
// is only for other clients, whose modules have a name. Our own client marks the casts that a user wrote.
static sy_node *keep_rounding(const sy_site *site, sy_node *x) {
  sy_dtype dtype = x->type.dtype;
  bool narrowed = x->op == SY_OP_CONVERT && (dtype == SY_F16 || dtype == SY_BF16);
  sy_source_entries attrs = site->im->module_op->attrs;
  if (!narrowed || !sy_import_charge(site->im, attrs.count / 8) || !sy_source_find(attrs, "sym_name")) return x;
  return sy_bitcast(sy_bitcast(x, SY_U16), dtype);
}

// A float saturates on its way to a narrow integer, as it does to any other.
static void import_convert(sy_site *site) {
  const sy_narrow *narrow = site->types[0]->narrow;
  site->args[0] = keep_rounding(site, site->args[0]);
  sy_node key = sy_site_key(site, SY_OP_CONVERT), *x = sy_intern(site->func, &key);
  if (narrow && narrow->kind == SY_NARROW_INTEGER && sy_is_inexact(site->args[0]->type.dtype)) {
    int low = narrow->holder == SY_I8 ? -(1 << (narrow->bits - 1)) : 0;
    x = clamp(sy_like(x, low), x, sy_like(x, low + (1 << narrow->bits) - 1));
  }
  site->results[0] = x;
}

// StableHLO allows a scalar condition, but our node needs one for each element, so a scalar is broadcast.
static void import_select(sy_site *site) {
  sy_node **args = site->args;
  if (!args[0]->type.rank) args[0] = sy_broadcast(args[0], sy_dims(args[1]), SY_NO_INTS);
  sy_node key = sy_site_key(site, SY_OP_SELECT);
  sy_site_intern(site, &key);
}

static sy_node *float_operand(const sy_site *site) {
  sy_dtype dtype = site->args[0]->type.dtype;
  SY_SITE_NEED(site, sy_is_float(dtype), "the elements must be floats");
  return sy_convert(site->args[0], sy_compute_dtype(dtype));
}

static sy_node *is_finite(sy_node *x) { return sy_compare(SY_LT, sy_unary(SY_OP_ABS, x), sy_like(x, INFINITY)); }
static void import_is_finite(sy_site *site) { site->results[0] = is_finite(float_operand(site)); }

// With no mantissa there is no NaN, and infinity takes its place.
static void import_reduce_precision(sy_site *site) {
  sy_node key = sy_site_key(site, SY_OP_REDUCE_PRECISION), *x = site->args[0], *y = sy_intern(site->func, &key);
  site->results[0] = sy_attr(y, SY_MANTISSA_BITS) ? y : sy_select(sy_compare(SY_NE, x, x), sy_like(x, INFINITY), y);
}

// The sign of a zero is that zero, so the product keeps it.
static void return_signed(sy_site *site, sy_node *size, sy_node *x) {
  site->results[0] = sy_convert(sy_mul(size, sy_unary(SY_OP_SIGN, x)), site->args[0]->type.dtype);
}

static void import_round_away(sy_site *site) {
  sy_node *x = float_operand(site), *size = sy_unary(SY_OP_ABS, x), *whole = sy_unary(SY_OP_FLOOR, size);
  sy_node *up = sy_compare(SY_GE, sy_sub(size, whole), sy_like(x, 0.5));
  return_signed(site, sy_select(up, sy_add(whole, sy_like(x, 1)), whole), x);
}

// A step of Newton's method makes up for the rounding of the exponent.
static void import_cbrt(sy_site *site) {
  if (sy_is_complex(site->args[0]->type.dtype)) {
    site->results[0] = sy_binary(SY_OP_POWER, site->args[0], sy_like(site->args[0], 1.0 / 3));
    return;
  }
  sy_node *x = float_operand(site), *size = sy_unary(SY_OP_ABS, x), *third = sy_like(x, 1.0 / 3);
  sy_node *root = sy_binary(SY_OP_POWER, size, third);
  sy_node *better = sy_sub(root, sy_mul(sy_sub(root, sy_div(size, sy_mul(root, root))), third));
  return_signed(site, sy_select(is_finite(better), better, root), x);
}

const sy_handler sy_pointwise_handlers[] = {
    {"convert", import_convert, 1, 1, 0, false},
    {"select", import_select, 3, 1, 0, true},
    {"bitcast_convert", import_bitcast, 1, 1, 0, false},
    {"shift_right_logical", import_logical_shift, 2, 1, 0, false},
    {"shift_right_arithmetic", import_arithmetic_shift, 2, 1, 0, false},
    {"reduce_precision", import_reduce_precision, 1, 1, 0, false},
    {"clamp", import_clamp, 3, 1, 0, true},
    {"cbrt", import_cbrt, 1, 1, 0, false},
    {"is_finite", import_is_finite, 1, 1, 0, false},
    {"round_nearest_afz", import_round_away, 1, 1, 0, false},
    {"popcnt", import_popcnt, 1, 1, 0, false},
    {"count_leading_zeros", import_leading_zeros, 1, 1, 0, false},
    {0},
};

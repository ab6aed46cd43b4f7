#include "ir/core/narrow.h"

#include <math.h>

#include "ir/core/build.h"

static const sy_narrow types[] = {
    {"i2", SY_I8, SY_NARROW_INTEGER, 2, 0, 0},           {"i4", SY_I8, SY_NARROW_INTEGER, 4, 0, 0},
    {"ui2", SY_U8, SY_NARROW_INTEGER, 2, 0, 0},          {"ui4", SY_U8, SY_NARROW_INTEGER, 4, 0, 0},
    {"f4E2M1FN", SY_F32, SY_NARROW_FINITE, 4, 1, 1},     {"f6E2M3FN", SY_F32, SY_NARROW_FINITE, 6, 3, 1},
    {"f6E3M2FN", SY_F32, SY_NARROW_FINITE, 6, 2, 3},     {"f8E3M4", SY_F32, SY_NARROW_IEEE, 8, 4, 3},
    {"f8E4M3", SY_F32, SY_NARROW_IEEE, 8, 3, 7},         {"f8E4M3FNUZ", SY_F32, SY_NARROW_FNUZ, 8, 3, 8},
    {"f8E4M3B11FNUZ", SY_F32, SY_NARROW_FNUZ, 8, 3, 11}, {"f8E5M2FNUZ", SY_F32, SY_NARROW_FNUZ, 8, 2, 16},
    {"f8E8M0FNU", SY_F32, SY_NARROW_POWER, 8, 0, 127},
};

const sy_narrow *sy_narrow_find(const char *name, int length) {
  for (int i = 0; i < SY_COUNT(types); i++) {
    if (strlen(types[i].name) == (size_t)length && memcmp(name, types[i].name, (size_t)length) == 0) return &types[i];
  }
  return NULL;
}

// The bits of the largest finite float.
static unsigned largest(const sy_narrow *type) {
  return (1U << (type->bits - 1)) - 1 - (type->kind == SY_NARROW_IEEE ? 1U << type->mantissa_bits : 0);
}

double sy_narrow_value(const sy_narrow *type, unsigned bits) {
  if (type->kind == SY_NARROW_POWER) return bits == 0xff ? NAN : ldexp(1, (int)bits - type->bias);
  unsigned sign = 1U << (type->bits - 1), size = bits & (sign - 1), one = 1U << type->mantissa_bits;
  bool negative = bits & sign;
  if (type->kind == SY_NARROW_INTEGER) return size + (negative ? type->holder == SY_I8 ? -1.0 : 1.0 : 0.0) * sign;
  if (type->kind == SY_NARROW_FNUZ && negative && !size) return NAN;
  int exponent = (int)(size / one), shift = type->bias + type->mantissa_bits;
  double value = exponent ? ldexp(one + size % one, exponent - shift) : ldexp(size, 1 - shift);
  if (size > largest(type)) value = size % one ? NAN : INFINITY;
  return negative ? -value : value;
}

static sy_node *wrap(const sy_narrow *type, sy_node *x) {
  sy_node *spare = sy_like(x, 8 - type->bits);
  sy_op back = type->holder == SY_I8 ? SY_OP_SHIFT_RIGHT_ARITHMETIC : SY_OP_SHIFT_RIGHT_LOGICAL;
  return sy_binary(back, sy_binary(SY_OP_SHIFT_LEFT, x, spare), spare);
}

// Rounds the bits of an f32, halves upwards, to its exponent. The least power is subnormal there.
static sy_node *nearest_power(sy_node *x) {
  sy_node *bits = sy_bitcast(x, SY_U32), *half = sy_like(bits, 0x400000), *infinity = sy_like(bits, 0x7f800000);
  sy_node *power = sy_binary(SY_OP_AND, sy_add(bits, half), infinity);
  power = sy_select(sy_compare(SY_LT, bits, sy_like(bits, 0x600000)), half, power);
  return sy_select(sy_compare(SY_LT, bits, sy_sub(infinity, half)), sy_bitcast(power, SY_F32), sy_like(x, NAN));
}

sy_node *sy_narrow_round(const sy_narrow *type, sy_node *x) {
  if (type->kind == SY_NARROW_INTEGER) return wrap(type, x);
  if (type->kind == SY_NARROW_POWER) return nearest_power(x);
  double top = sy_narrow_value(type, largest(type));
  sy_node *bits = sy_bitcast(x, SY_I32),
          *binade = sy_bitcast(sy_binary(SY_OP_AND, bits, sy_like(bits, 0x7f800000)), SY_F32);
  binade = sy_binary(SY_OP_MAXIMUM, binade, sy_like(x, ldexp(1, 1 - type->bias)));
  sy_node *step = sy_mul(sy_binary(SY_OP_MINIMUM, binade, sy_like(x, top)), sy_like(x, ldexp(1, -type->mantissa_bits)));
  sy_node *y = sy_mul(sy_unary(SY_OP_ROUND_EVEN, sy_div(x, step)), step);
  double beyond = type->kind == SY_NARROW_IEEE ? INFINITY : type->kind == SY_NARROW_FINITE ? top : NAN;
  sy_node *overflows = sy_compare(SY_GT, sy_unary(SY_OP_ABS, y), sy_like(x, top));
  y = sy_select(overflows, sy_copy_sign(sy_like(x, beyond), x), y);
  return type->kind == SY_NARROW_FNUZ ? sy_select(sy_compare(SY_EQ, y, sy_like(x, 0)), sy_like(x, 0), y) : y;
}

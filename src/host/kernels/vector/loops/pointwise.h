// The vector primitives on f32 and 32-bit integers, and those that only move bits.
#pragma once

#include "host/kernels/vector/loops/functions.h"
#include "host/kernels/vector/scalar.h"

#define F32_AT(operand) v_read(SY_F32, operand, i, n)
#define BITS_AT(bytes, operand) v_load_bits(bytes, (const char *)(operand) + i * (bytes), n)

#define F32_PRIMITIVE(name, value) \
  static SY_PRIMITIVE(name) { EACH_VECTOR(count, v_write(SY_F32, out, i, n, value)); }
#define BITS_PRIMITIVE(name, bytes, value) \
  static SY_PRIMITIVE(name) { EACH_VECTOR(count, v_store_bits(bytes, (char *)out + i * (bytes), value, n)); }

INLINE vu v_truth(vmask mask) { return (vu)v_select(mask, (vf)((vu){0} + 1), v_splat(0)); }

F32_PRIMITIVE(abs_f32, v_abs(F32_AT(a)))
F32_PRIMITIVE(negate_f32, -F32_AT(a))
F32_PRIMITIVE(sign_f32, v_sign(F32_AT(a)))
F32_PRIMITIVE(floor_f32, v_floor(F32_AT(a)))
F32_PRIMITIVE(ceil_f32, v_ceil(F32_AT(a)))
F32_PRIMITIVE(round_even_f32, v_round_even(F32_AT(a)))
F32_PRIMITIVE(sqrt_f32, v_sqrt(F32_AT(a)))
F32_PRIMITIVE(rsqrt_f32, v_rsqrt(F32_AT(a)))
F32_PRIMITIVE(exp_f32, v_exp(F32_AT(a)))
F32_PRIMITIVE(expm1_f32, v_expm1(F32_AT(a)))
F32_PRIMITIVE(log_f32, v_log(F32_AT(a)))
F32_PRIMITIVE(log1p_f32, v_log1p(F32_AT(a)))
F32_PRIMITIVE(logistic_f32, v_logistic(F32_AT(a)))
F32_PRIMITIVE(tanh_f32, v_tanh(F32_AT(a)))
F32_PRIMITIVE(erf_f32, v_erf(F32_AT(a)))
F32_PRIMITIVE(erfc_f32, v_erfc(F32_AT(a)))
F32_PRIMITIVE(gelu_f32, v_gelu(F32_AT(a)))
F32_PRIMITIVE(gelu_tanh_f32, v_gelu_tanh(F32_AT(a)))
F32_PRIMITIVE(gelu_cubic_f32, v_gelu_cubic(F32_AT(a), F32_AT(b), F32_AT(c)))
F32_PRIMITIVE(add_f32, F32_AT(a) + F32_AT(b))
F32_PRIMITIVE(subtract_f32, F32_AT(a) - F32_AT(b))
F32_PRIMITIVE(multiply_f32, F32_AT(a) * F32_AT(b))
F32_PRIMITIVE(divide_f32, F32_AT(a) / F32_AT(b))
F32_PRIMITIVE(maximum_f32, v_maximum(F32_AT(a), F32_AT(b)))
F32_PRIMITIVE(minimum_f32, v_minimum(F32_AT(a), F32_AT(b)))

// The lanes hold real and imaginary parts in turn.
INLINE vf v_complex_product(vf x, vf y) {
  const vu odd = v_lane_indices() & 1;
  const vmask is_real = v_equal(__builtin_convertvector((vi)odd, vf), v_splat(0));
  const vf other = v_swap_lanes(y, 1), crossed = v_swap_lanes(x, 1) * v_select(is_real, other, y);
  return x * v_select(is_real, y, other) + (vf)((vu)crossed ^ (odd ^ 1) << 31);
}

static SY_PRIMITIVE(multiply_c64) {
  EACH_VECTOR(2 * count, v_write(SY_F32, out, i, n, v_complex_product(F32_AT(a), F32_AT(b))));
}

BITS_PRIMITIVE(equal_f32, 1, v_truth(v_equal(F32_AT(a), F32_AT(b))))
BITS_PRIMITIVE(not_equal_f32, 1, v_truth(v_equal(F32_AT(a), F32_AT(b))) ^ 1)
BITS_PRIMITIVE(less_f32, 1, v_truth(v_less(F32_AT(a), F32_AT(b))))
BITS_PRIMITIVE(less_equal_f32, 1, v_truth(v_less_equal(F32_AT(a), F32_AT(b))))
BITS_PRIMITIVE(greater_f32, 1, v_truth(v_less(F32_AT(b), F32_AT(a))))
BITS_PRIMITIVE(greater_equal_f32, 1, v_truth(v_less_equal(F32_AT(b), F32_AT(a))))

#define I32_COMPARISON(name, op) BITS_PRIMITIVE(name, 1, (vu)((vi)BITS_AT(4, a) op(vi) BITS_AT(4, b)) & 1)

I32_COMPARISON(equal_i32, ==)
I32_COMPARISON(not_equal_i32, !=)
I32_COMPARISON(less_i32, <)
I32_COMPARISON(less_equal_i32, <=)
I32_COMPARISON(greater_i32, >)
I32_COMPARISON(greater_equal_i32, >=)

// Its bits, moved into those of an f16, are worth a 256th.
INLINE vf v_from_e4m3(vu bits) {
  const vf size = v_from_f16((bits & 0x7f) << 7) * 256;
  return (vf)((vu)v_select(v_less(size, v_splat(480)), size, v_splat(NAN)) | (bits & 0x80) << 24);
}

// `overflow` and `nan` are the bits that these give, without the sign.
INLINE vu v_to_fp8(vf x, int exponent_bits, uint32_t overflow, uint32_t nan) {
  const int mantissa_bits = 7 - exponent_bits, dropped = 23 - mantissa_bits;
  const uint32_t least_normal = (129U - (1U << (exponent_bits - 1))) << 23;
  const vu size = (vu)v_abs(x), zero = {0};
  const vu normal = (size - least_normal + (1U << 23) + (1U << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  const vu anchor = zero + least_normal + ((uint32_t)dropped << 23); // its last place is worth one subnormal step
  const vu subnormal = (vu)((vf)size + (vf)anchor) - anchor;
  const vu bits = (vu)v_select(v_less((vf)size, (vf)(zero + least_normal)), (vf)subnormal, (vf)normal);
  const vu over = (vu)((vi)bits > (int32_t)overflow), limited = (bits & ~over) | (overflow & over);
  return (vu)v_select(v_is_number(x), (vf)limited, (vf)(zero + nan)) | ((vu)x >> 24 & 0x80);
}

F32_PRIMITIVE(f16_to_f32, v_read(SY_F16, a, i, n))
F32_PRIMITIVE(bf16_to_f32, v_read(SY_BF16, a, i, n))
F32_PRIMITIVE(u8_to_f32, __builtin_convertvector((vi)BITS_AT(1, a), vf))
F32_PRIMITIVE(i32_to_f32, __builtin_convertvector((vi)BITS_AT(4, a), vf))
F32_PRIMITIVE(i8_to_f32, __builtin_convertvector((vi)(BITS_AT(1, a) << 24) >> 24, vf))
F32_PRIMITIVE(e4m3_to_f32, v_from_e4m3(BITS_AT(1, a)))
F32_PRIMITIVE(e5m2_to_f32, v_from_f16(BITS_AT(1, a) << 8))
BITS_PRIMITIVE(f32_to_e4m3, 1, v_to_fp8(F32_AT(a), 4, 0x7f, 0x7f))
BITS_PRIMITIVE(f32_to_e5m2, 1, v_to_fp8(F32_AT(a), 5, 0x7c, 0x7e))
BITS_PRIMITIVE(f32_to_f16, 2, v_to_f16(F32_AT(a)))
BITS_PRIMITIVE(f32_to_bf16, 2, v_to_bf16(F32_AT(a)))

// The ops on 32-bit integers that do not depend on the sign, of which random number generators are made.
#define WORD_PRIMITIVE(name, op) BITS_PRIMITIVE(name, 4, BITS_AT(4, a) op BITS_AT(4, b))
#define SHIFT_PRIMITIVE(name, op) \
  BITS_PRIMITIVE(name, 4, (BITS_AT(4, a) op(BITS_AT(4, b) & 31)) & (vu)(BITS_AT(4, b) < 32))

WORD_PRIMITIVE(add_words, +)
WORD_PRIMITIVE(subtract_words, -)
WORD_PRIMITIVE(multiply_words, *)
WORD_PRIMITIVE(and_words, &)
WORD_PRIMITIVE(or_words, |)
WORD_PRIMITIVE(xor_words, ^)
SHIFT_PRIMITIVE(shift_left_words, <<)
SHIFT_PRIMITIVE(shift_right_words, >>)

// The compiler makes vectors of the other ops on bytes by itself. Quantised weights are unpacked with these.
#define BYTE_SHIFT_PRIMITIVE(name, op) \
  BITS_PRIMITIVE(name, 1, (BITS_AT(1, a) op(BITS_AT(1, b) & 7)) & (vu)((vi)BITS_AT(1, b) < 8) & 0xff)

BYTE_SHIFT_PRIMITIVE(shift_left_bytes, <<)
BYTE_SHIFT_PRIMITIVE(shift_right_bytes, >>)

INLINE vu v_choose(vu truth, vu yes, vu no) { return no ^ ((yes ^ no) & -truth); }

BITS_PRIMITIVE(select_1, 1, v_choose(BITS_AT(1, a), BITS_AT(1, b), BITS_AT(1, c)))
BITS_PRIMITIVE(select_2, 2, v_choose(BITS_AT(1, a), BITS_AT(2, b), BITS_AT(2, c)))
BITS_PRIMITIVE(select_4, 4, v_choose(BITS_AT(1, a), BITS_AT(4, b), BITS_AT(4, c)))

INLINE vu v_larger(vi a, vi b) { return (vu)((a & (a > b)) | (b & ~(a > b))); }

BITS_PRIMITIVE(maximum_i32, 4, v_larger((vi)BITS_AT(4, a), (vi)BITS_AT(4, b)))
BITS_PRIMITIVE(minimum_i32, 4, ~v_larger((vi)~BITS_AT(4, a), (vi)~BITS_AT(4, b)))

INLINE vi v_shift_arithmetic(vi x, vu bits) { return x >> (vi)((bits | (vu)(bits > 31)) & 31); }

BITS_PRIMITIVE(shift_arithmetic_words, 4, (vu)v_shift_arithmetic((vi)BITS_AT(4, a), BITS_AT(4, b)))
BITS_PRIMITIVE(u8_to_i32, 4, BITS_AT(1, a))
BITS_PRIMITIVE(i32_to_byte, 1, BITS_AT(4, a) & 0xff)

// Rounds towards zero and saturates at the ends of [low, high]. NaN gives 0.
INLINE vu v_to_integer(vf x, int32_t low, int32_t high) {
  const float top = high == INT32_MAX ? 0x1.fffffep30F : (float)high;
  const vi whole = __builtin_convertvector(v_clamp(v_select(v_is_number(x), x, v_splat(0)), (float)low, top), vi);
  return (vu)v_select(v_less(v_splat(top), x), (vf)((vi){0} + high), (vf)whole);
}

BITS_PRIMITIVE(f32_to_i32, 4, v_to_integer(F32_AT(a), INT32_MIN, INT32_MAX))
BITS_PRIMITIVE(f32_to_i16, 2, v_to_integer(F32_AT(a), INT16_MIN, INT16_MAX) & 0xffff)
BITS_PRIMITIVE(f32_to_i8, 1, v_to_integer(F32_AT(a), INT8_MIN, INT8_MAX) & 0xff)
BITS_PRIMITIVE(f32_to_u8, 1, v_to_integer(F32_AT(a), 0, UINT8_MAX))
F32_PRIMITIVE(u32_to_f32, __builtin_convertvector(BITS_AT(4, a), vf))

// One word of Threefry-2x32 for the counter (x, 0); see ir/algorithms/threefry.h.
INLINE vu v_threefry(vu x, vu first_key, vu second_key, int word) {
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const vu keys[] = {first_key, second_key, first_key ^ second_key ^ 0x1BD11BDA};
  vu y = keys[1];
  x += keys[0];
  UNROLL for (uint32_t injection = 1; injection <= 5; injection++) {
    UNROLL for (uint32_t round = 0; round < 4; round++) {
      const int bits = rotations[(injection - 1) % 2 * 4 + round];
      x += y;
      y = (y << bits | y >> (32 - bits)) ^ x;
    }
    x += keys[injection % 3];
    y += keys[(injection + 1) % 3] + injection;
  }
  return word ? y : x;
}

BITS_PRIMITIVE(threefry_first, 4, v_threefry(BITS_AT(4, a), BITS_AT(4, b), BITS_AT(4, c), 0))
BITS_PRIMITIVE(threefry_second, 4, v_threefry(BITS_AT(4, a), BITS_AT(4, b), BITS_AT(4, c), 1))

INLINE void fill(int bytes, int64_t count, char *out, const void *element) {
  vu bits = (vu){0} + v_load_bits(bytes, element, 1)[0];
  EACH_VECTOR(count, v_store_bits(bytes, out + i * bytes, bits, n));
}

static SY_PRIMITIVE(fill_2) { fill(2, count, out, a); }
static SY_PRIMITIVE(fill_4) { fill(4, count, out, a); }

INLINE vf v_reduce_precision(vf x, const sy_narrowing *to) {
  vu bits = (vu)x;
  vf rounded = (vf)((bits + (uint32_t)to->bias + (bits >> to->dropped & (uint32_t)to->odd)) & (uint32_t)to->kept);
  vf size = v_abs(rounded);
  size = v_select(v_less(size, v_splat((float)to->smallest)), v_splat(0), size);
  size = v_select(v_less(size, v_splat((float)to->overflow)), size, v_splat(INFINITY));
  return v_select(v_is_number(x), v_with_sign(size, x), x);
}

static SY_PRIMITIVE(reduce_precision_f32) {
  const sy_narrowing to = sy_narrowing_of(SY_F32, b);
  EACH_VECTOR(count, v_write(SY_F32, out, i, n, v_reduce_precision(F32_AT(a), &to)));
}

INLINE vf v_multiply(vf a, vf b) { return a * b; }
INLINE vf v_read_flipped(const void *from, int64_t i, int64_t n, uint32_t bits) {
  return (vf)(BITS_AT(4, from) ^ bits);
}

// Four chains hide the latency, and short runs keep the rounding error of a long sum down. `sign` is a bit that is
// flipped in the operands and in the result.
INLINE void fold(vf (*op)(vf, vf), float identity, uint32_t sign, int64_t count, void *out, const char *in) {
  enum { CHAINS = 4, ROUND = CHAINS * LANES, RUN = 64 * ROUND };
  vf total = v_splat(identity);
  int64_t done = 0;
  while (count - done >= ROUND) {
    vf chains[CHAINS] = {v_splat(identity), v_splat(identity), v_splat(identity), v_splat(identity)};
    for (int64_t end = sy_min64(count, done + RUN); end - done >= ROUND; done += ROUND) {
      UNROLL for (int j = 0; j < CHAINS; j++) chains[j] =
          op(chains[j], v_read_flipped(in, done + j * LANES, LANES, sign));
    }
    total = op(total, op(op(chains[0], chains[1]), op(chains[2], chains[3])));
  }
  EACH_VECTOR(count - done, total = op(total, v_keep(v_read_flipped(in, done + i, n, sign), n, identity)));
  v_store_bits(4, out, (vu)op(v_read_flipped(out, 0, 1, sign), v_across(op, total)) ^ sign, 1);
}

INLINE vf v_larger_bits(vf a, vf b) { return (vf)v_larger((vi)a, (vi)b); }

// Flipping all bits turns the largest into the least.
INLINE void fold_largest_i32(uint32_t flip, int64_t count, void *out, const void *in) {
  const vf first = (vf)((vu){0} + (v_load_bits(4, out, 1)[0] ^ flip));
  vf total = first;
  EACH_VECTOR(count, total = v_larger_bits(total, v_select(v_first(n), v_read_flipped(in, i, n, flip), first)));
  v_store_bits(4, out, (vu)v_across(v_larger_bits, total) ^ flip, 1);
}

static SY_PRIMITIVE(fold_maximum_i32) { fold_largest_i32(0, count, out, a); }
static SY_PRIMITIVE(fold_minimum_i32) { fold_largest_i32(UINT32_MAX, count, out, a); }

// The order of an integer sum does not matter.
static SY_PRIMITIVE(fold_add_words) {
  vu total = v_load_bits(4, out, 1);
  EACH_VECTOR(count, total += BITS_AT(4, a));
  for (int lane = 1; lane < LANES; lane++) total[0] += total[lane];
  v_store_bits(4, out, total, 1);
}

static SY_PRIMITIVE(fold_add_f32) { fold(v_add, -0.0F, 0, count, out, a); }
static SY_PRIMITIVE(fold_multiply_f32) { fold(v_multiply, 1, 0, count, out, a); }
static SY_PRIMITIVE(fold_minimum_f32) { fold(v_minimum, INFINITY, 0, count, out, a); }
// A minimum takes half the instructions of a maximum.
static SY_PRIMITIVE(fold_maximum_f32) { fold(v_minimum, INFINITY, SIGN_BIT, count, out, a); }

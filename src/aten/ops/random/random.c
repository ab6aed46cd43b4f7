// The basic random ops. Each element's bits are Threefry of its index, so every plugin draws the same numbers. The key
// is an input of the program that changes with each call.
#include "aten/ops/random/random.h"

#include <math.h>

#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/composite.h"
#include "ir/algorithms/nodes.h"
#include "ir/algorithms/threefry.h"

// Two independent ui32 words for each element.
typedef struct words {
  sy_node *high, *low;
} words;

static sy_node *threefry_word(sy_node *const seed[2], sy_node *counter, int word) {
  sy_composite_builder c = {0};
  sy_node *x[2] = {sy_composite_pass(&c, counter)}, *key[2];
  for (int i = 0; i < 2; i++) key[i] = sy_composite_pass(&c, sy_expand(seed[i], sy_dims(counter)));
  x[1] = sy_like(x[0], 0);
  sy_threefry(key, x);
  return sy_composite_finish(&c, SY_COMPOSITE_THREEFRY, 1, &x[word], 1, &(sy_setting){"word", word});
}

// The counter of each element is its index.
static words threefry(sy_node *const seed[2], sy_ints sizes) {
  int64_t count = sy_product(sizes.n, sizes.v);
  sy_node *index = sy_iota(seed[0]->func, count > UINT32_MAX ? SY_U64 : SY_U32, SY_INTS(count), 0);
  sy_node *x[] = {sy_convert(index, SY_U32), NULL};
  if (count > UINT32_MAX) {
    x[1] = sy_convert(sy_shift_right(index, 32), SY_U32);
    sy_threefry(seed, x);
  } else {
    for (int word = 0; word < 2; word++) x[word] = threefry_word(seed, index, word);
  }
  return (words){sy_reshape(x[0], sizes), sy_reshape(x[1], sizes)};
}

static words draw(sy_lowering *l, sy_ints sizes) {
  sy_node *seed[2];
  sy_read_seed(l, seed);
  return threefry(seed, sizes);
}

// Returns the top `bits` bits of a word as a float in [0, 1).
static sy_node *fraction(sy_node *word, int bits, sy_dtype dtype) {
  return sy_times(sy_convert(sy_shift_right(word, 32 - bits), dtype), ldexp(1, -bits));
}

sy_node *sy_uniform(sy_lowering *l, sy_ints sizes, sy_dtype dtype) {
  words w = draw(l, sizes);
  if (dtype != SY_F64) return fraction(w.high, sy_dtypes[dtype].mantissa_bits + 1, SY_F32);
  return sy_add(fraction(w.high, 26, SY_F64), sy_times(fraction(w.low, 27, SY_F64), 0x1p-26));
}

// A stream's key is the call's key, changed in a fixed way and then enciphered.
void sy_uniform_pair(sy_node *const seed[2], sy_node *stream, sy_ints sizes, sy_dtype wide, sy_node *out[2]) {
  sy_node *changed[] = {sy_xor(seed[0], sy_convert(stream, SY_U32)), sy_not(seed[1])};
  words key = threefry(changed, SY_NO_INTS), w = threefry((sy_node *[]){key.high, key.low}, sizes);
  int bits = (int)sy_min64(sy_dtypes[wide].mantissa_bits, 32);
  for (int i = 0; i < 2; i++) out[i] = sy_plus(fraction(i ? w.low : w.high, bits, wide), ldexp(0.5, -bits));
}

// Draws normal numbers by the Box-Muller transform.
static sy_node *normal(sy_lowering *l, sy_ints sizes, sy_dtype wide) {
  words w = draw(l, sizes);
  sy_node *level = sy_times(sy_plus(sy_convert(w.high, wide), 1), 0x1p-32); // in (0, 1]
  sy_node *angle = sy_times(sy_convert(w.low, wide), 2 * M_PI * 0x1p-32);
  return sy_mul(sy_sqrt(sy_times(sy_log(level), -2)), sy_unary(SY_OP_COS, angle));
}

static bool expect_float(sy_lowering *l, sy_dtype dtype) {
  if (!sy_is_float(dtype)) sy_fail(l, SY_INVALID, "not implemented for '%s'", sy_dtype_name(dtype));
  return sy_is_float(dtype);
}

// Each part of a complex number is drawn by itself.
static sy_list sizes_of_parts(sy_ints sizes, sy_dtype dtype) {
  sy_list parts = sy_list_of(sizes);
  if (sy_is_complex(dtype)) sy_push(&parts, 2);
  return parts;
}

static sy_node *from_parts(sy_node *parts, sy_ints sizes, sy_dtype dtype) {
  return sy_is_complex(dtype) ? sy_reshape(sy_from_pairs(parts), sizes) : parts;
}

static void lower_uniform(sy_lowering *l, const sy_arg *a) {
  sy_dtype whole = sy_dtype_of(&a[0]), dtype = sy_part_dtype(whole);
  sy_list parts = sizes_of_parts(sy_sizes_of(&a[0]), whole);
  double from = sy_fixed_or(&a[1], 0), to = sy_fixed_or(&a[2], 1);
  SY_EXPECT(l, from <= to, "expected to return a [from, to) range, but found from=%g > to=%g", from, to);
  if (!expect_float(l, dtype)) return;
  sy_node *y = sy_plus(sy_times(sy_uniform(l, SY_VIEW(parts), dtype), to - from), from);
  // Rounding may reach the open end.
  sy_node *at_end = sy_compare(SY_EQ, sy_round_to(y, dtype), sy_round_to(sy_like(y, to), dtype));
  sy_yield(l, from_parts(sy_convert(sy_select(at_end, sy_like(y, from), y), dtype), sy_sizes_of(&a[0]), whole));
}

static void yield_normal(sy_lowering *l, sy_ints sizes, sy_dtype dtype, const sy_arg *mean, const sy_arg *deviation) {
  if (!expect_float(l, sy_part_dtype(dtype))) return;
  sy_dtype wide = sy_compute_dtype(dtype);
  sy_node *scale = sy_read_as(l, deviation, sy_part_dtype(wide));
  if (deviation->fixed)
    SY_EXPECT(l, sy_fixed_or(deviation, 0) >= 0, "expected std >= 0.0, but found %g", sy_fixed_or(deviation, 0));
  if (!deviation->fixed) sy_fail_if(l, sy_is(scale, SY_LT, 0), SY_INVALID, "expected all elements of std >= 0.0");
  sy_node *centre = sy_read_as(l, mean, wide);
  if (sy_is_complex(dtype)) { // PyTorch shares the variance between the parts, and adds a plain number to both
    scale = sy_cast(sy_times(scale, M_SQRT1_2), dtype);
    if (mean->fixed) centre = sy_complex(sy_real(centre), sy_real(centre));
  }
  sy_list parts = sizes_of_parts(sizes, dtype);
  sy_node *y =
      sy_mul(from_parts(normal(l, SY_VIEW(parts), sy_part_dtype(wide)), sizes, dtype), sy_expand(scale, sizes));
  sy_yield(l, sy_convert(sy_add(y, sy_expand(centre, sizes)), dtype));
}

static void lower_normal_fill(sy_lowering *l, const sy_arg *a) {
  yield_normal(l, sy_sizes_of(&a[0]), sy_dtype_of(&a[0]), &a[1], &a[2]);
}

static void lower_normal(sy_lowering *l, const sy_arg *a) {
  sy_list sizes = sy_broadcast_sizes(l, sy_sizes_of(&a[0]), sy_sizes_of(&a[1]));
  yield_normal(l, SY_VIEW(sizes), sy_dtype_of(&a[a[0].kind == SY_ARG_TENSOR ? 0 : 1]), &a[0], &a[1]);
}

sy_node *sy_exponential(sy_lowering *l, sy_ints sizes, sy_dtype wide) {
  sy_node *y = sy_negate(sy_unary(SY_OP_LOG1P, sy_negate(sy_uniform(l, sizes, wide))));
  return sy_max(y, sy_like(y, ldexp(1, -sy_dtypes[wide].mantissa_bits - 1)));
}

static void lower_exponential(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  double rate = sy_fixed_or(&a[1], 1);
  SY_EXPECT(l, rate > 0, "expected lambda > 0.0, but found lambda=%g", rate);
  if (!expect_float(l, dtype)) return;
  sy_yield(l, sy_convert(sy_over(sy_exponential(l, sy_sizes_of(&a[0]), sy_compute_dtype(dtype)), rate), dtype));
}

static void lower_bernoulli(sy_lowering *l, const sy_arg *a) {
  sy_node *chance = sy_read_as(l, &a[1], SY_F32);
  double fixed = a[1].fixed ? sy_fixed_or(&a[1], 0) : 0;
  SY_EXPECT(l, fixed >= 0 && fixed <= 1, "expected p to be in [0, 1], but got p=%g", fixed);
  if (!a[1].fixed) {
    sy_fail_if(l, sy_not(sy_and(sy_is(chance, SY_GE, 0), sy_is(chance, SY_LE, 1))), SY_INVALID,
               "expected p to be in [0, 1]");
  }
  sy_ints sizes = sy_sizes_of(&a[0]);
  sy_yield(l, sy_cast(sy_compare(SY_LT, sy_uniform(l, sizes, SY_F32), sy_expand_checked(l, chance, sizes)),
                      sy_dtype_of(&a[0])));
}

// Returns the largest whole number up to which the type holds all whole numbers.
static int64_t largest_whole(sy_dtype dtype) {
  if (dtype == SY_BOOL) return 1;
  if (sy_is_float(dtype)) return INT64_C(1) << (sy_dtypes[dtype].mantissa_bits + 1);
  return INT64_MAX >> sy_max64(63 + sy_is_signed(dtype) - 8 * sy_dtype_bytes(dtype), 0);
}

// `variant` is the place of the upper bound, which a lower bound precedes at place 2.
static void lower_random_integers(sy_lowering *l, const sy_arg *a) {
  int place = sy_current_op(l)->variant;
  sy_dtype dtype = sy_dtype_of(&a[0]);
  SY_EXPECT(l, !sy_is_complex(dtype), "not implemented for '%s'", sy_dtype_name(dtype));
  int64_t from = place == 2 ? a[1].integer : 0, largest = largest_whole(dtype);
  SY_EXPECT(l, !sy_given(&a[place]) || from < a[place].integer, "expected 'from' to be less than 'to'");
  int64_t last = sy_given(&a[place]) ? a[place].integer - 1 : largest;
  int64_t least = sy_is_signed(dtype) ? -largest - 1 : 0;
  SY_EXPECT(l, sy_is_float(dtype) || (from >= least && last <= largest), "the range is out of bounds for %s",
            sy_dtype_name(dtype));
  // The result is 64 random bits modulo the range, so the bias is below range / 2^64. A range of 0 stands for 2^64.
  words w = draw(l, sy_sizes_of(&a[0]));
  sy_node *bits = sy_or(sy_shift_left(sy_convert(w.high, SY_U64), 32), sy_convert(w.low, SY_U64));
  uint64_t range = (uint64_t)last - (uint64_t)from + 1;
  if (range) bits = sy_binary(SY_OP_REMAINDER, bits, sy_like_int(bits, (int64_t)range));
  sy_node *y = sy_convert(bits, SY_I64);
  sy_yield(l, sy_cast(sy_add(y, sy_like_int(y, from)), dtype));
}

// A permutation is the indices sorted by 64 random bits each.
static void lower_randperm(sy_lowering *l, const sy_arg *a) {
  int64_t count = a[0].integer;
  SY_EXPECT(l, count >= 0 && count - 1 <= largest_whole(sy_destination(l)->dtype),
            "n is negative or too large for the dtype");
  words w = draw(l, SY_INTS(count));
  sy_node *operands[] = {w.high, w.low, sy_iota(sy_main(l), sy_index_dtype(count), SY_INTS(count), 0)}, *p[6];
  sy_func *comparator = sy_func_create(sy_main(l)->module);
  for (int i = 0; i < 6; i++) p[i] = sy_parameter(comparator, &(sy_type){.dtype = operands[i / 2]->type.dtype});
  sy_node *below =
      sy_select(sy_compare(SY_EQ, p[0], p[1]), sy_compare(SY_LT, p[2], p[3]), sy_compare(SY_LT, p[0], p[1]));
  sy_func_return(comparator, 1, &below);
  sy_node *sorted = sy_sort(3, operands, 0, comparator);
  if (!sy_failed(l)) sy_yield(l, sy_cast(sorted->results[2], sy_destination(l)->dtype));
}

static void lower_dropout(sy_lowering *l, const sy_arg *a) {
  double rate = sy_int_or(&a[2], 1) ? sy_fixed_or(&a[1], 0) : 0;
  SY_EXPECT(l, rate >= 0 && rate <= 1, "dropout probability has to be between 0 and 1, but got %g", rate);
  if (!expect_float(l, sy_dtype_of(&a[0]))) return;
  sy_node *x = sy_read_wide(l, &a[0]), *kept = sy_is(sy_uniform(l, sy_dims(x), SY_F32), SY_GE, rate);
  sy_node *y = sy_mul(x, sy_times(sy_convert(kept, x->type.dtype), rate < 1 ? 1 / (1 - rate) : 0));
  sy_yield(l, sy_convert(y, sy_dtype_of(&a[0])));
  sy_yield(l, kept);
}

const sy_aten_op sy_random_ops[] = {
    {"uniform_", "Tensor! self, float from, float to, Generator? generator", lower_uniform, .random = true},
    {"normal_", "Tensor! self, float mean, float std, Generator? generator", lower_normal_fill, .random = true},
    {"normal.Tensor_float", "Tensor mean, float std, Generator? generator", lower_normal, .random = true},
    {"normal.float_Tensor", "float mean, Tensor std, Generator? generator", lower_normal, .random = true},
    {"normal.Tensor_Tensor", "Tensor mean, Tensor std, Generator? generator", lower_normal, .random = true},
    {"exponential_", "Tensor! self, float lambd, Generator? generator", lower_exponential, .random = true},
    {"bernoulli_.float", "Tensor! self, float p, Generator? generator", lower_bernoulli, .random = true},
    {"bernoulli_.Tensor", "Tensor! self, Tensor p, Generator? generator", lower_bernoulli, .random = true},
    {"random_", "Tensor! self, Generator? generator", lower_random_integers, .variant = 1, .random = true},
    {"random_.to", "Tensor! self, int to, Generator? generator", lower_random_integers, .variant = 1, .random = true},
    {"random_.from", "Tensor! self, int from, int? to, Generator? generator", lower_random_integers, .variant = 2,
     .random = true},
    {"randperm.generator_out", "int n, Generator? generator, Tensor! out", lower_randperm, .random = true},
    {"native_dropout", "Tensor input, float p, bool? train -> (Tensor, Tensor)", lower_dropout, .random = true},
    {0},
};

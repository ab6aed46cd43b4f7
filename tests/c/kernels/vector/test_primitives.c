// Every vector primitive, at every length up to two vectors and a bit, in place and at odd addresses.
#include <sys/auxv.h>

#include "support.h"

enum { LONGEST = 35, FOLD_LENGTH = 9001 };

typedef struct primitive primitive;
typedef void (*reference_fn)(const primitive *p, void *out, const void *a, const void *b, const void *c);

struct primitive {
  sy_vector_fn function;
  reference_fn reference; // of one element
  int code;               // its op or direction
  sy_dtype out, in[3];
  bool broadcast; // a is one element
  const int *settings;
};

static void random_element(sy_dtype dtype, void *element, bool small) {
  static const double edges[] = {0,  -0.0,  1,     -1,     2,      7,        8,         31,  32,      63,
                                 64, 255.5, 65520, 0x1p31, 0x1p63, INFINITY, -INFINITY, NAN, 0x1p-24, 0x1.01p0};
  const uint64_t bits[] = {random_bits(), random_bits()};
  memcpy(element, bits, (size_t)sy_dtype_bytes(dtype));
  const int64_t kind = dtype == SY_BOOL ? 0 : small ? 2 : random_between(1, 3);
  if (kind == 0) *(uint8_t *)element &= 1;
  if (kind == 1) sy_store_double(dtype, edges[random_between(0, SY_COUNT(edges) - 1)], element);
  if (kind == 2) sy_store_double(dtype, random_value() * 10, element);
}

static bool same(sy_dtype dtype, const void *actual, const void *expected) {
  if (memcmp(actual, expected, (size_t)sy_dtype_bytes(dtype)) == 0) return true;
  if (sy_is_complex(dtype)) {
    const sy_dtype part = sy_part_dtype(dtype);
    const int width = sy_dtype_bytes(part);
    return same(part, actual, expected) && same(part, (const char *)actual + width, (const char *)expected + width);
  }
  return sy_is_float(dtype) && isnan(sy_load_double(dtype, actual)) && isnan(sy_load_double(dtype, expected));
}

// The four operands end at a fence, or one byte before it. Some lengths get only small numbers, for which i64 has
// shortcuts.
static void check_primitive(const primitive *p) {
  static array rooms[4];
  for (int i = 0; i < 4 && !rooms[i].start; i++) rooms[i] = array_new(SY_U8, 1, (int64_t[]){1024}, NULL, DENSE);
  if (!CHECK(p->function)) return;
  const int64_t width = sy_dtype_bytes(p->out);
  for (int64_t n = 0; n <= LONGEST; n++) {
    const int odd = n % 5 == 4;
    char expected[LONGEST][SY_LARGEST_ELEMENT], *in[3], *out = rooms[3].end - n * width - odd;
    int64_t steps[3];
    for (int j = 0; j < 3; j++) {
      const int64_t count = p->broadcast ? 1 : n, bytes = sy_dtype_bytes(p->in[j]);
      steps[j] = p->broadcast ? 0 : bytes;
      in[j] = steps[j] == width && n % 4 == j ? out : rooms[j].end - count * bytes - odd;
      for (int64_t i = 0; i < count; i++) random_element(p->in[j], in[j] + i * bytes, n % 3 == 0);
    }
    for (int64_t i = 0; i < n; i++)
      p->reference(p, expected[i], in[0] + i * steps[0], in[1] + i * steps[1], in[2] + i * steps[2]);
    p->function(n, out, in[0], p->settings ? (const void *)p->settings : in[1], in[2]);
    for (int64_t i = 0; i < n; i++) {
      if (CHECK(same(p->out, out + i * width, expected[i]))) continue;
      fprintf(stderr, "  code %d, %s to %s: %g, not %g\n", p->code, sy_dtypes[p->in[0]].name, sy_dtypes[p->out].name,
              sy_load_double(p->out, out + i * width), sy_load_double(p->out, expected[i]));
      break;
    }
    memset(out, 0xff, (size_t)(n * width));
    CHECK(array_is_blank(&rooms[3]));
  }
}

static bool is_compute(sy_dtype dtype) { return !sy_is_complex(dtype) && sy_compute_dtype(dtype) == dtype; }

__extension__ typedef __int128 whole;
__extension__ typedef unsigned __int128 unsigned_whole;

static whole load_whole(sy_dtype dtype, const void *element) {
  return dtype == SY_U64 ? (whole)(uint64_t)sy_load_int(dtype, element) : sy_load_int(dtype, element);
}

static uint64_t whole_power(whole x, whole y) {
  if (y < 0) return x == 1 ? 1 : x != -1 ? 0 : y % 2 ? UINT64_MAX : 1;
  if (y == 0) return 1;
  const uint64_t root = whole_power(x, y / 2);
  return root * root * (y % 2 ? (uint64_t)x : 1);
}

static whole on_integers(sy_op op, whole x, whole y, int bits) {
  const whole range = (whole)1 << bits, pattern = x & (range - 1), shift = y < 0 || y > bits ? bits : y;
  switch (op) {
  case SY_OP_ABS: return x < 0 ? -x : x;
  case SY_OP_NEGATE: return -x;
  case SY_OP_SIGN: return x < 0 ? -1 : x > 0;
  case SY_OP_NOT: return ~x;
  case SY_OP_ADD: return x + y;
  case SY_OP_SUBTRACT: return x - y;
  case SY_OP_MULTIPLY: return (whole)((unsigned_whole)x * (unsigned_whole)y);
  case SY_OP_DIVIDE: return y ? x / y : -1;
  case SY_OP_REMAINDER: return y ? x % y : x;
  case SY_OP_POWER: return whole_power(x, y);
  case SY_OP_MAXIMUM: return x > y ? x : y;
  case SY_OP_MINIMUM: return x < y ? x : y;
  case SY_OP_AND: return x & y;
  case SY_OP_OR: return x | y;
  case SY_OP_XOR: return x ^ y;
  case SY_OP_SHIFT_LEFT: return shift == bits ? 0 : pattern << shift;
  case SY_OP_SHIFT_RIGHT_LOGICAL: return pattern >> shift;
  default: return (pattern < range / 2 ? pattern : pattern - range) >> shift;
  }
}

static double on_floats(sy_op op, double x, double y) {
  const bool less = x < y || (x == y && signbit(x));
  switch (op) {
  case SY_OP_ADD: return x + y;
  case SY_OP_SUBTRACT: return x - y;
  case SY_OP_MULTIPLY: return x * y;
  case SY_OP_DIVIDE: return x / y;
  case SY_OP_REMAINDER: return fmod(x, y);
  case SY_OP_POWER: return pow(x, y);
  case SY_OP_ATAN2: return atan2(x, y);
  default: return isnan(x) || isnan(y) ? NAN : less == (op == SY_OP_MINIMUM) ? x : y;
  }
}

static bool is_unary_float(sy_op op, sy_dtype dtype) { return sy_is_float(dtype) && op < SY_OP_ADD; }

static bool is_approximate(sy_op op, sy_dtype dtype) {
  return is_unary_float(op, dtype) || (dtype == SY_F32 && (op == SY_OP_POWER || op == SY_OP_ATAN2));
}

// test_functions.c has the values of the approximate functions. Here an element must not depend on its place.
static void arithmetic(const primitive *p, void *out, const void *a, const void *b, const void *c) {
  const sy_op op = (sy_op)p->code;
  if (p->function && is_approximate(op, p->out)) {
    p->function(1, out, a, b, c);
  } else if (sy_is_float(p->out)) {
    sy_store_double(p->out, on_floats(op, sy_load_double(p->out, a), sy_load_double(p->out, b)), out);
  } else {
    whole result = on_integers(op, load_whole(p->out, a), load_whole(p->out, b), 8 * sy_dtype_bytes(p->out));
    sy_store_int(p->out, (int64_t)(p->out == SY_BOOL && op == SY_OP_NOT ? result & 1 : result), out);
  }
}

// Each of the four products is rounded, as when the parts are computed separately.
static void complex_product(const primitive *p, void *out, const void *a, const void *b, const void *c) {
  (void)c;
  const sy_dtype part = sy_part_dtype(p->out);
  const int64_t width = sy_dtype_bytes(part);
  double terms[2][2];
  for (int i = 0; i < 2; i++) {
    for (int k = 0; k < 2; k++) {
      sy_store_double(
          part, sy_load_double(part, (const char *)a + i * width) * sy_load_double(part, (const char *)b + k * width),
          out);
      terms[i][k] = sy_load_double(part, out);
    }
  }
  sy_store_double(part, terms[0][0] - terms[1][1], out);
  sy_store_double(part, terms[0][1] + terms[1][0], (char *)out + width);
}

static bool is_valid(sy_op op, sy_dtype dtype) {
  if (!is_compute(dtype) || op < SY_OP_ABS || op > SY_OP_SHIFT_RIGHT_LOGICAL) return false;
  if (op == SY_OP_NOT || (op >= SY_OP_AND && op <= SY_OP_XOR)) return !sy_is_float(dtype);
  if (op >= SY_OP_SHIFT_LEFT) return sy_is_integer(dtype);
  if (op == SY_OP_ABS || op == SY_OP_SIGN) return sy_is_signed(dtype) || sy_is_float(dtype);
  if ((op >= SY_OP_FLOOR && op <= SY_OP_TAN) || op == SY_OP_ATAN2) return sy_is_float(dtype);
  return dtype != SY_BOOL || op == SY_OP_ADD || op == SY_OP_MULTIPLY || op == SY_OP_MAXIMUM || op == SY_OP_MINIMUM;
}

static void compare(const primitive *p, void *out, const void *a, const void *b, const void *c) {
  (void)c;
  const sy_dtype dtype = p->in[0];
  double x = sy_load_double(dtype, a), y = sy_load_double(dtype, b);
  if (!sy_is_float(dtype)) x = (double)(load_whole(dtype, a) - load_whole(dtype, b)), y = 0;
  *(uint8_t *)out = (bool[]){
      [SY_EQ] = x == y, [SY_NE] = x != y, [SY_LT] = x<y, [SY_LE] = x <= y, [SY_GT] = x> y, [SY_GE] = x >= y}[p->code];
}

static void convert(const primitive *p, void *out, const void *a, const void *b, const void *c) {
  (void)b, (void)c;
  if (sy_is_float(p->in[0])) {
    sy_store_double(p->out, sy_load_double(p->in[0], a), out);
  } else if (sy_is_float(p->out)) {
    const whole x = load_whole(p->in[0], a);
    sy_store_double(p->out, p->out == SY_F32 ? (float)x : (double)x, out);
  } else {
    sy_store_int(p->out, sy_load_int(p->in[0], a), out);
  }
}

static void choose(const primitive *p, void *out, const void *a, const void *b, const void *c) {
  memcpy(out, p->broadcast ? a : *(const uint8_t *)a ? b : c, (size_t)sy_dtype_bytes(p->out));
}

static void reduce_precision(const primitive *p, void *out, const void *a, const void *b, const void *c) {
  (void)b, (void)c;
  const sy_dtype_info *info = &sy_dtypes[p->out];
  const int top = 1 << (p->settings[0] - 1), lowest = 2 - (1 << (info->exponent_bits - 1));
  double x = sy_load_double(p->out, a);
  if (isfinite(x) && x != 0 && p->settings[1] < info->mantissa_bits) {
    const int last_place = (int)sy_max64(ilogb(x), lowest) - p->settings[1];
    x = ldexp(rint(ldexp(x, -last_place)), last_place);
  }
  if (p->settings[0] < info->exponent_bits && fabs(x) < ldexp(1, 2 - top)) x *= 0;
  if (p->settings[0] < info->exponent_bits && fabs(x) >= ldexp(1, top)) x *= INFINITY;
  sy_store_double(p->out, x, out);
}

static void check_map(sy_vector_fn function, bool valid, reference_fn reference, int code, sy_dtype out, sy_dtype in) {
  if (valid) {
    check_primitive(&(primitive){function, reference, code, out, .in = {in, in, in}});
  } else {
    CHECK(!function);
  }
}

// Small whole numbers and powers of two make every order of folding give the same result.
static void check_fold(sy_vector_fn function, sy_op op, sy_dtype dtype, int64_t n) {
  array in = array_new(dtype, 1, &n, NULL, DENSE);
  char total[8], expected[8];
  sy_store_int(dtype, 1, total), sy_store_int(dtype, 1, expected);
  for (int64_t i = 0; i < n; i++) {
    const int64_t value =
        op == SY_OP_MULTIPLY ? (int64_t[]){1, -1, i < 30 ? 2 : 1}[random_between(0, 2)] : random_between(-99, 99);
    sy_store_int(dtype, value, array_at(&in, i));
    if (n % 7 == 3 && i == n / 2 && sy_is_float(dtype)) sy_store_double(dtype, NAN, array_at(&in, i));
    arithmetic(&(primitive){.code = op, .out = dtype}, expected, expected, array_at(&in, i), NULL);
  }
  function(n, total, in.data, NULL, NULL);
  CHECK(same(dtype, total, expected));
  array_free(&in);
}

static void check_type(const sy_kernels *kernels, sy_dtype dtype, bool shared_too) {
  for (sy_dtype to = 0; to < SY_DTYPE_COUNT; to++) {
    bool valid = !sy_is_complex(dtype) && !sy_is_complex(to) && (is_compute(dtype) || is_compute(to));
    if (shared_too || to == SY_F32 || to == SY_I32 || to == SY_I64 || to == SY_U64)
      check_map(sy_vector_convert(kernels, dtype, to), valid, convert, 0, to, dtype);
  }
  if (!shared_too) return;
  for (sy_op op = 0; op < SY_OP_COUNT; op++) {
    if (op == SY_OP_MULTIPLY && sy_is_complex(dtype)) {
      check_map(sy_vector_arithmetic(kernels, op, dtype), true, complex_product, op, dtype, dtype);
    } else {
      check_map(sy_vector_arithmetic(kernels, op, dtype), is_valid(op, dtype), arithmetic, op, dtype, dtype);
    }
    const sy_vector_fn fold = sy_vector_fold(kernels, op, dtype);
    const bool folds = op == SY_OP_ADD || op == SY_OP_MULTIPLY || (op >= SY_OP_MAXIMUM && op <= SY_OP_XOR);
    CHECK((fold != NULL) == (folds && is_valid(op, dtype)));
    for (int64_t n = 0; fold && n < 140; n += sy_dtype_bytes(dtype) == 4 ? 1 : 23) check_fold(fold, op, dtype, n);
    if (fold && dtype == SY_F32) check_fold(fold, op, dtype, FOLD_LENGTH);
  }
  for (sy_direction d = SY_EQ; d <= SY_GE; d++)
    check_map(sy_vector_compare(kernels, d, dtype), is_compute(dtype), compare, d, SY_BOOL, dtype);
}

// Only what involves 32-bit types or 64-bit integers differs from table to table.
static void typed_primitives(void) {
  for (int t = 0; table(t); t++) {
    for (sy_dtype dtype = 0; dtype < SY_DTYPE_COUNT; dtype++)
      check_type(table(t), dtype, t == 0 || sy_dtype_bytes(dtype) == 4 || dtype == SY_I64 || dtype == SY_U64);
    for (sy_special f = SY_SPECIAL_ERF; f <= SY_SPECIAL_GELU_TANH; f++) {
      check_map(sy_vector_special(table(t), f), true, arithmetic, SY_OP_ABS, SY_F32, SY_F32);
    }
  }
}

static void selecting_and_filling(void) {
  static const sy_dtype widths[] = {SY_U8, SY_U16, SY_U32, SY_U64, SY_C128};
  for (int t = 0; table(t); t++) {
    for (int i = 0; i < SY_COUNT(widths); i++) {
      const sy_dtype d = widths[i];
      check_primitive(&(primitive){sy_vector_select(table(t), 1 << i), choose, .out = d, .in = {SY_BOOL, d, d}});
      check_primitive(
          &(primitive){sy_vector_fill(table(t), 1 << i), choose, .out = d, .in = {d, d, d}, .broadcast = true});
    }
    CHECK(!sy_vector_select(table(t), 3) && !sy_vector_fill(table(t), 3) && !sy_vector_fill(table(t), 32));
  }
}

static void reducing_precision(void) {
  static const int formats[][2] = {{8, 7}, {5, 10}, {4, 3}, {5, 2}, {8, 23}, {2, 1}, {11, 52}, {6, 40}};
  for (int t = 0; table(t); t++) {
    for (int i = 0; i < 2 * SY_COUNT(formats); i++) {
      const sy_dtype d = i % 2 ? SY_F64 : SY_F32;
      check_primitive(&(primitive){
          sy_vector_reduce_precision(table(t), d), reduce_precision, i, d, {d, d, d}, false, formats[i / 2]});
    }
    CHECK(!sy_vector_reduce_precision(table(t), SY_BF16));
  }
}

static void a_wide_integer_is_rounded_once(void) {
  const int64_t just_above_a_tie = ((int64_t)1 << 62) + ((int64_t)1 << 54) + 1;
  uint16_t out;
  sy_vector_convert(table(0), SY_I64, SY_BF16)(1, &out, &just_above_a_tie, NULL, NULL);
  CHECK(sy_bf16_to_f32(out) == 0x1.02p62F);
}

static void selecting_a_table(void) {
  const sy_kernels *best = NULL;
  CHECK_OK(sy_kernels_select(getenv("SYSTOLIC_ISA"), &best));
  int count = 0;
  while (table(count)) count++;
  CHECK(count > 0 && best == table(count - 1));
#if defined(__aarch64__)
  if (getauxval(AT_HWCAP2) & HWCAP2_BF16) CHECK(best->ukernels[SY_GEMM_BF16] != NULL);
#endif
  CHECK_ERROR(sy_kernels_select("sse9", &best), SY_INVALID, "unknown instruction set \"sse9\"");
}

int main(void) {
  RUN(typed_primitives);
  RUN(selecting_and_filling);
  RUN(reducing_precision);
  RUN(a_wide_integer_is_rounded_once);
  RUN(selecting_a_table);
  return check_summary();
}

// Arithmetic, comparisons and folds as plain loops: bool, the integers, f64, and the product of c128.
#include "host/kernels/vector/scalar.h"

// Integers of every width are computed in 64 bits, extended by their own signedness, and then cut back.

static inline uint64_t quotient(uint64_t x, uint64_t y, bool is_signed) {
  if (y == 0) return UINT64_MAX;
  if (!is_signed) return x / y;
  return y == UINT64_MAX ? -x : (uint64_t)((int64_t)x / (int64_t)y);
}

static inline uint64_t modulus(uint64_t x, uint64_t y, bool is_signed) { return x - quotient(x, y, is_signed) * y; }

static uint64_t power(uint64_t x, uint64_t y, bool is_signed) {
  if (is_signed && (int64_t)y < 0 && x != 1 && x != UINT64_MAX) return 0;
  uint64_t result = 1;
  for (; y; y >>= 1, x *= x) {
    if (y & 1) result *= x;
  }
  return result;
}

static inline double maximum(double x, double y) { return x > y || isnan(x) || (x == y && !signbit(x)) ? x : y; }
static inline double minimum(double x, double y) { return -maximum(-x, -y); }

// Each list gives an op and its value for the elements x and y, of type T. U and S are T's unsigned and signed forms.
#define FOLDING_INTEGER_OPS(X, ...)                     \
  X(ADD, (uint64_t)x + (uint64_t)y, __VA_ARGS__)        \
  X(MULTIPLY, ((uint64_t)x) * (uint64_t)y, __VA_ARGS__) \
  X(MAXIMUM, x > y ? x : y, __VA_ARGS__)                \
  X(MINIMUM, x < y ? x : y, __VA_ARGS__)                \
  X(AND, (x & y), __VA_ARGS__)                          \
  X(OR, x | y, __VA_ARGS__)                             \
  X(XOR, x ^ y, __VA_ARGS__)

#define INTEGER_OPS(X, id, T, U, S, is_signed)                           \
  FOLDING_INTEGER_OPS(X, id, T)                                          \
  X(SUBTRACT, (uint64_t)x - (uint64_t)y, id, T)                          \
  X(DIVIDE, quotient((uint64_t)x, (uint64_t)y, is_signed), id, T)        \
  X(REMAINDER, modulus((uint64_t)x, (uint64_t)y, is_signed), id, T)      \
  X(POWER, power((uint64_t)x, (uint64_t)y, is_signed), id, T)            \
  X(SHIFT_LEFT, (U)y < sizeof(T) * 8 ? (uint64_t)x << (U)y : 0, id, T)   \
  X(SHIFT_RIGHT_LOGICAL, (U)y < sizeof(T) * 8 ? (U)x >> (U)y : 0, id, T) \
  X(SHIFT_RIGHT_ARITHMETIC, (S)x >> ((U)y < sizeof(T) * 8 ? (U)y : sizeof(T) * 8 - 1), id, T)

#define UNARY_INTEGER_OPS(X, id, T) X(NEGATE, -(uint64_t)x, id, T) X(NOT, ~x, id, T)
#define UNARY_SIGNED_OPS(X, id, T) X(ABS, x < 0 ? -(uint64_t)x : (uint64_t)x, id, T) X(SIGN, (x > 0) - (x < 0), id, T)

#define FOLDING_F64_OPS(X, ...)          \
  X(ADD, x + y, __VA_ARGS__)             \
  X(MULTIPLY, (x * y), __VA_ARGS__)      \
  X(MAXIMUM, maximum(x, y), __VA_ARGS__) \
  X(MINIMUM, minimum(x, y), __VA_ARGS__)

#define BINARY_FLOAT_OPS(X)             \
  FOLDING_F64_OPS(X, F64, double)       \
  X(SUBTRACT, x - y, F64, double)       \
  X(DIVIDE, x / y, F64, double)         \
  X(REMAINDER, fmod(x, y), F64, double) \
  X(POWER, pow(x, y), F64, double)      \
  X(ATAN2, atan2(x, y), F64, double)

#define UNARY_FLOAT_OPS(X)                                                    \
  X(ABS, fabs(x), F64, double)                                                \
  X(NEGATE, -x, F64, double)                                                  \
  X(SIGN, fabs(x) > 0 ? copysign(1, x) : x, F64, double)                      \
  X(FLOOR, floor(x), F64, double)                                             \
  X(CEIL, ceil(x), F64, double)                                               \
  X(ROUND_EVEN, rint(x), F64, double)                                         \
  X(SQRT, sqrt(x), F64, double)                                               \
  X(RSQRT, 1 / sqrt(x), F64, double)                                          \
  X(EXP, exp(x), F64, double)                                                 \
  X(EXPM1, expm1(x), F64, double)                                             \
  X(LOG, log(x), F64, double)                                                 \
  X(LOG1P, log1p(x), F64, double)                                             \
  X(LOGISTIC, x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)), F64, double) \
  X(TANH, tanh(x), F64, double)                                               \
  X(SIN, sin(x), F64, double)                                                 \
  X(COS, cos(x), F64, double)                                                 \
  X(TAN, tan(x), F64, double)

#define COMPARISONS(X, id, T) \
  X(EQ, x == y, id, T)        \
  X(NE, x != y, id, T) X(LT, x < y, id, T) X(LE, x <= y, id, T) X(GT, x > y, id, T) X(GE, x >= y, id, T)

#define INTEGER_WIDTHS(Y, X) Y(X, 8) Y(X, 16) Y(X, 32) Y(X, 64)

#define UNARY_OF_WIDTH(X, bits)                \
  UNARY_INTEGER_OPS(X, I##bits, int##bits##_t) \
  UNARY_SIGNED_OPS(X, I##bits, int##bits##_t) UNARY_INTEGER_OPS(X, U##bits, uint##bits##_t)
#define BINARY_OF_WIDTH(X, bits)                                              \
  INTEGER_OPS(X, I##bits, int##bits##_t, uint##bits##_t, int##bits##_t, true) \
  INTEGER_OPS(X, U##bits, uint##bits##_t, uint##bits##_t, int##bits##_t, false)
#define FOLDS_OF_WIDTH(X, bits) \
  FOLDING_INTEGER_OPS(X, I##bits, int##bits##_t) FOLDING_INTEGER_OPS(X, U##bits, uint##bits##_t)
#define COMPARISONS_OF_WIDTH(X, bits) COMPARISONS(X, I##bits, int##bits##_t) COMPARISONS(X, U##bits, uint##bits##_t)

#define ALL_UNARY(X) INTEGER_WIDTHS(UNARY_OF_WIDTH, X) UNARY_FLOAT_OPS(X) X(NOT, x ^ 1, BOOL, uint8_t)
#define ALL_BINARY(X) INTEGER_WIDTHS(BINARY_OF_WIDTH, X) BINARY_FLOAT_OPS(X)
#define ALL_FOLDS(X) INTEGER_WIDTHS(FOLDS_OF_WIDTH, X) FOLDING_F64_OPS(X, F64, double)
#define ALL_COMPARISONS(X) INTEGER_WIDTHS(COMPARISONS_OF_WIDTH, X) COMPARISONS(X, F64, double)

#define MAP(name, Result, T, value, second)                                      \
  static inline Result name##_of(T x, SY_UNUSED T y) { return (Result)(value); } \
  SY_LOOP_PRIMITIVE(name, Result, name##_of(SY_AT(T, a, i), second))

#define DEFINE_UNARY(op, value, id, T) MAP(op##_##id, T, T, value, 0)
#define DEFINE_BINARY(op, value, id, T) MAP(op##_##id, T, T, value, SY_AT(T, b, i))
#define DEFINE_COMPARISON(op, value, id, T) MAP(op##_##id, uint8_t, T, value, SY_AT(T, b, i))
#define DEFINE_FOLD(op, value, id, T)                                                  \
  static SY_PRIMITIVE(fold_##op##_##id) {                                              \
    T total = SY_AT(T, out, 0);                                                        \
    for (int64_t i = 0; i < count; i++) total = op##_##id##_of(total, SY_AT(T, a, i)); \
    SY_AT(T, out, 0) = total;                                                          \
  }

// NOLINTBEGIN(bugprone-signed-char-misuse,cert-str34-c): int8_t holds numbers here
ALL_UNARY(DEFINE_UNARY)
ALL_BINARY(DEFINE_BINARY)
ALL_COMPARISONS(DEFINE_COMPARISON)
ALL_FOLDS(DEFINE_FOLD)
// NOLINTEND(bugprone-signed-char-misuse,cert-str34-c)

typedef double one_c128 __attribute__((vector_size(16)));

static inline one_c128 product_c128(one_c128 x, one_c128 y) {
  return x * y[0] + (one_c128){x[1], x[0]} * y[1] * (one_c128){-1, 1};
}

static SY_PRIMITIVE(multiply_c128) {
  for (int64_t i = 0; i < count; i++)
    SY_AT(one_c128, out, i) = product_c128(SY_AT(one_c128, a, i), SY_AT(one_c128, b, i));
}

#define OP_ENTRY(op, value, id, T) [SY_##id][SY_OP_##op] = op##_##id,
#define FOLD_ENTRY(op, value, id, T) [SY_##id][SY_OP_##op] = fold_##op##_##id,
#define COMPARISON_ENTRY(op, value, id, T) [SY_##id][SY_##op] = op##_##id,

typedef sy_vector_fn op_table[SY_DTYPE_COUNT][SY_OP_COUNT];

static const op_table arithmetic = {ALL_UNARY(OP_ENTRY) ALL_BINARY(OP_ENTRY)};
static const op_table folds = {ALL_FOLDS(FOLD_ENTRY)};
static const sy_vector_fn comparisons[SY_DTYPE_COUNT][SY_GE + 1] = {ALL_COMPARISONS(COMPARISON_ENTRY)};

// Bools borrow the bitwise ops of u8.
static sy_vector_fn look_up(const op_table table, sy_op op, sy_dtype dtype) {
  if (dtype != SY_BOOL) return table[dtype][op];
  if (op == SY_OP_ADD || op == SY_OP_MAXIMUM || op == SY_OP_OR) return table[SY_U8][SY_OP_OR];
  if (op == SY_OP_MULTIPLY || op == SY_OP_MINIMUM || op == SY_OP_AND) return table[SY_U8][SY_OP_AND];
  return table[op == SY_OP_XOR ? SY_U8 : SY_BOOL][op];
}

sy_vector_fn sy_scalar_arithmetic(sy_op op, sy_dtype dtype) {
  if (op == SY_OP_MULTIPLY && dtype == SY_C128) return multiply_c128;
  return look_up(arithmetic, op, dtype);
}

sy_vector_fn sy_scalar_fold(sy_op op, sy_dtype dtype) { return look_up(folds, op, dtype); }

sy_vector_fn sy_scalar_compare(sy_direction direction, sy_dtype dtype) {
  return comparisons[dtype == SY_BOOL ? SY_U8 : dtype][direction];
}

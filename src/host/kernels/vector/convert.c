// Conversions, selection and filling as plain loops.
#include "host/kernels/vector/scalar.h"

// id, C type, then the range that a float is clamped to on its way there.
#define INTEGER_TARGETS(X, ...)                      \
  X(I8, int8_t, INT8_MIN, INT8_MAX, __VA_ARGS__)     \
  X(I16, int16_t, INT16_MIN, INT16_MAX, __VA_ARGS__) \
  X(I32, int32_t, INT32_MIN, INT32_MAX, __VA_ARGS__) \
  X(I64, int64_t, INT64_MIN, INT64_MAX, __VA_ARGS__) \
  X(U8, uint8_t, 0, UINT8_MAX, __VA_ARGS__)          \
  X(U16, uint16_t, 0, UINT16_MAX, __VA_ARGS__)       \
  X(U32, uint32_t, 0, UINT32_MAX, __VA_ARGS__)       \
  X(U64, uint64_t, 0, UINT64_MAX, __VA_ARGS__)

#define NARROW_FLOATS(X, ...) X(F8E4M3FN, __VA_ARGS__) X(F8E5M2, __VA_ARGS__) X(F16, __VA_ARGS__) X(BF16, __VA_ARGS__)

// id, C type, how it becomes an integer
#define COMPUTE_SOURCES(X) \
  X(I8, int8_t, WRAP)      \
  X(I16, int16_t, WRAP)    \
  X(I32, int32_t, WRAP)    \
  X(I64, int64_t, WRAP)    \
  X(U8, uint8_t, WRAP)     \
  X(U16, uint16_t, WRAP) X(U32, uint32_t, WRAP) X(U64, uint64_t, WRAP) X(F32, float, SATURATE) X(F64, double, SATURATE)

#define DEFINE_SATURATE(id, T, low, high, unused)             \
  static inline T saturate_##id(double x) {                   \
    if (x > (double)(low) && x < (double)(high)) return (T)x; \
    return isnan(x) ? 0 : x > 0 ? (high) : (low);             \
  }
INTEGER_TARGETS(DEFINE_SATURATE, 0)

#define WRAP(to, x) x
#define SATURATE(to, x) saturate_##to(x)

#define DEFINE_TO_INTEGER(to, T, low, high, from, read, rule) SY_LOOP_PRIMITIVE(from##_to_##to, T, rule(to, read))
#define DEFINE_TO_COMPUTE(from, read, rule)               \
  INTEGER_TARGETS(DEFINE_TO_INTEGER, from, read, rule)    \
  SY_LOOP_PRIMITIVE(from##_to_BOOL, uint8_t, (read) != 0) \
  SY_LOOP_PRIMITIVE(from##_to_F32, float, read)           \
  SY_LOOP_PRIMITIVE(from##_to_F64, double, read)

// An integer that a double cannot hold keeps a trace of its low bits, so that it is rounded only once.
static double with_sticky_bit(sy_dtype from, const void *element) {
  if (from != SY_I64 && from != SY_U64) return sy_load_double(from, element);
  uint64_t bits = SY_AT(uint64_t, element, 0);
  bool negative = from == SY_I64 && bits >> 63;
  uint64_t size = negative ? -bits : bits;
  if (size >> 53 && size & 0x7ff) size = (size & ~(uint64_t)0x7ff) | 0x800;
  return negative ? -(double)size : (double)size;
}

static void to_narrow_float(sy_dtype from, sy_dtype to, int64_t count, char *out, const char *in) {
  for (int64_t i = 0; i < count; i++) {
    sy_store_double(to, with_sticky_bit(from, in + i * sy_dtype_bytes(from)), out + i * sy_dtype_bytes(to));
  }
}

#define DEFINE_TO_NARROW(to, from) \
  static SY_PRIMITIVE(from##_to_##to) { to_narrow_float(SY_##from, SY_##to, count, out, a); }
#define DEFINE_FROM_COMPUTE(from, T, rule) \
  DEFINE_TO_COMPUTE(from, SY_AT(T, a, i), rule) NARROW_FLOATS(DEFINE_TO_NARROW, from)

static double load(sy_dtype dtype, const char *in, int64_t i) {
  return sy_load_double(dtype, in + i * sy_dtype_bytes(dtype));
}

#define DEFINE_FROM_NARROW(from, unused) DEFINE_TO_COMPUTE(from, load(SY_##from, a, i), SATURATE)

COMPUTE_SOURCES(DEFINE_FROM_COMPUTE) // NOLINT(bugprone-signed-char-misuse,cert-str34-c): int8_t holds numbers here
NARROW_FLOATS(DEFINE_FROM_NARROW, 0)

#define ENTRY(to, from) [SY_##from][SY_##to] = from##_to_##to,
#define INTEGER_ENTRY(to, T, low, high, from) ENTRY(to, from)
#define TO_COMPUTE_ENTRIES(from, unused) \
  INTEGER_TARGETS(INTEGER_ENTRY, from) ENTRY(BOOL, from) ENTRY(F32, from) ENTRY(F64, from)
#define TO_ANY_ENTRIES(from, T, rule) TO_COMPUTE_ENTRIES(from, 0) NARROW_FLOATS(ENTRY, from)

static const sy_vector_fn conversions[SY_DTYPE_COUNT][SY_DTYPE_COUNT] = {COMPUTE_SOURCES(TO_ANY_ENTRIES)
                                                                             NARROW_FLOATS(TO_COMPUTE_ENTRIES, 0)};

sy_vector_fn sy_scalar_convert(sy_dtype from, sy_dtype to) { return conversions[from == SY_BOOL ? SY_U8 : from][to]; }

sy_narrowing sy_narrowing_of(sy_dtype dtype, const int exponent_and_mantissa_bits[2]) {
  int exponent_bits = exponent_and_mantissa_bits[0],
      dropped = sy_dtypes[dtype].mantissa_bits - exponent_and_mantissa_bits[1];
  sy_narrowing to = {.kept = UINT64_MAX, .smallest = 0, .overflow = INFINITY};
  if (dropped > 0) {
    to.dropped = dropped;
    to.bias = ((uint64_t)1 << (dropped - 1)) - 1;
    to.odd = 1;
    to.kept <<= dropped;
  }
  if (exponent_bits < sy_dtypes[dtype].exponent_bits) {
    int half = 1 << (exponent_bits - 1);
    to.smallest = ldexp(1, 2 - half);
    to.overflow = ldexp(1, half);
  }
  return to;
}

SY_PRIMITIVE(sy_reduce_precision_f64) {
  const sy_narrowing to = sy_narrowing_of(SY_F64, b);
  for (int64_t i = 0; i < count; i++) {
    double x = SY_AT(double, a, i);
    uint64_t bits = SY_AT(uint64_t, a, i);
    bits = (bits + to.bias + (bits >> to.dropped & to.odd)) & to.kept;
    double size = fabs(SY_AT(double, &bits, 0));
    SY_AT(double, out, i) = isnan(x) ? x : copysign(size < to.smallest ? 0 : size < to.overflow ? size : INFINITY, x);
  }
}

static SY_PRIMITIVE(select_16) {
  for (int64_t i = 0; i < count; i++) {
    memmove((char *)out + i * 16, (const char *)(SY_AT(uint8_t, a, i) ? b : c) + i * 16, 16);
  }
}

sy_vector_fn sy_scalar_select(int element_bytes) { return element_bytes == 16 ? select_16 : NULL; }

static inline void fill(size_t bytes, int64_t count, char *out, const void *from) {
  char element[SY_LARGEST_ELEMENT];
  memcpy(element, from, bytes);
  for (int64_t i = 0; i < count; i++, out += bytes) memcpy(out, element, bytes);
}

static SY_PRIMITIVE(fill_1) { memset(out, SY_AT(uint8_t, a, 0), (size_t)count); }
static SY_PRIMITIVE(fill_8) { fill(8, count, out, a); }
static SY_PRIMITIVE(fill_16) { fill(16, count, out, a); }

sy_vector_fn sy_scalar_fill(int element_bytes) {
  return element_bytes == 1 ? fill_1 : element_bytes == 8 ? fill_8 : element_bytes == 16 ? fill_16 : NULL;
}

#include "base/dtype.h"

#include <math.h>

const sy_dtype_info sy_dtypes[SY_DTYPE_COUNT] = {
#define SY_DTYPE_INFO(id, name, pjrt, ...) {name, __VA_ARGS__},
    SY_DTYPES(SY_DTYPE_INFO)
#undef SY_DTYPE_INFO
};

typedef union scalar {
  uint8_t u8;
  uint16_t u16;
  uint32_t u32;
  uint64_t u64;
  float f32;
  double f64;
} scalar;

static uint64_t load_bits(int bytes, const void *element) {
  scalar e = {.u64 = 0};
  memcpy(&e, element, (size_t)bytes);
  return bytes == 1 ? e.u8 : bytes == 2 ? e.u16 : bytes == 4 ? e.u32 : e.u64;
}

static void store_bits(int bytes, uint64_t bits, void *element) {
  scalar e = {.u64 = bits};
  if (bytes == 1) e.u8 = (uint8_t)bits;
  if (bytes == 2) e.u16 = (uint16_t)bits;
  if (bytes == 4) e.u32 = (uint32_t)bits;
  memcpy(element, &e, (size_t)bytes);
}

// The floats narrower than f32. f8E4M3FN has no infinity: all ones is its NaN, and the rest of that binade is finite.
static double widen(sy_dtype dtype, uint64_t bits) {
  int e = sy_dtypes[dtype].exponent_bits, m = sy_dtypes[dtype].mantissa_bits;
  int top = (1 << e) - 1, bias = top / 2, one = 1 << m;
  int exponent = (int)(bits >> m) & top, mantissa = (int)bits & (one - 1);
  double size = exponent ? ldexp(one + mantissa, exponent - bias - m) : ldexp(mantissa, 1 - bias - m);
  if (exponent == top && dtype != SY_F8E4M3FN) size = mantissa ? NAN : INFINITY;
  if (exponent == top && mantissa == one - 1) size = NAN;
  return bits >> (e + m) ? -size : size;
}

static uint64_t narrow(sy_dtype dtype, double value) {
  int e = sy_dtypes[dtype].exponent_bits, m = sy_dtypes[dtype].mantissa_bits;
  uint64_t sign = (uint64_t)(signbit(value) != 0) << (e + m), all_ones = (1U << (e + m)) - 1;
  uint64_t overflow = dtype == SY_F8E4M3FN ? all_ones : all_ones >> m << m;
  if (isnan(value)) return sign | overflow | 1U << (m - 1);
  if (isinf(value)) return sign | overflow;
  int lowest = 2 - (1 << (e - 1)), exponent = value == 0 ? lowest : ilogb(value);
  if (exponent < lowest) exponent = lowest;
  // The leading one, and any carry out of the mantissa, add to the exponent field.
  uint64_t bits = ((uint64_t)(exponent - lowest) << m) + (uint64_t)nearbyint(ldexp(fabs(value), m - exponent));
  return sign | (bits < overflow ? bits : overflow);
}

float sy_f16_to_f32(uint16_t value) {
  uint32_t size = value & 0x7fffU;
  scalar e = {.u32 = (size << 13) + ((size >= 0x7c00U ? 224U : 112U) << 23)};
  if (size < 0x400U) e.f32 = (float)size * 0x1p-24F;
  e.u32 |= (uint32_t)(value & 0x8000U) << 16;
  return e.f32;
}

uint16_t sy_f32_to_f16(float value) {
  scalar e = {.f32 = value};
  uint32_t sign = e.u32 >> 16 & 0x8000U, size = e.u32 & 0x7fffffffU;
  if (size >= 0x47800000U) return (uint16_t)(sign | (size > 0x7f800000U ? 0x7e00U : 0x7c00U));
  if (size >= 0x38800000U) return (uint16_t)(sign | (size - (112U << 23) + 0xfffU + (size >> 13 & 1)) >> 13);
  e.f32 = fabsf(value) + 0.5F; // the last bit of this sum is worth the smallest subnormal
  return (uint16_t)(sign | (e.u32 - 0x3f000000U));
}

static bool is_exact(sy_dtype dtype) { return dtype == SY_BOOL || sy_is_integer(dtype); }

static uint64_t saturate(sy_dtype dtype, double value) {
  if (isnan(value)) return 0;
  int bits = 8 * sy_dtype_bytes(dtype) - sy_is_signed(dtype);
  uint64_t largest = UINT64_MAX >> (64 - bits);
  double bound = ldexp(1, bits);
  if (value >= bound) return largest;
  if (sy_is_unsigned(dtype)) return value <= 0 ? 0 : (uint64_t)value;
  return value <= -bound ? ~largest : (uint64_t)(int64_t)value;
}

double sy_load_double(sy_dtype dtype, const void *element) {
  if (dtype == SY_U64) return (double)load_bits(8, element);
  if (is_exact(dtype)) return (double)sy_load_int(dtype, element);
  dtype = sy_part_dtype(dtype);
  uint64_t bits = load_bits(sy_dtype_bytes(dtype), element);
  switch (dtype) {
  case SY_F64: return (scalar){.u64 = bits}.f64;
  case SY_F32: return (scalar){.u32 = (uint32_t)bits}.f32;
  case SY_BF16: return sy_bf16_to_f32((uint16_t)bits);
  case SY_F16: return sy_f16_to_f32((uint16_t)bits);
  default: return widen(dtype, bits);
  }
}

int64_t sy_load_int(sy_dtype dtype, const void *element) {
  if (!is_exact(dtype)) return (int64_t)saturate(SY_I64, sy_load_double(dtype, element));
  uint64_t bits = load_bits(sy_dtype_bytes(dtype), element);
  if (dtype == SY_BOOL) return bits != 0;
  uint64_t sign = (uint64_t)sy_is_signed(dtype) << (8 * sy_dtype_bytes(dtype) - 1);
  return (int64_t)((bits ^ sign) - sign);
}

void sy_store_double(sy_dtype dtype, double value, void *element) {
  if (sy_is_complex(dtype)) memset(element, 0, (size_t)sy_dtype_bytes(dtype));
  dtype = sy_part_dtype(dtype);
  uint64_t bits;
  switch (dtype) {
  case SY_BOOL: bits = value != 0; break;
  case SY_F64: bits = (scalar){.f64 = value}.u64; break;
  case SY_F32: bits = (scalar){.f32 = (float)value}.u32; break;
  default: bits = sy_is_integer(dtype) ? saturate(dtype, value) : narrow(dtype, value);
  }
  store_bits(sy_dtype_bytes(dtype), bits, element);
}

// Rounds to odd, so that rounding again to a narrower float gives what rounding once would.
static double sticky_double(int64_t value) {
  bool exact = value >= -(INT64_C(1) << 53) && value <= INT64_C(1) << 53;
  return (double)(exact || !(value & 0x7ff) ? value : (value & ~INT64_C(0x7ff)) | 0x800);
}

void sy_store_int(sy_dtype dtype, int64_t value, void *element) {
  if (sy_is_integer(dtype)) {
    store_bits(sy_dtype_bytes(dtype), (uint64_t)value, element);
  } else {
    sy_store_double(dtype, sy_part_dtype(dtype) == SY_F64 ? (double)value : sticky_double(value), element);
  }
}

// Element types, and conversions of single values between them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum sy_kind { SY_KIND_BOOL, SY_KIND_SIGNED, SY_KIND_UNSIGNED, SY_KIND_FLOAT, SY_KIND_COMPLEX } sy_kind;

// id, name in MLIR, suffix of its PJRT_Buffer_Type, bytes, kind, exponent bits, mantissa bits
#define SY_DTYPES(X)                                        \
  X(BOOL, "i1", PRED, 1, SY_KIND_BOOL, 0, 0)                \
  X(I8, "i8", S8, 1, SY_KIND_SIGNED, 0, 0)                  \
  X(I16, "i16", S16, 2, SY_KIND_SIGNED, 0, 0)               \
  X(I32, "i32", S32, 4, SY_KIND_SIGNED, 0, 0)               \
  X(I64, "i64", S64, 8, SY_KIND_SIGNED, 0, 0)               \
  X(U8, "ui8", U8, 1, SY_KIND_UNSIGNED, 0, 0)               \
  X(U16, "ui16", U16, 2, SY_KIND_UNSIGNED, 0, 0)            \
  X(U32, "ui32", U32, 4, SY_KIND_UNSIGNED, 0, 0)            \
  X(U64, "ui64", U64, 8, SY_KIND_UNSIGNED, 0, 0)            \
  X(F8E4M3FN, "f8E4M3FN", F8E4M3FN, 1, SY_KIND_FLOAT, 4, 3) \
  X(F8E5M2, "f8E5M2", F8E5M2, 1, SY_KIND_FLOAT, 5, 2)       \
  X(F16, "f16", F16, 2, SY_KIND_FLOAT, 5, 10)               \
  X(BF16, "bf16", BF16, 2, SY_KIND_FLOAT, 8, 7)             \
  X(F32, "f32", F32, 4, SY_KIND_FLOAT, 8, 23)               \
  X(F64, "f64", F64, 8, SY_KIND_FLOAT, 11, 52)              \
  X(C64, "complex<f32>", C64, 8, SY_KIND_COMPLEX, 8, 23)    \
  X(C128, "complex<f64>", C128, 16, SY_KIND_COMPLEX, 11, 52)

typedef enum sy_dtype {
#define SY_DTYPE_ID(id, ...) SY_##id,
  SY_DTYPES(SY_DTYPE_ID)
#undef SY_DTYPE_ID
      SY_DTYPE_COUNT
} sy_dtype;

enum { SY_LARGEST_ELEMENT = 16 };

typedef struct sy_dtype_info {
  const char *name;
  int bytes;
  sy_kind kind;
  int exponent_bits, mantissa_bits;
} sy_dtype_info;

extern const sy_dtype_info sy_dtypes[SY_DTYPE_COUNT];

static inline int sy_dtype_bytes(sy_dtype dtype) { return sy_dtypes[dtype].bytes; }
static inline bool sy_is_float(sy_dtype dtype) { return sy_dtypes[dtype].kind == SY_KIND_FLOAT; }
static inline bool sy_is_complex(sy_dtype dtype) { return sy_dtypes[dtype].kind == SY_KIND_COMPLEX; }
static inline bool sy_is_signed(sy_dtype dtype) { return sy_dtypes[dtype].kind == SY_KIND_SIGNED; }
static inline bool sy_is_unsigned(sy_dtype dtype) { return sy_dtypes[dtype].kind == SY_KIND_UNSIGNED; }
static inline bool sy_is_integer(sy_dtype dtype) { return sy_is_signed(dtype) || sy_is_unsigned(dtype); }
static inline bool sy_is_inexact(sy_dtype dtype) { return sy_is_float(dtype) || sy_is_complex(dtype); }
// The type of a complex number's parts, or the type itself if it is real; and the narrowest complex type for a float.
static inline sy_dtype sy_part_dtype(sy_dtype dtype) {
  return dtype == SY_C64 ? SY_F32 : dtype == SY_C128 ? SY_F64 : dtype;
}
static inline sy_dtype sy_complex_dtype(sy_dtype dtype) { return sy_part_dtype(dtype) == SY_F64 ? SY_C128 : SY_C64; }
// The type that arithmetic on `dtype` is carried out in: f32 for the narrower floats, otherwise itself.
static inline sy_dtype sy_compute_dtype(sy_dtype dtype) {
  return sy_is_float(dtype) && sy_dtype_bytes(dtype) < 4 ? SY_F32 : dtype;
}

static inline float sy_bf16_to_f32(uint16_t value) {
  uint32_t bits = (uint32_t)value << 16;
  float result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

float sy_f16_to_f32(uint16_t value);
uint16_t sy_f32_to_f16(float value); // rounds to nearest, with ties to even, and keeps NaN a NaN

// One element of any type, at any alignment. A complex one is read as its real part and written with no imaginary
// part. A float saturates on its way to an integer (NaN gives 0); an integer wraps.
double sy_load_double(sy_dtype dtype, const void *element);
int64_t sy_load_int(sy_dtype dtype, const void *element);
void sy_store_double(sy_dtype dtype, double value, void *element);
void sy_store_int(sy_dtype dtype, int64_t value, void *element);

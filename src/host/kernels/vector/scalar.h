// The vector primitives that are plain loops, the same for every instruction set. A lookup gives NULL for what is not
// valid, and for most of what loops/pointwise.h has.
#pragma once

#include <math.h>

#include "host/kernels/kernels.h"

#define SY_UNUSED __attribute__((unused))
#define SY_PRIMITIVE(name) \
  void name(int64_t count, void *out, const void *a, SY_UNUSED const void *b, SY_UNUSED const void *c)

// Element i of an array of `type` at any alignment, to read or to assign.
#define SY_AT(type, array, i) (((struct __attribute__((packed, may_alias)) { type value; } *)(array))[i].value)

// A primitive that sets each element of `out` to a value that depends on i. If an input is `out`, then each element is
// read before it is written, so the compiler may take several at a time.
#define SY_LOOP_PRIMITIVE(name, type, value) \
  static SY_PRIMITIVE(name) { SY_INDEPENDENT for (int64_t i = 0; i < count; i++) SY_AT(type, out, i) = (type)(value); }

#if defined(__clang__)
#define SY_INDEPENDENT
#else
#define SY_INDEPENDENT _Pragma("GCC ivdep")
#endif

sy_vector_fn sy_scalar_arithmetic(sy_op op, sy_dtype dtype);
sy_vector_fn sy_scalar_compare(sy_direction direction, sy_dtype dtype);
sy_vector_fn sy_scalar_fold(sy_op op, sy_dtype dtype);
sy_vector_fn sy_scalar_convert(sy_dtype from, sy_dtype to);
sy_vector_fn sy_scalar_select(int element_bytes);
sy_vector_fn sy_scalar_fill(int element_bytes);
SY_PRIMITIVE(sy_reduce_precision_f64);

// How reduce_precision rounds: the bits become (bits + bias + (bits >> dropped & odd)) & kept, and then a magnitude
// below `smallest` becomes zero, and one that reaches `overflow` infinite.
typedef struct sy_narrowing {
  int dropped;
  uint64_t bias, odd, kept;
  double smallest, overflow;
} sy_narrowing;

sy_narrowing sy_narrowing_of(sy_dtype dtype, const int exponent_and_mantissa_bits[2]);

#include "aten/tensor/dtypes.h"

#include <math.h>

const char *sy_dtype_name(sy_dtype dtype) {
  static const char *const names[SY_DTYPE_COUNT] = {
      [SY_BOOL] = "Bool",          [SY_I8] = "Char",
      [SY_I16] = "Short",          [SY_I32] = "Int",
      [SY_I64] = "Long",           [SY_U8] = "Byte",
      [SY_U16] = "UInt16",         [SY_U32] = "UInt32",
      [SY_U64] = "UInt64",         [SY_F8E4M3FN] = "Float8_e4m3fn",
      [SY_F8E5M2] = "Float8_e5m2", [SY_F16] = "Half",
      [SY_BF16] = "BFloat16",      [SY_F32] = "Float",
      [SY_F64] = "Double",         [SY_C64] = "ComplexFloat",
      [SY_C128] = "ComplexDouble",
  };
  return names[dtype];
}

double sy_largest(sy_dtype dtype) {
  const sy_dtype_info *info = &sy_dtypes[dtype];
  if (dtype == SY_F8E4M3FN) return 448; // it has no infinity, so its last binade holds numbers
  if (!sy_is_float(dtype)) return ldexp(1, 8 * sy_dtype_bytes(dtype) - sy_is_signed(dtype)) - 1;
  return ldexp(2 - ldexp(1, -info->mantissa_bits), (1 << (info->exponent_bits - 1)) - 1);
}

double sy_lowest(sy_dtype dtype) {
  if (sy_is_unsigned(dtype)) return 0;
  return -sy_largest(dtype) - sy_is_integer(dtype);
}

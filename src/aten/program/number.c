#include "aten/program/number.h"

#include <math.h>

#include "aten/program/promote.h"

static double real_part(const sy_scalar *number) {
  if (sy_is_inexact(number->dtype)) return number->real;
  return number->dtype == SY_U64 ? (double)(uint64_t)number->integer : (double)number->integer;
}

// PyTorch takes a number to a narrow float through f32, which rounds twice, and wraps a float into a narrow integer.
uint64_t sy_number_bits(const sy_scalar *number, bool imaginary, sy_dtype dtype) {
  uint64_t bits = 0;
  double value = imaginary ? number->imaginary : real_part(number);
  if (sy_compute_dtype(dtype) != dtype) {
    sy_store_double(dtype, (float)value, &bits);
  } else if (!sy_is_inexact(number->dtype) && (number->dtype != SY_U64 || !sy_is_inexact(dtype))) {
    sy_store_int(dtype, number->integer, &bits);
  } else if (sy_is_integer(dtype) && sy_dtype_bytes(dtype) < 4) {
    sy_store_int(dtype, sy_load_int(SY_F64, &value), &bits);
  } else {
    sy_store_double(dtype, value, &bits);
  }
  return bits;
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

static bool overflows(const sy_scalar *number, sy_dtype dtype) {
  double value = real_part(number);
  if (dtype == SY_BOOL) return false;
  if (sy_is_inexact(dtype)) return isfinite(value) && fabs(value) > sy_largest(sy_part_dtype(dtype));
  if (number->dtype == SY_U64 && number->integer < 0) return dtype != SY_U64;
  if (sy_is_unsigned(dtype) && !sy_is_inexact(number->dtype)) value = fabs(value); // -1 stands for all ones
  return !(value >= sy_lowest(dtype) && value <= sy_largest(dtype));
}

// The CPU lets a single narrow float overflow to infinity. torch.where and x[i] = 1e9 make their numbers into such.
static bool is_one_narrow_float(const sy_tensor *tensor) {
  return sy_compute_dtype(tensor->dtype) != tensor->dtype && sy_product(tensor->rank, tensor->sizes) == 1;
}

sy_error *sy_check_numbers(const sy_call *call) {
  for (int i = 1; i < call->ninputs; i++) {
    if (call->args[i].kind != SY_ARG_SCALAR || call->args[0].kind != SY_ARG_TENSOR) continue;
    const sy_scalar *number = &call->args[i].scalar;
    const sy_tensor *tensor = &call->args[0].tensor;
    sy_role role = sy_role_at(call->op->schema, i);
    bool bounds = (role == SY_ROLE_BOUND || (role == SY_ROLE_EXPONENT && sy_is_integer(tensor->dtype))) &&
                  sy_can_cast(number->dtype, tensor->dtype);
    if ((role == SY_ROLE_FILL || bounds) && overflows(number, tensor->dtype) && !is_one_narrow_float(tensor)) {
      return sy_errorf(SY_INVALID, "value %g cannot be converted to type %s without overflow", real_part(number),
                       sy_dtype_name(tensor->dtype));
    }
  }
  return NULL;
}

#include "aten/program/number.h"

#include <math.h>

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

static bool overflows(const sy_scalar *number, sy_dtype dtype) {
  double value = real_part(number);
  if (dtype == SY_BOOL) return false;
  if (sy_is_inexact(dtype)) return isfinite(value) && fabs(value) > sy_largest(sy_part_dtype(dtype));
  if (number->dtype == SY_U64 && number->integer < 0) return dtype != SY_U64;
  if (sy_is_unsigned(dtype) && !sy_is_inexact(number->dtype)) value = fabs(value); // -1 stands for all ones
  return !(value >= sy_lowest(dtype) && value <= sy_largest(dtype));
}

// PyTorch's CPU kernels let a single narrow float overflow to infinity. torch.where and x[i] = 1e9 turn their numbers
// into such tensors.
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

sy_scalar sy_random_key(uint64_t seed, uint64_t draw) {
  return (sy_scalar){.dtype = SY_U64,
                     .integer = (int64_t)sy_mix_bits(sy_mix_bits(seed) + (draw + 1) * UINT64_C(0x9e3779b97f4a7c15))};
}

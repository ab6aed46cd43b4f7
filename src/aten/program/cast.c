#include "aten/program/cast.h"

#include "aten/tensor/dtypes.h"
#include "ir/algorithms/nodes.h"

// Converts f32 to fp8. PyTorch saturates where the type has no infinity, and makes its NaN from the top byte of the
// wider NaN.
static sy_node *to_fp8(sy_node *x, sy_dtype dtype) {
  sy_node *number = sy_convert(dtype == SY_F8E4M3FN ? sy_clip(x, sy_lowest(dtype), sy_largest(dtype)) : x, dtype);
  sy_node *bits = sy_bitcast(x, SY_U32);
  sy_node *nan = sy_convert(sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, bits, sy_like_int(bits, 24)), SY_U8);
  return sy_bitcast(sy_select(sy_is_nan(x), nan, sy_bitcast(number, SY_U8)), dtype);
}

sy_node *sy_cast(sy_node *x, sy_dtype dtype) {
  sy_dtype from = x->type.dtype;
  if (from == dtype) return x;
  if (dtype == SY_BOOL) return sy_is(sy_convert(x, sy_compute_dtype(from)), SY_NE, 0);
  if (sy_is_complex(dtype)) {
    sy_node *real = sy_cast(sy_real(x), sy_part_dtype(dtype));
    return sy_complex(real, sy_is_complex(from) ? sy_convert(sy_imag(x), real->type.dtype) : sy_like(real, 0));
  }
  if (sy_is_complex(from)) return sy_cast(sy_real(x), dtype);
  // PyTorch takes the narrow floats through f32, and wraps a float into a narrow integer where StableHLO saturates.
  if (sy_compute_dtype(from) != from || sy_compute_dtype(dtype) != dtype) x = sy_convert(x, SY_F32);
  if (sy_is_float(from) && sy_is_integer(dtype) && sy_dtype_bytes(dtype) < 4) x = sy_convert(x, SY_I32);
  // A plugin may skip the rounding of a convert. A single value is always rounded, because it may serve as a threshold.
  if (x->type.rank == 0 && sy_is_half(dtype)) x = sy_round_to(x, dtype);
  return sy_is_float(dtype) && sy_dtype_bytes(dtype) == 1 ? to_fp8(x, dtype) : sy_convert(x, dtype);
}

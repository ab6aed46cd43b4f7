// Looking up the vector primitives: the instruction set's own if it has one, and otherwise a plain loop.
#include "host/kernels/isa.h"
#include "host/kernels/vector/routines.h"
#include "host/kernels/vector/scalar.h"

static sy_vector_fn either(sy_vector_fn first, sy_vector_fn second) { return first ? first : second; }

sy_vector_fn sy_vector_arithmetic(const sy_kernels *kernels, sy_op op, sy_dtype dtype) {
  const sy_routines *routines = kernels->routines;
  if (dtype == SY_C64 && op == SY_OP_MULTIPLY) return routines->multiply_c64;
  sy_vector_fn tuned = dtype == SY_F32                    ? routines->arithmetic[op]
                       : dtype == SY_I64                  ? either(routines->on_i64[op], routines->on_long_words[op])
                       : dtype == SY_U64                  ? routines->on_long_words[op]
                       : dtype == SY_I32                  ? either(routines->on_i32[op], routines->on_words[op])
                       : dtype == SY_U32                  ? routines->on_words[op]
                       : dtype == SY_I8 || dtype == SY_U8 ? routines->on_bytes[op]
                                                          : NULL;
  return either(tuned, sy_scalar_arithmetic(op, dtype));
}

sy_vector_fn sy_vector_special(const sy_kernels *kernels, sy_special function) {
  return kernels->routines->special[function];
}

sy_vector_fn sy_vector_compare(const sy_kernels *kernels, sy_direction direction, sy_dtype dtype) {
  if (dtype == SY_I32) return kernels->routines->compare_i32[direction];
  if (dtype == SY_I64) return kernels->routines->compare_i64[direction];
  return dtype == SY_F32 ? kernels->routines->compare[direction] : sy_scalar_compare(direction, dtype);
}

sy_vector_fn sy_vector_select(const sy_kernels *kernels, int element_bytes) {
  bool in_lane = element_bytes > 0 && element_bytes <= 8;
  return in_lane ? kernels->routines->select[element_bytes] : sy_scalar_select(element_bytes);
}

sy_vector_fn sy_vector_fill(const sy_kernels *kernels, int element_bytes) {
  bool in_lane = element_bytes > 1 && element_bytes <= 4;
  return in_lane ? kernels->routines->fill[element_bytes] : sy_scalar_fill(element_bytes);
}

sy_vector_fn sy_vector_convert(const sy_kernels *kernels, sy_dtype from, sy_dtype to) {
  const sy_routines *routines = kernels->routines;
  sy_vector_fn tuned = to == SY_F32                                     ? routines->to_f32[from]
                       : from == SY_F32                                 ? routines->from_f32[to]
                       : to == SY_I32                                   ? routines->to_i32[from]
                       : to == SY_I64 || to == SY_U64                   ? routines->to_i64[from]
                       : from == SY_I32 && (to == SY_I8 || to == SY_U8) ? routines->i32_to_byte
                                                                        : NULL;
  return either(tuned, sy_scalar_convert(from, to));
}

sy_vector_fn sy_vector_reduce_precision(const sy_kernels *kernels, sy_dtype dtype) {
  return dtype == SY_F32 ? kernels->routines->reduce_precision : dtype == SY_F64 ? sy_reduce_precision_f64 : NULL;
}

sy_vector_fn sy_vector_fold(const sy_kernels *kernels, sy_op op, sy_dtype dtype) {
  if (dtype == SY_I32) return either(kernels->routines->fold_i32[op], sy_scalar_fold(op, dtype));
  if (dtype == SY_I64) return either(kernels->routines->fold_i64[op], sy_scalar_fold(op, dtype));
  return dtype == SY_F32 ? kernels->routines->fold[op] : sy_scalar_fold(op, dtype);
}

// Reads the arguments of the call that is being lowered, as plain values or as nodes.
#include <math.h>

#include "aten/program/number.h"
#include "aten/program/state.h"
#include "ir/algorithms/nodes.h"

sy_ints sy_ints_of(const sy_arg *arg) {
  if (arg->kind == SY_ARG_INT) return (sy_ints){1, &arg->integer};
  return arg->kind == SY_ARG_INTS ? (sy_ints){(int)arg->count, arg->ints} : SY_NO_INTS;
}

bool sy_text_is(const sy_arg *arg, const char *text) {
  return arg->kind == SY_ARG_STRING && (size_t)arg->count == strlen(text) && !memcmp(arg->text, text, strlen(text));
}

double sy_fixed_or(const sy_arg *scalar, double absent) {
  if (scalar->kind != SY_ARG_SCALAR) return absent;
  if (sy_is_complex(scalar->scalar.dtype)) return NAN;
  return sy_is_float(scalar->scalar.dtype) ? scalar->scalar.real : (double)scalar->scalar.integer;
}

bool sy_is_fixed_at(const sy_arg *arg, double value) {
  return arg->kind == SY_ARG_SCALAR && arg->fixed && sy_fixed_or(arg, 0) == value;
}

sy_dtype sy_dtype_of(const sy_arg *arg) { return arg->kind == SY_ARG_TENSOR ? arg->tensor.dtype : arg->scalar.dtype; }

sy_ints sy_sizes_of(const sy_arg *arg) { return arg->kind == SY_ARG_TENSOR ? sy_sizes(&arg->tensor) : SY_NO_INTS; }

static sy_node *read_number(sy_lowering *l, const sy_arg *arg, sy_input_source part, sy_dtype dtype) {
  if (!arg->fixed && !l->literal) {
    sy_recipe_input input = {.source = part, .index = l->first_place + arg->place, .dtype = dtype};
    return sy_add_input(l, &input, &(sy_type){.dtype = dtype});
  }
  uint64_t bits = sy_number_bits(&arg->scalar, part == SY_FROM_IMAGINARY, dtype);
  return sy_constant(sy_main(l), &(sy_type){.dtype = dtype}, &bits);
}

sy_node *sy_read_as(sy_lowering *l, const sy_arg *arg, sy_dtype dtype) {
  if (arg->kind == SY_ARG_TENSOR) return sy_cast(sy_read_view(l, arg), dtype);
  if (arg->kind != SY_ARG_SCALAR) return sy_fail(l, SY_INVALID, "a tensor argument is missing");
  if (!sy_is_complex(arg->scalar.dtype))
    return sy_cast(read_number(l, arg, SY_FROM_NUMBER, sy_part_dtype(dtype)), dtype);
  sy_dtype part = sy_part_dtype(sy_complex_dtype(dtype));
  sy_node *real = read_number(l, arg, SY_FROM_NUMBER, part), *imaginary = read_number(l, arg, SY_FROM_IMAGINARY, part);
  if (arg->scalar.weak && !sy_is_complex(dtype) && dtype != SY_BOOL) {
    sy_fail_if(l, sy_is(imaginary, SY_NE, 0), SY_INVALID, "a complex value cannot be converted to a real type");
  }
  return sy_cast(sy_complex(real, imaginary), dtype);
}

sy_node *sy_read(sy_lowering *l, const sy_arg *arg) { return sy_read_as(l, arg, sy_dtype_of(arg)); }

static bool may_skip_rounding(const sy_lowering *l, sy_dtype dtype) { return l->fused && sy_is_half(dtype); }

sy_node *sy_as_stored(const sy_lowering *l, sy_node *wide, sy_dtype dtype) {
  return may_skip_rounding(l, dtype) ? sy_round_to(wide, dtype) : wide;
}

sy_node *sy_read_narrowed(sy_lowering *l, const sy_arg *arg, sy_dtype dtype) {
  sy_dtype from = sy_dtype_of(arg), rounded = sy_is_integer(dtype) ? from : dtype;
  bool exact = from == dtype || (sy_is_float(from) && sy_dtype_bytes(from) == 1); // f16 and bf16 hold every fp8
  if (exact || !may_skip_rounding(l, rounded)) return sy_read_as(l, arg, dtype);
  return sy_cast(sy_round_to(sy_read_as(l, arg, SY_F32), rounded), dtype);
}

sy_node *sy_read_wide(sy_lowering *l, const sy_arg *arg) {
  if (sy_is_complex(sy_dtype_of(arg))) return sy_fail(l, SY_UNIMPLEMENTED, "it is not lowered for complex numbers");
  return sy_read_as(l, arg, sy_compute_dtype(sy_dtype_of(arg)));
}

int sy_wrap_dim(sy_lowering *l, int64_t dim, int rank) {
  if (rank == 0) rank = 1;
  if (dim >= -rank && dim < rank) return (int)(dim < 0 ? dim + rank : dim);
  sy_fail(l, SY_OUT_OF_RANGE, "Dimension out of range (expected to be in range of [%d, %d], but got %" PRId64 ")",
          -rank, rank - 1, dim);
  return 0;
}

sy_list sy_wrap_dims(sy_lowering *l, sy_ints dims, int rank) {
  bool seen[SY_MAX_RANK] = {false};
  for (int i = 0; i < dims.n; i++) {
    int dim = sy_wrap_dim(l, dims.v[i], rank);
    if (seen[dim]) sy_fail(l, SY_INVALID, "dim %d appears multiple times in the list of dims", dim);
    seen[dim] = true;
  }
  sy_list wrapped = {0};
  for (int dim = 0; dim < rank; dim++) {
    if (seen[dim]) sy_push(&wrapped, dim);
  }
  return wrapped;
}

void sy_read_seed(sy_lowering *l, sy_node *key[2]) {
  for (int word = 0; word < 2; word++) {
    sy_recipe_input input = {SY_FROM_DIGIT, l->first_place + l->request->call->nargs, SY_U32, UINT64_C(1) << 32 * word,
                             UINT64_C(1) << 32};
    key[word] = sy_add_input(l, &input, &(sy_type){.dtype = SY_U32});
  }
}

// A lowering's access to its call: settings, plain arguments, failure and results.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "aten/program/nodes.h"
#include "aten/program/number.h"
#include "aten/program/state.h"

enum { MESSAGE_BYTES = 1024 };

const sy_aten_op *sy_current_op(const sy_lowering *l) { return l->request->call->op; }

sy_func *sy_main(const sy_lowering *l) { return sy_module_main(l->module); }

sy_dtype sy_default_float(const sy_lowering *l) { return l->request->call->default_float; }

sy_precision sy_precision_for(const sy_lowering *l, sy_dtype operands) {
  operands = sy_part_dtype(operands);
  if (operands == SY_F32) return l->request->call->precisions.f32;
  return operands == SY_F64 ? SY_PRECISION_HIGHEST : l->request->call->precisions.narrow;
}

const sy_tensor *sy_target(const sy_lowering *l) {
  const sy_call *call = l->request->call;
  return call->ntargets ? &call->args[call->first_target].tensor : NULL;
}

const sy_arg *sy_items(const sy_lowering *l, const sy_arg *list) { return l->request->call->args + list->first_item; }

sy_ints sy_measured(const sy_lowering *l) { return l->request->measured; }

void *sy_scratch(sy_lowering *l, int64_t count, size_t each) {
  size_t bytes = 0;
  bool fits = count >= 0 && !__builtin_mul_overflow((size_t)count, each, &bytes);
  void *memory = fits ? sy_arena_zalloc(sy_module_arena(l->module), bytes) : NULL;
  if (!memory) sy_module_fail(l->module, sy_out_of_memory());
  return memory;
}

sy_node *sy_fail(sy_lowering *l, sy_code code, const char *format, ...) {
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  sy_module_fail(l->module, sy_errorf(code, "%s", message));
  return sy_func_placeholder(sy_main(l));
}

bool sy_failed(const sy_lowering *l) { return sy_module_failed(l->module); }

void sy_fail_if(sy_lowering *l, sy_node *bad, sy_code code, const char *format, ...) {
  if (sy_type_count(&bad->type) == 0) return;
  char message[MESSAGE_BYTES];
  int start = snprintf(message, sizeof message / 2, "%s: ", l->request->call->name);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message + sy_min64(start, sizeof message / 2), sizeof message / 2, format, arguments);
  va_end(arguments);
  sy_output output = {.code = code};
  output.message = sy_arena_copy(&l->recipe->arena, message, strlen(message) + 1);
  if (!output.message) sy_module_fail(l->module, sy_out_of_memory());
  sy_add_output(l, &output, sy_fold_all(SY_OP_OR, bad));
}

sy_text sy_show(sy_ints sizes) {
  sy_text shown = {"["};
  size_t used = 1;
  for (int i = 0; i < sizes.n && i < SY_MAX_RANK; i++) {
    used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%" PRId64, i ? ", " : "", sizes.v[i]);
  }
  shown.text[used] = ']';
  return shown;
}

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

static sy_node *read_number(sy_lowering *l, const sy_arg *arg, sy_source part, sy_dtype dtype) {
  if (!arg->fixed && !l->literal) {
    sy_input input = {.source = part, .index = l->first_place + arg->place, .dtype = dtype};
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
    sy_input input = {SY_FROM_DIGIT, l->first_place + l->request->call->nargs, SY_U32, UINT64_C(1) << 32 * word,
                      UINT64_C(1) << 32};
    key[word] = sy_add_input(l, &input, &(sy_type){.dtype = SY_U32});
  }
}

void sy_yield_ordered(sy_lowering *l, sy_node *value, sy_ints order) {
  SY_EXPECT_OR(SY_INTERNAL, l, l->nyielded < SY_MAX_RETURNS && (!value || value->type.rank == order.n),
               "a lowering yielded a malformed result");
  sy_error *error = sy_rank_check(order.n);
  if (error) {
    sy_module_fail(l->module, error);
    return;
  }
  l->yielded[l->nyielded++] = (sy_yielded){value, sy_list_of(order)};
}

void sy_yield_formatted(sy_lowering *l, sy_node *value, bool channels_last) {
  sy_list order = sy_format_order(value ? value->type.rank : 0, channels_last);
  sy_yield_ordered(l, value, SY_VIEW(order));
}

void sy_yield(sy_lowering *l, sy_node *value) { sy_yield_formatted(l, value, false); }

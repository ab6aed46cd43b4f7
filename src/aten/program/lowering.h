// What a lowering works with: it reads its arguments as nodes, builds on them, and yields its results.
//
// As in the IR's builders, the first failure is kept, and every function here goes on returning something that is safe
// to use. The functions are in state.c, except that arguments.c reads arguments and access.c writes them.
#pragma once

#include <inttypes.h>

#include "aten/program/cast.h"
#include "aten/program/op.h"
#include "aten/tensor/layout.h"
#include "ir/algorithms/list.h"
#include "ir/core/build.h"
#include "runtime/target/target.h"

const sy_aten_op *sy_current_op(const sy_lowering *l);
// The plugin or chip that the program is for. Under SYSTOLIC_DUMP_FOR each program is lowered twice, once for each
// target. The sizes, strides and types of a call's results must not depend on it.
const sy_target *sy_lowering_target(const sy_lowering *l);
sy_func *sy_main(const sy_lowering *l);
sy_dtype sy_default_float(const sy_lowering *l);
sy_precision sy_precision_for(const sy_lowering *l, sy_dtype operands);
const sy_tensor *sy_destination(const sy_lowering *l); // the first tensor that receives a result, or NULL
const sy_arg *sy_items(const sy_lowering *l, const sy_arg *list);
sy_ints sy_measured(const sy_lowering *l); // what the op's `measure` yielded
void *sy_lowering_zalloc(sy_lowering *l, int64_t count,
                         size_t each); // zeroed, freed with the lowering; NULL on failure

// Failing

sy_node *sy_fail(sy_lowering *l, sy_code code, const char *format, ...) SY_PRINTF(3); // gives a placeholder
bool sy_failed(const sy_lowering *l);

#define SY_EXPECT_OR(code, l, condition, ...) \
  do {                                        \
    if (!(condition)) {                       \
      sy_fail(l, code, __VA_ARGS__);          \
      return;                                 \
    }                                         \
  } while (0)

// SY_EXPECT reports the caller's mistake. SY_SUPPORT declines a valid call, which then goes to PyTorch's decomposition.
#define SY_EXPECT(...) SY_EXPECT_OR(SY_INVALID, __VA_ARGS__)
#define SY_SUPPORT(...) SY_EXPECT_OR(SY_UNIMPLEMENTED, __VA_ARGS__)

// Reports a mistake that only the data can show. If any element of `bad` is true, the next read from the device fails.
void sy_fail_if(sy_lowering *l, sy_node *bad, sy_code code, const char *format, ...) SY_PRINTF(4);

typedef struct sy_text {
  char text[24 * SY_MAX_RANK];
} sy_text;

sy_text sy_show(sy_ints sizes); // "[2, 3]"

// Arguments

static inline bool sy_given(const sy_arg *arg) { return arg->kind != SY_ARG_NONE; }
static inline int64_t sy_int_or(const sy_arg *arg, int64_t absent) { return sy_given(arg) ? arg->integer : absent; }
static inline bool sy_flag(const sy_arg *arg) { return sy_int_or(arg, 0) != 0; }
static inline sy_dtype sy_dtype_or(const sy_arg *arg, sy_dtype absent) { return (sy_dtype)sy_int_or(arg, absent); }
sy_ints sy_ints_of(const sy_arg *arg); // a list, a single integer, or nothing
bool sy_text_is(const sy_arg *arg, const char *text);
double sy_fixed_or(const sy_arg *scalar, double absent); // the value of a fixed scalar; NaN unless it is real
bool sy_is_fixed_at(const sy_arg *arg, double value);

// These take a tensor or a scalar, which counts as a tensor of rank 0.
sy_dtype sy_dtype_of(const sy_arg *arg);
sy_ints sy_sizes_of(const sy_arg *arg);
sy_node *sy_read(sy_lowering *l, const sy_arg *arg);
sy_node *sy_read_as(sy_lowering *l, const sy_arg *arg, sy_dtype dtype);
sy_node *sy_read_wide(sy_lowering *l, const sy_arg *arg); // in its compute type; declines complex numbers
// Reads as sy_read_as does, for a cast that the user wrote. A plugin may not skip its rounding when it fuses calls.
sy_node *sy_read_narrowed(sy_lowering *l, const sy_arg *arg, sy_dtype dtype);
// Takes a value of `dtype` in its compute type, and applies the rounding that a fused program may have skipped. Ops
// with discontinuous results need this, because a skipped rounding would change more than their last bits.
sy_node *sy_as_stored(const sy_lowering *l, sy_node *wide, sy_dtype dtype);

int sy_wrap_dim(sy_lowering *l, int64_t dim, int rank);       // rank 0 has the dimension 0
sy_list sy_wrap_dims(sy_lowering *l, sy_ints dims, int rank); // sorted; fails on a repeat

void sy_read_seed(sy_lowering *l, sy_node *key[2]); // two ui32 scalars that differ from call to call

// Results

void sy_yield(sy_lowering *l, sy_node *value); // contiguous; NULL leaves the result undefined
void sy_yield_ordered(sy_lowering *l, sy_node *value, sy_ints order);
void sy_yield_like(sy_lowering *l, sy_node *value, const sy_arg *like); // with its dimensions in that tensor's order
void sy_yield_formatted(sy_lowering *l, sy_node *value, bool channels_last);
// Changes a `written` argument. Results need no such call: they are written to the call's targets, if it has any.
void sy_write_arg(sy_lowering *l, const sy_arg *arg, sy_node *value);

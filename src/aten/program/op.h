// An ATen op as the lowerings see it: its row in the table of ops, the arguments of one call, and its results.
#pragma once

#include "aten/program/schema.h"
#include "aten/tensor/tensor.h"
#include "ir/core/ops.h"

typedef enum sy_arg_kind {
  SY_ARG_NONE,
  SY_ARG_TENSOR,
  SY_ARG_SCALAR,
  SY_ARG_INT, // also a bool, an sy_dtype or an sy_format
  SY_ARG_INTS,
  SY_ARG_STRING,
  SY_ARG_LIST,
} sy_arg_kind;

typedef enum sy_format { SY_CONTIGUOUS, SY_PRESERVE_FORMAT, SY_CHANNELS_LAST } sy_format;

typedef struct sy_arg {
  sy_arg_kind kind;
  bool written;             // a tensor that the op's schema lets it change
  bool fixed;               // a scalar that is part of the program rather than an input to it
  bool conjugated, negated; // a tensor whose values are those in its cell after these lazy ops of PyTorch's
  int place;                // set by sy_aten_call: its index in sy_call.args
  sy_tensor tensor;         // zeroed for the other kinds, so that a scalar reads as having rank 0
  union {
    sy_scalar scalar;
    int64_t integer;
    struct {
      int64_t count; // of ints, bytes of text, or items
      union {
        const int64_t *ints;
        const char *text;
        int first_item; // an index in sy_call.args
      };
    };
  };
} sy_arg;

typedef struct sy_lowering sy_lowering;
typedef struct sy_operands sy_operands;
typedef void (*sy_lower_fn)(sy_lowering *l, const sy_arg *args);

// A row of the table of lowered ops. Eager mode, torch.compile and engines all find an op here.
typedef struct sy_aten_op {
  // ATen overloads with the same parameters, separated by spaces. The in-place and out= forms of each are served too.
  const char *names;
  const char *declaration; // of the parameters, as schema.h describes it
  sy_lower_fn lower;
  int variant;                                             // for the lowering to read
  struct sy_node *(*formula)(const sy_operands *operands); // for pointwise ops
  // For an op whose result sizes depend on data: yields the i32 or i64 counts that are read before `lower` runs.
  sy_lower_fn measure;
  bool random;             // it reads sy_call.seed
  bool contracts;          // it reads sy_call.precisions
  bool attends;            // it is attention or its gradient, of which a transformer has one in each block
  bool takes_complex;      // the formula also serves complex numbers
  const sy_schema *schema; // filled in by sy_aten_op_at
} sy_aten_op;

// The table with one row for each overload, whose schema is parsed. Returns NULL past the last.
const sy_aten_op *sy_aten_op_at(int index);

typedef struct sy_capture sy_capture; // see capture.h

typedef enum sy_timing {
  SY_AT_ONCE,
  SY_DEFER,     // to be fused with the calls around it, in runs that repeat when a loop does
  SY_DEFER_ALL, // until something needs a result, or sy_context_flush
} sy_timing;

typedef struct sy_precisions {
  sy_precision f32, narrow; // of products of f32, and of narrower floats
} sy_precisions;

static inline int sy_precisions_key(sy_precisions precisions) { return (int)(precisions.f32 << 2 | precisions.narrow); }

typedef struct sy_call {
  const sy_aten_op *op;
  const char *name; // the overload, for messages; it must outlive the context
  // The schema's inputs, then its out= tensors, then the items of lists. The call may overwrite them.
  sy_arg *args;
  int ninputs, nargs;
  int first_target, ntargets; // the arguments that receive the results: self when in place, or the out= tensors
  sy_dtype default_float;
  sy_precisions precisions;
  const struct sy_user_options *options; // for the compiler, or NULL
  uint64_t seed, draw;                   // the generator's seed, and how many calls have drawn from it
  sy_timing timing;
  sy_capture *capture; // if not NULL, the call is only recorded there
} sy_call;

typedef struct sy_result {
  sy_cell *cell; // the caller's; NULL for a result that the op leaves undefined
  sy_dtype dtype;
  int rank;
  int64_t sizes[SY_MAX_RANK], strides[SY_MAX_RANK];
} sy_result;

typedef struct sy_results {
  int count;
  // An out= tensor has other sizes than its result. Nothing ran and there are no cells: resize, then call again.
  bool resize;
  sy_result items[SY_MAX_RETURNS];
} sy_results;

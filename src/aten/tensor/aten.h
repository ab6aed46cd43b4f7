// ATen calls on strided tensors, as StableHLO programs. This is all that the PyTorch binding sees of the room.
#pragma once

#include "aten/program/schema.h"
#include "base/error.h"
#include "base/type.h"
#include "ir/core/ops.h"
#include "runtime/client/wait.h"

// A tensor's storage: a size, an address range of its own, and a device buffer once something has been written.
typedef struct sy_cell sy_cell;

sy_error *sy_cell_create(int64_t bytes, sy_cell **out);
void sy_cell_release(sy_cell *cell);
int64_t sy_cell_bytes(const sy_cell *cell);
uintptr_t sy_cell_address(const sy_cell *cell); // for comparing; nothing is mapped there
// The live cell that an address lies in, or NULL. It searches them all: this is for code that kept only the address.
sy_cell *sy_cell_find(uintptr_t address);

// Reading a view needs one dimension more than the view has.
enum { SY_MAX_TENSOR_RANK = SY_MAX_RANK - 1 };
sy_error *sy_rank_check(int64_t rank);

// A view of a cell. It owns nothing. Strides and offset count elements and are never negative.
typedef struct sy_tensor {
  sy_cell *cell;
  const int64_t *sizes, *strides;
  int64_t offset;
  int rank;
  sy_dtype dtype;
} sy_tensor;

// A Python number (weak in type promotion), or the value of a 0-d tensor on the CPU.
typedef struct sy_scalar {
  sy_dtype dtype;
  bool weak;
  union {
    int64_t integer; // also for bool
    double real;
  };
  double imaginary;
} sy_scalar;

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
  uint64_t seed, draw; // the generator's seed, and how many calls have drawn from it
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

// The programs and scalars of one device. Every call on it is thread-safe. One that has to wait for the device can be
// interrupted, as runtime/client/wait.h says, and has then changed nothing.
typedef struct sy_context sy_context;

sy_error *sy_context_create(sy_device *device, sy_context **out);
void sy_context_destroy(sy_context *context);
// Calls `visit` once for each overload that has compiled something, with the number of its programs.
void sy_context_visit_compiled(sy_context *context, void (*visit)(void *user, const char *name, int64_t count),
                               void *user);

sy_error *sy_context_flush(sy_context *context); // launches the deferred calls
void sy_context_trim(sy_context *context);       // forgets all but the programs that were used last

// Launches or records the op. SY_UNIMPLEMENTED means that these arguments have no lowering, and that nothing was
// changed.
sy_error *sy_aten_call(sy_context *context, const sy_call *call, sy_results *out);

// Host memory is exchanged in a tensor's packed layout: its distinct elements without gaps, in the order of its
// strides. This gives the strides of that layout and returns its number of elements.
int64_t sy_packed_strides(const sy_tensor *tensor, int64_t *strides);
sy_error *sy_aten_upload(sy_context *context, const sy_tensor *tensor, const void *packed);
sy_error *sy_aten_download(sy_context *context, const sy_tensor *tensor, void *packed);
sy_error *sy_aten_pack(sy_context *context, const sy_tensor *tensor, sy_cell **out); // a partial view
// A new cell of another size that starts with the same bytes.
sy_error *sy_aten_resized(sy_context *context, sy_cell *cell, int64_t bytes, sy_cell **out);

// The state of one compilation, and its lazy values.
//
// The compiler visits each node once and gives it a value: an expression over strided loads. Pointwise ops grow the
// expression and moves change its loads' layouts; neither emits anything. A step is emitted only when a value is stored
// or a kernel needs it in memory.
#pragma once

#include <setjmp.h>

#include "base/map.h"
#include "host/compiler/step.h"

typedef struct sy_compiler {
  const sy_machine *machine;
  sy_plan *owner; // the program's plan, whose arena holds those of its regions too
  sy_plan *plan;  // the one being made
  int slab_slot;  // of that plan; its sy_peers are in the next
  // The devices that each run that plan, or 0 of them where nothing may be exchanged.
  int replicas, cores;
  bool in_control_flow;
  sy_arena arena;
  sy_map kept;                             // what sy_keep has put into the plan, by its bytes
  struct sy_fourier_table *fourier_tables; // those in the plan, one for each length
  sy_step *steps, *last_step;
  struct sy_fact *facts; // for each node of the function
  const sy_node *node;   // the one being lowered
  int visit;             // the number of the latest walk over an expression
  sy_error *error;
  jmp_buf failure;
} sy_compiler;

// Ends the compilation with `error`. All of its memory is in arenas, so nothing leaks.
_Noreturn void sy_compiler_fail(sy_compiler *c, sy_error *error);
void *sy_compiler_alloc(sy_compiler *c, sy_arena *arena, size_t bytes);
#define SY_NEW(c, type, count) ((type *)sy_compiler_alloc(c, &(c)->arena, sizeof(type) * (size_t)(count)))
#define SY_KEEP(c, type, count) ((type *)sy_compiler_alloc(c, &(c)->owner->arena, sizeof(type) * (size_t)(count)))
// A copy in the plan. Equal contents share one, so a model's repeated blocks take the memory, and the cache, of one.
const void *sy_keep(sy_compiler *c, const void *data, size_t bytes);

// The caller fills in the operands, and may go on changing *params. The step is named after the node being lowered.
sy_step *sy_emit(sy_compiler *c, sy_step_fn run, const void *params, size_t params_bytes, int nwritten, int noperands,
                 double nanoseconds);
// A step of any number of operands, which it takes over. The first is left to be its table; the caller says what it
// runs.
sy_step *sy_emit_tabled(sy_compiler *c, const void *params, size_t params_bytes, int nwritten, int noperands,
                        sy_address *operands, double nanoseconds);
const char *sy_step_name(sy_compiler *c, const char *format, ...) SY_PRINTF(2); // a long one is cut
sy_view sy_temporary(sy_compiler *c, sy_dtype dtype, int64_t count);            // dense
sy_address sy_scratch(sy_compiler *c, size_t bytes);
bool sy_is_worth_threads(double nanoseconds);
// How many of `items` go into one tile of the thread pool, if together they take about this long.
int64_t sy_items_per_tile(int64_t items, double nanoseconds);

typedef enum sy_expr_kind {
  SY_EXPR_LOAD,
  SY_EXPR_IOTA,  // the offsets of its view themselves, in elements
  SY_EXPR_INPUT, // a parameter of a region that a step runs by itself
  SY_EXPR_CALL,
} sy_expr_kind;

// A function of the row-major position. Its type need not be that of its value: a wider f32 stands for an f16 or bf16
// whose rounding was skipped, and an f16 or bf16 for an f32 that has not been widened yet.
typedef struct sy_expr {
  sy_expr_kind kind;
  sy_dtype dtype;
  bool uniform; // the same at every position; its layouts are empty
  int size;     // no less than the number of distinct nodes
  sy_view *view;
  sy_vector_fn fn;
  int cost; // of fn, in passes of a simple primitive
  int nargs;
  struct sy_expr *args[3];
  bool rounds_to_bf16;
  struct sy_expr *widened; // its conversion to f32, once made
  int visit, index;        // notes of the current walk
} sy_expr;

typedef struct sy_value {
  sy_type type;
  sy_expr *expr; // NULL if the array is empty
} sy_value;

typedef struct sy_exprs {
  int n, capacity;
  sy_expr **v;
} sy_exprs;

sy_expr *sy_expr_load(sy_compiler *c, const sy_view *view);
sy_expr *sy_expr_constant(sy_compiler *c, sy_dtype dtype, int64_t count, const void *elements);
sy_expr *sy_expr_int(sy_compiler *c, sy_dtype dtype, int64_t value);
sy_expr *sy_expr_iota(sy_compiler *c, const sy_view *offsets, sy_dtype dtype);
sy_expr *sy_expr_input(sy_compiler *c, sy_dtype dtype);
sy_expr *sy_expr_call(sy_compiler *c, sy_vector_fn fn, sy_dtype dtype, int nargs, sy_expr *const *args);
sy_expr *sy_expr_as(sy_compiler *c, sy_expr *x, sy_dtype dtype); // converts, and never skips the rounding
sy_expr *sy_expr_bitcast(sy_compiler *c, sy_expr *x, sy_dtype dtype);
sy_expr *sy_expr_arithmetic(sy_compiler *c, sy_op op, sy_expr *a, sy_expr *b); // b is NULL for a unary op
sy_expr *sy_expr_total_order(sy_compiler *c, sy_expr *x);                      // a float as an integer that sorts alike
const void *sy_expr_scalar(const sy_expr *x);                                  // its one element, if it is a constant
// The distinct nodes under the roots, operands first. Sets each one's `index` to its place in the list.
sy_exprs sy_expr_nodes(sy_compiler *c, int nroots, sy_expr *const *roots);

int sy_op_cost(sy_op op, sy_dtype dtype); // in passes of a simple primitive
bool sy_is_pointwise(const sy_node *node);
sy_expr *sy_expr_op(sy_compiler *c, const sy_node *node, sy_expr *const *args);
// Applies a region on scalars to whole arrays. Gives the expression of each of its nodes, by id, or NULL unless it is
// a few hundred pointwise ops at most.
sy_expr **sy_expr_region(sy_compiler *c, const sy_func *body, sy_expr *const *args);
// The results of any such region for arrays of `count` elements. It may emit a step.
sy_expr **sy_apply_region(sy_compiler *c, const sy_func *body, sy_expr *const *args, int64_t count);

// One dimension of a move's result: `size` entries of the operand's dimension `dim`, or a broadcast if that is -1.
typedef struct sy_pick {
  int dim;
  int64_t start, size, step;
  const sy_view *index; // if not NULL, the start is read from here at run time
} sy_pick;

typedef struct sy_move {
  sy_type from;
  int rank;
  sy_pick picks[SY_MAX_RANK];
} sy_move;

sy_move sy_move_none(const sy_type *from);
sy_move sy_move_transpose(const sy_type *from, sy_ints permutation);
sy_move sy_move_slice(const sy_type *from, int dim, int64_t start, int64_t size, int64_t step);
bool sy_view_move(sy_compiler *c, sy_view *view, const sy_move *move); // cannot fail if the view fits move->from
sy_value sy_value_move(sy_compiler *c, sy_value *x, const sy_move *move);

sy_type sy_type_of(sy_dtype dtype, sy_ints dims);
sy_value sy_value_reshape(const sy_value *x, sy_ints dims);
sy_value sy_value_load(sy_compiler *c, const sy_type *type, const sy_view *view);
static inline sy_ints sy_shape(const sy_type *type) { return (sy_ints){type->rank, type->dims}; }

// These emit a step only if they must. A value that is stored in its own type is loaded from there from then on.
sy_view sy_materialize(sy_compiler *c, sy_value *x, sy_dtype dtype); // always into a new dense array
sy_view sy_view_of(sy_compiler *c, sy_value *x, sy_dtype dtype);
sy_view sy_dense_view_of(sy_compiler *c, sy_value *x, sy_dtype dtype);
sy_view sy_strided_view_of(sy_compiler *c, sy_value *x, sy_dtype dtype, int64_t *strides); // one for each dimension
// A temporary for x, with its dimensions in the order of the first whole array that x reads.
sy_view sy_temporary_as_read(sy_compiler *c, const sy_value *x, sy_dtype dtype);
sy_dtype sy_stored_dtype(const sy_value *x); // its type, or the narrower one that it is in memory with

void sy_store(sy_compiler *c, const sy_view *to, sy_expr *x);
// Stores several expressions in one pass, reading before writing. The views fit the same dimensions.
void sy_store_all(sy_compiler *c, int count, const sy_view *to, sy_expr *const *from);

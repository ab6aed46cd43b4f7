// A plan while it is being compiled: allocations, views of them, and the draft steps that read and write those.
//
// A lowering emits steps as if every array had memory of its own. The passes that follow merge steps and allocations,
// give each temporary its offset in the slab, and copy what running needs into the plan.
#pragma once

#include "host/core/compiler.h"
#include "host/core/layout.h"
#include "host/exec/epilogue.h"

// The memory of an argument, a result, a constant, or a temporary array in the slab.
typedef struct sy_allocation {
  const char *constant;
  int slot;
  int64_t offset, bytes;
  bool temporary, argument;
  struct sy_allocation *alias; // a donated argument and its result point to each other

  // Notes of lower/update.c.
  struct sy_reader *readers; // the lazy values that load it, and have not been stored for the sake of an update
  bool updated;              // an update starts by copying to it

  struct sy_usage *usage; // notes of passes/coalesce.c

  // Notes of passes/epilogue.c: how many operands lie in it, and the latest step that writes it.
  int mentions, last_write;
  struct sy_draft_step *writer;

  // Notes of passes/memory.c.
  struct sy_allocation *overwrites; // the temporary whose memory it takes over
  int first_step, last_step;
} sy_allocation;

typedef struct sy_address {
  sy_allocation *allocation; // NULL gives a NULL pointer
  int64_t offset;            // in bytes
  const struct sy_dynamic_offset *shifts;
} sy_address;

// A part of an address that is known only at run time: an index in memory, clamped to 0 .. limit, times `bytes`.
typedef struct sy_dynamic_offset {
  sy_address index;
  sy_dtype dtype;
  int64_t limit, bytes;
  const struct sy_dynamic_offset *next;
} sy_dynamic_offset;

typedef struct sy_array_view {
  sy_address at;
  sy_dtype dtype;
  sy_layout layout;
} sy_array_view;

// A step while it is being compiled. The plan keeps only what running it takes.
typedef struct sy_draft_step {
  sy_step_fn run;
  const void *params; // may point to what the plan keeps, and to nothing else
  size_t params_bytes;
  int noperands, nwritten; // those that it writes come first
  sy_address *operands;
  // The operands' layouts, if the step reads each position before it writes that position.
  const sy_layout *layouts;
  bool copies;                // it only copies operand 1 to operand 0, and does nothing if they are the same place
  bool alone;                 // it runs without the pool
  const struct sy_nest *loop; // if it is a pointwise loop with one store
  const struct sy_epilogue_hook *hook; // if its kernel can hand its output to an epilogue
  const sy_product_plan *product;      // if it is a product whose right factor is its operand SY_PRODUCT_RIGHT
  const char *name;                    // in a profile
  bool tabled;                         // operand 0 has room for the table of its operands, so they may be any number
  sy_next_plan_fn next_plan;           // in place of `run`
  struct sy_draft_step *next;
} sy_draft_step;

bool sy_same_offset(const sy_address *a, const sy_address *b); // within their allocations
bool sy_same_place(const sy_draft_step *step, int a, int b);   // whether two operands meet position by position

// Appends a step, named after the node that is being lowered. The caller fills in its operands, and may go on changing
// *params.
sy_draft_step *sy_emit(sy_compiler *c, sy_step_fn run, const void *params, size_t params_bytes, int nwritten,
                       int noperands, double nanoseconds);
// Appends a step that may have any number of operands, and takes over their list. This sets operand 0 to the table. The
// caller sets the function that the step runs.
sy_draft_step *sy_emit_tabled(sy_compiler *c, const void *params, size_t params_bytes, int nwritten, int noperands,
                              sy_address *operands, double nanoseconds);
const char *sy_step_name(sy_compiler *c, const char *format, ...) SY_PRINTF(2); // a long one is cut
sy_array_view sy_temporary(sy_compiler *c, sy_dtype dtype, int64_t count);      // dense
sy_address sy_step_scratch(sy_compiler *c, size_t bytes);
bool sy_is_worth_threads(double nanoseconds);
// How many of `items` go into one tile of the thread pool, if together they take about this long.
int64_t sy_items_per_tile(int64_t items, double nanoseconds);

// Swaps the source and the target of a copy.
static inline void sy_copy_reverse(sy_copy *copy) {
  for (int d = 0; d < copy->rank; d++) {
    int64_t stride = copy->to_strides[d];
    copy->to_strides[d] = copy->from_strides[d];
    copy->from_strides[d] = stride;
  }
}

// How the step of a product can hand its output to an epilogue.
typedef struct sy_epilogue_hook {
  sy_into_fn run_into;
  sy_dtype dtype; // of the output
  int64_t line;   // how many neighbours in the output the kernel can finish together
} sy_epilogue_hook;

enum { SY_SHORTEST_EPILOGUE_LINE = 16 }; // shorter lines do not pay for the calls of a routine

// Notes that the step could hand its output to an epilogue instead of writing it.
void sy_offer_epilogue(sy_compiler *c, sy_draft_step *step, sy_epilogue_hook hook);

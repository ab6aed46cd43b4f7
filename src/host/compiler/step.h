// The pieces of a plan: regions of memory, views of them, and the steps that read and write those.
#pragma once

#include "host/compiler/layout.h"
#include "host/compiler/plan.h"

// An argument, a result, a constant or a temporary array in the slab.
typedef struct sy_region {
  const char *constant;
  int slot;
  int64_t offset, bytes;
  bool temporary, argument;
  struct sy_region *twin; // joins a donated argument and its result
  struct sy_region *host; // the temporary whose memory it takes over
  int first_step, last_step;
  int mentions, last_write; // for folding epilogues: how many operands are in it, and the latest step to write it
  struct sy_step *writer;
  struct sy_usage *usage; // for coalescing
} sy_region;

typedef struct sy_address {
  sy_region *region; // NULL gives a NULL pointer
  int64_t offset;    // in bytes
  const struct sy_shift *shifts;
} sy_address;

// A part of an address that is known only at run time: an index in memory, clamped to 0 .. limit, times `bytes`.
typedef struct sy_shift {
  sy_address index;
  sy_dtype dtype;
  int64_t limit, bytes;
  const struct sy_shift *next;
} sy_shift;

typedef struct sy_view {
  sy_address at;
  sy_dtype dtype;
  sy_layout layout;
} sy_view;

enum { SY_MAX_OPERANDS = 512 };

typedef void (*sy_step_fn)(const sy_machine *machine, const void *params, char *const *operands);

// For a step of control flow: the plan to run next, with `table` as its slots, or NULL at the end. Turns count from 0.
typedef const sy_plan *(*sy_turn_fn)(const void *params, char **table, int64_t turn);

// A step of the compiler's. Only what running it takes is kept in the plan.
typedef struct sy_step {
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
  const struct sy_product_sums *sums; // if its kernel can hand its sums to an epilogue
  const char *name;                   // in a profile
  bool tabled;                        // operand 0 has room for the table of its operands, so they may be any number
  sy_turn_fn turn;                    // in place of `run`
  struct sy_step *next;
} sy_step;

bool sy_same_offset(const sy_address *a, const sy_address *b); // within their regions
bool sy_same_place(const sy_step *step, int a, int b);         // whether two operands meet position by position

static inline int64_t sy_load_index(sy_dtype dtype, const char *element) {
  if (dtype == SY_I64) return *(const int64_t *)element;
  if (dtype == SY_I32) return *(const int32_t *)element;
  int64_t index = sy_load_int(dtype, element);
  return dtype == SY_U64 && index < 0 ? INT64_MAX : index;
}

static inline int64_t sy_clamp_index(int64_t index, int64_t limit) { return sy_max64(0, sy_min64(index, limit)); }

static inline void sy_copy_turn_around(sy_copy *copy) {
  for (int d = 0; d < copy->rank; d++) {
    int64_t stride = copy->to_strides[d];
    copy->to_strides[d] = copy->from_strides[d];
    copy->from_strides[d] = stride;
  }
}

// Counts through a box in row-major order. sy_position_next returns the outermost axis that changed, or -1 at the end.
static inline void sy_position_set(int rank, const int64_t *sizes, int64_t number, int64_t *position) {
  for (int d = rank - 1; d >= 0; d--) {
    position[d] = number ? number % sizes[d] : 0;
    if (number) number /= sizes[d];
  }
}

static inline int sy_position_next(int rank, const int64_t *sizes, int64_t *position) {
  int d = rank;
  while (d > 0 && d <= SY_MAX_RANK && ++position[d - 1] == sizes[d - 1]) position[--d] = 0;
  return d - 1;
}

static inline int64_t sy_position_offset(int rank, const int64_t *position, const int64_t *strides) {
  int64_t offset = 0;
  for (int d = 0; d < rank; d++) offset += position[d] * strides[d];
  return offset;
}

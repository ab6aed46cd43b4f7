// Running gather and scatter. Both walk over an array of indices, and for each index move one window between the
// operand and the other array, which is the result or the updates.
//
// A scatter applies the updates of each element in order, so two threads never write the same window. As in XLA, it
// drops a window that is not wholly in bounds.
#pragma once

#include "host/exec/routine.h"

// One coordinate of the windows. It is read from an operand of its own, whose strides count bytes.
typedef struct sy_index_component {
  int64_t limit, scale, strides[SY_MAX_RANK];
} sy_index_component;

// The walk over the indices, which has at least one dimension. Strides count elements.
typedef struct sy_index_walk {
  int rank;
  int64_t sizes[SY_MAX_RANK], operand_strides[SY_MAX_RANK], other_strides[SY_MAX_RANK];
  int64_t origin; // in the operand
  int64_t count, per_tile;
  int owners; // the tasks that each make the whole walk of a tile, and keep only their own windows
  sy_dtype index_dtype;
  int ncomponents, nvarying; // those that vary along the last dimension come first
  const sy_index_component *components;
  sy_copy window;
  int64_t run; // the window's elements, if they are contiguous on both sides; else 0
} sy_index_walk;

// The parameters are an sy_index_walk. The operands are the result, the array and the components.
void sy_run_gather(const sy_machine *machine, const void *params, char *const *operands);

// The kinds that add are for windows of one element.
typedef enum sy_scatter_kind {
  SY_SCATTER_COMBINES,
  SY_SCATTER_OVERWRITES,
  SY_SCATTER_ADDS_F32,
  SY_SCATTER_ADDS_I32,
  SY_SCATTER_ADDS_I64
} sy_scatter_kind;

// The operands of a scatter's step are the n results, the n updates and the components.
typedef struct sy_scatter_step {
  sy_index_walk windows; // its window is a copy from the updates
  int n;
  int *widths;
  sy_scatter_kind kind;
  sy_vector_fn primitive; // does the routine's work, if that is one operator and the windows are contiguous
  sy_routine routine;
  const char *const *constants;
} sy_scatter_step;

void sy_run_scatter(const sy_machine *machine, const void *params, char *const *operands);

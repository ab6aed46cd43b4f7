// A reduction by an operator that has a vector primitive, fused with the expression that it reads.
//
// Each block is collapsed to one value for each of its results. Those values go into a cascade of accumulators, so the
// rounding error of a sum grows with the logarithm of its length. The sizes alone decide how the work is cut, so the
// result does not depend on the number of threads.
#pragma once

#include "host/exec/nest.h"

enum { SY_CASCADE_LENGTH = 32 }; // the values that an accumulator takes before it passes its total to the next one

typedef struct sy_reduction_loop {
  sy_nest nest;
  sy_vector_fn along, across;      // the operator over a row, and between two rows
  int64_t groups, groups_per_tile; // a group is the blocks that make the same results
  int64_t length;                  // blocks in a group
  int64_t chunks, chunk_bytes;     // the groups are cut into chunks, each with results of its own
} sy_reduction_loop;

void sy_run_reduction_loop(const sy_machine *machine, const void *params, char *const *operands);

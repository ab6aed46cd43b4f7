// Translating a while loop whose work is on scalars, or on arrays of up to 16 elements, into bytecode.
//
// The loop may hold pointwise ops, moves, small reductions and dots, and further loops and branches. It may read small
// windows of large arrays, as a scan does, and update those that it carries in place. Anything else leaves it to be a
// plan of steps, and so does a loop whose elements are so many that vectors would be faster.
#pragma once

#include "host/exec/bytecode.h"
#include "host/fusion/expr.h"

// How the step is given one operand of the loop, as its own operand number `place`. One that the loop changes is dense,
// and the step leaves the result there. The strides are for one that it only reads.
typedef struct sy_loop_operand {
  int place;
  int64_t strides[SY_MAX_RANK];
} sy_loop_operand;

// Whether the loop should be bytecode. The answer does not depend on where its operands lie.
bool sy_is_scalar_loop(sy_compiler *c, const sy_node *loop);
// Returns the parameters of sy_run_bytecode.
const sy_bytecode *sy_translate_scalar_loop(sy_compiler *c, const sy_node *loop, const sy_loop_operand *operands);

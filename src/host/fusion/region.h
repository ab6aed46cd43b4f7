// The regions on scalars of reduce, reduce_window, scatter, sort and the collectives.
//
// A region of up to 400 pointwise ops becomes an expression, and runs through the vector primitives. Any other region
// is compiled like a program and run for one element at a time. It may then use 38 KiB of scratch, and no collective.
#pragma once

#include "host/exec/routine.h"
#include "host/fusion/value.h"

// Applies any region on scalars to arrays of `count` elements, and returns its results. It may emit a step.
sy_expr **sy_apply_region(sy_compiler *c, const sy_func *body, sy_expr *const *args, int64_t count);

// Compiles a region into a routine whose first inputs are the region's parameters. The other inputs are constants, and
// *constants gets their addresses, by register.
sy_routine sy_routine_of_region(sy_compiler *c, const sy_func *body, const sy_dtype *params, const sy_dtype *results,
                                const char *const **constants);

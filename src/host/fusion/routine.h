// Compiling expressions into a routine: ordering the instructions, and allocating the frame among their values.
#pragma once

#include "host/exec/routine.h"
#include "host/fusion/expr.h"

// On entry *inputs lists the leaves that must be the routine's first inputs, and may be empty. On return it lists all
// the inputs.
sy_routine sy_routine_build(sy_compiler *c, int nroots, sy_expr *const *roots, sy_exprs *inputs);

// The lowerings of cat and stack.
#pragma once

#include "aten/program/lowering.h"

// One concatenate has at most this many operands, because XLA's time and memory to compile it grow faster than they do.
enum { SY_MAX_JOINED = 32 };

void sy_lower_cat(sy_lowering *l, const sy_arg *a);
void sy_lower_stack(sy_lowering *l, const sy_arg *a);

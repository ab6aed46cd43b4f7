// Tells the programs that a target can be trusted to compile from those that it may refuse. Only the former are
// compiled behind the caller's back, since a caller that hears of a refusal at once can still run the op another way.
#pragma once

#include "ir/core/ir.h"
#include "runtime/target/target.h"

bool sy_is_routine(const sy_target *target, const sy_func *func);

// The size of the largest array that a function computes, which hints at its scratch memory before it is compiled.
int64_t sy_largest_value(const sy_func *func);

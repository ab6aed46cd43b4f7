// XLA's CPU plugin computes a cheap op again in each loop that reads it, along with all the cheap ops before it. If
// every step of a recurrence is kept, time then grows with the square of the steps, both to compile and to run.
#pragma once

#include "ir/core/ir.h"

// Marks, by id, values that must be stored for no long chain of ops to be computed more than a few times. The marks
// belong to `memory`, and are NULL if that has failed.
const bool *sy_find_overfused(const sy_func *func, sy_module *memory);

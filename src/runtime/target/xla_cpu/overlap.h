// Keeps XLA's CPU plugin from overwriting an array while it still reads it.
#pragma once

#include "ir/core/ir.h"

// Builds in `into`, an empty function, what `func` computes.
void sy_separate_overlaps(const sy_func *func, sy_func *into);

// The two passes that turn the nodes of a function into draft steps.
#pragma once

#include "host/core/step.h"

// Walks backwards from the results, and fills in c->facts.
void sy_analyze(sy_compiler *c, const sy_func *func, const sy_array_view *results);
// Walks forwards. It gives each node a lazy value, and emits a step wherever a value must be in memory.
void sy_lower(sy_compiler *c, const sy_func *func, const sy_array_view *params, const sy_array_view *results);

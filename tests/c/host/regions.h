// Regions that are more than one operator.
#pragma once

#include "ir/core/build.h"

sy_node *scalar_parameter(sy_func *body, sy_dtype dtype);
// (value, index) pairs: the greater value wins, and among equals the lower index.
const sy_func *argmax_region(sy_module *module, sy_dtype dtype);
// (a, b) -> a > b ? a : b, which is no single operator.
const sy_func *larger_region(sy_module *module, sy_dtype dtype);
// The same, by a choice between two branches.
const sy_func *branching_larger_region(sy_module *module, sy_dtype dtype);
// For sorting (key, i32) pairs. With `ties`, equal keys are ordered by the second operand, falling.
const sy_func *order_region(sy_module *module, sy_dtype dtype, sy_direction direction, bool ties);

// Choosing the shardings that a program leaves open.
#pragma once

#include "ir/core/placement.h"

// Fills in the placement's `params` and `results`, as cuts, for a module that has its number of cores. A parameter
// without a sharding is whole. A result is divided like the operands that it comes from, as far as its own allows.
sy_error *sy_propagate_shardings(sy_module *module);

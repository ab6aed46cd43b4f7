// Makes loops over arrays of bf16 or fp8 fit for XLA's CPU plugin.
#pragma once

#include "ir/core/ir.h"

// Builds in `into` the loop that `key` describes. A result of a narrow float may come as integers with the same bits.
sy_node *sy_narrow_loop(sy_func *into, const sy_node *key);

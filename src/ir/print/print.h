// Prints StableHLO as text, in MLIR's generic form.
#pragma once

#include "ir/core/ir.h"

// Prints the live nodes of main, in the order of their creation, and the functions that they use, equal ones once.
// Graphs that were built alike give equal text. The caller frees *out, which ends in a NUL that *length does not count.
sy_error *sy_print(const sy_module *module, char **out, size_t *length);

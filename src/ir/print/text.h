// StableHLO as text, in MLIR's generic form.
#pragma once

#include "ir/core/ir.h"

// Prints the live nodes of main, in the order of their creation, and the functions that they use, equal ones once.
// Graphs that were built alike give equal text. The caller frees *out, which ends in a NUL that *length does not count.
sy_error *sy_print(const sy_module *module, char **out, size_t *length);

// Reads a module in MLIR's generic form, which sy_print writes. `text` need not end in a NUL. The limits of ir.h and
// source.h apply.
sy_error *sy_read_text(const char *text, size_t length, sy_module **out);

// Writes a type as MLIR spells it, such as "tensor<2x3xf32>", and returns the length.
enum { SY_TYPE_TEXT = 32 + 21 * SY_MAX_RANK };
size_t sy_type_text(const sy_type *type, char text[SY_TYPE_TEXT]);

// StableHLO as text, in MLIR's generic form.
#pragma once

#include "ir/ir.h"

// Prints the live nodes of main and of the functions that they use. Equal graphs give equal text. The caller frees
// *out, which ends in a NUL that *length does not count.
sy_error *sy_print(const sy_module *module, char **out, size_t *length);

// Reads what sy_print writes, and the same ops as MLIR prints them generically. `text` need not end in a NUL.
sy_error *sy_read_text(const char *text, size_t length, sy_module **out);

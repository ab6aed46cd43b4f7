// StableHLO as a portable artifact: MLIR's bytecode, in the VHLO dialect.
#pragma once

#include "ir/import/source.h"

// The releases of StableHLO whose ops the reader knows: major, minor, patch.
extern const int64_t sy_oldest_stablehlo[3], sy_newest_stablehlo[3];

bool sy_is_bytecode(const void *bytes, size_t size); // by its first bytes

// The tree of a program's builtin.module op. It lies in the arena, and points into `bytes`.
sy_error *sy_decode_bytecode(sy_arena *arena, const void *bytes, size_t size, const sy_source_op **out);

// Reads bytecode or generic text, whichever it is. The limits of source.h and ir.h apply.
sy_error *sy_read_program(const void *bytes, size_t size, sy_module **out);

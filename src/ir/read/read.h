// Reads a StableHLO program into a module. Each of the two readers decodes its syntax into the tree of
// import/source.h, and one importer gives the ops their meaning, so both forms take the same programs. The limits of
// source.h and ir.h apply.
//
// - Text is MLIR's generic form, which sy_print writes. The custom syntax is not read, and the only aliases that are
//   understood are those of locations.
// - Bytecode is what JAX sends: MLIR's bytecode of version 6, in the VHLO dialect, with Shardy's ops.
//
// The program is the function `main`. Functions that it does not reach are decoded and not checked.
#pragma once

#include "ir/import/source.h"

// The releases of StableHLO whose ops the bytecode reader knows: major, minor, patch.
extern const int64_t sy_oldest_stablehlo[3], sy_newest_stablehlo[3];

sy_error *sy_read_text(const char *text, size_t length, sy_module **out);   // `text` need not end in a NUL
sy_error *sy_read_program(const void *bytes, size_t size, sy_module **out); // bytecode or text, whichever it is
// Reads bytecode from jax.export, which may also hold Pallas kernels for a TPU.
sy_error *sy_read_exported(const void *bytes, size_t size, sy_module **out);

bool sy_is_bytecode(const void *bytes, size_t size); // judging by its first bytes

// Decodes a program's builtin.module op. The tree lies in the arena, and points into `bytes`.
sy_error *sy_decode_bytecode(sy_arena *arena, const void *bytes, size_t size, const sy_source_op **out);

// Calls of functions that JAX has exported, such as a user's Pallas kernel.
#pragma once

#include "ir/core/ir.h"
#include "runtime/cache/store.h"

// A function as StableHLO bytecode, in two forms. A form for which the process has no target may be empty.
typedef struct sy_exported {
  sy_bytes native;      // for a TPU, with its Pallas kernels as tpu_custom_call
  sy_bytes interpreted; // for any other target, with its Pallas kernels in interpret mode
} sy_exported;

// Checks the function against its operands and returns a node that stands for the call; take its values from
// ->results. The node holds both forms until sy_substitute_kernels picks the one for its target.
sy_node *sy_exported_call(sy_func *func, const sy_exported *function, int nargs, sy_node *const *args);
bool sy_is_exported_call(const sy_node *node);
// Returns one form of such a call, as a composite on other operands.
sy_node *sy_expand_exported_call(sy_func *into, const sy_node *call, bool native, sy_node *const *args);

// Copies the main function of `source` into `module`, and destroys `source`.
const sy_func *sy_adopt_function(sy_module *module, sy_module *source);
// Calls an adopted function. The call is a composite, which every plugin inlines.
sy_node *sy_call_function(sy_func *into, const sy_func *callee, int nargs, sy_node *const *args);

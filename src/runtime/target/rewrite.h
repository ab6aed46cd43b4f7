// Gives the text that a target's plugin is sent for a module.
#pragma once

#include "ir/core/ir.h"
#include "runtime/target/target.h"

// As sy_print. The host plugin gets the module as it is. XLA's plugins get it after the pass of accuracy.h, and then
// that of tpu.h, cuda.h or xla_cpu/in_place.h.
sy_error *sy_print_for(const sy_target *target, const sy_module *module, char **out, size_t *length);

// The passes before and after lowering. pipeline.h gives their order, and each one's file says what it does.
#pragma once

#include "host/core/step.h"

// Each of these returns the function itself, or a rewritten copy in the same module.
const sy_func *sy_inline_composites(sy_compiler *c, const sy_func *func);
const sy_func *sy_expand_complex(sy_compiler *c, const sy_func *func);

// These work on c->steps.
void sy_coalesce(sy_compiler *c);
void sy_fuse_epilogues(sy_compiler *c);
void sy_plan_memory(sy_compiler *c, const sy_array_view *results);
void sy_finalize_plan(sy_compiler *c);

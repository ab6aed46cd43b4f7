// cat and stack of long lists. XLA takes time and memory to compile that grow faster than a concatenation's operands.
#pragma once

#include "aten/record/context.h"

// Whether the call is better run in groups, each a program that other groups of the same sizes share.
bool sy_joins_in_groups(const sy_context *context, const sy_call *call);
sy_error *sy_join_in_groups(sy_context *context, const sy_call *call, sy_results *out);

// These two are the lowerings of the ops.
void sy_lower_cat(sy_lowering *l, const sy_arg *a);
void sy_lower_stack(sy_lowering *l, const sy_arg *a);

// Runs cat and stack of long lists in groups, because XLA's time and memory to compile a concatenation grow faster than
// its number of operands.
#pragma once

#include "aten/launch/context.h"

// Returns whether a call should run in groups. Groups of the same sizes share one program.
bool sy_joins_in_groups(const sy_context *context, const sy_call *call);
sy_error *sy_join_in_groups(sy_context *context, const sy_call *call, sy_results *out);

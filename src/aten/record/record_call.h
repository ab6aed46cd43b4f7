// Adds calls to a recording. Deferred ops, captures and tapes all record through this function.
#pragma once

#include "aten/launch/context.h"

// Checks a call, creates the cells of its results, and appends it to the recording. The sizes of the results must not
// depend on data. On failure nothing is appended. The caller holds the context's lock.
sy_error *sy_record(sy_context *context, sy_recording *recording, const sy_call *call, sy_results *out);

// How the rest of the runtime feeds the trace. Work that cannot be noted for want of memory is left out.
#pragma once

#include "runtime/client/program.h"

typedef struct sy_traced sy_traced;

extern atomic_bool sy_trace_on;
static inline bool sy_is_tracing(void) { return atomic_load_explicit(&sy_trace_on, memory_order_relaxed); }

// Call these around a launch that is given `options`. `done` is NULL if it failed.
sy_traced *sy_trace_launch(sy_program *program, PJRT_ExecuteOptions *options);
void sy_trace_launched(sy_traced *traced, PJRT_Event *done);

void sy_trace_copy(const char *name, int64_t bytes, int64_t start); // that has just ended

// Records what the devices of this process did and when, for a profiler.
#pragma once

#include <stdint.h>

typedef enum sy_trace_kind {
  SY_TRACE_LAUNCH, // the time that the caller spent on a launch; the launch's kernels follow it
  SY_TRACE_KERNEL, // the whole program, unless the plugin tells its kernels apart
  SY_TRACE_COPY,
} sy_trace_kind;

typedef struct sy_trace_span {
  sy_trace_kind kind;
  const char *name;
  int64_t start, end; // on sy_now's clock
  int64_t bytes;      // of a copy
  uint64_t tag;
  int thread; // the system's number for the one that asked for the work
} sy_trace_span;

// `tag` is called by each thread that launches or copies, and says on whose behalf it does.
void sy_trace_start(uint64_t (*tag)(void));
// Waits for the work that was traced, and visits its spans in the order in which it was asked for.
void sy_trace_stop(void (*visit)(void *user, const sy_trace_span *span), void *user);

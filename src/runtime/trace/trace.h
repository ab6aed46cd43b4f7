// A record of what the devices of this process did and when, for a profiler. While it is off it costs one load a
// launch.
#pragma once

#include <stdint.h>

typedef enum sy_span_kind {
  SY_SPAN_LAUNCH, // the caller's side of one; the kernels that it ran follow it
  SY_SPAN_KERNEL, // the whole program, unless the plugin tells its kernels apart
  SY_SPAN_COPY,
} sy_span_kind;

typedef struct sy_span {
  sy_span_kind kind;
  const char *name;
  int64_t start, end; // on sy_now's clock
  int64_t bytes;      // of a copy
  uint64_t tag;
  int thread; // the system's number for the one that asked for the work
} sy_span;

// `tag` is called by each thread that launches or copies, and says on whose behalf it does.
void sy_trace_start(uint64_t (*tag)(void));
// Waits for the work that was traced, and visits its spans in the order in which it was asked for.
void sy_trace_stop(void (*visit)(void *user, const sy_span *span), void *user);

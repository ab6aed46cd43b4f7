#include <stdatomic.h>

#include "runtime/client/runtime.h"

static _Atomic int64_t values[SY_COUNTERS];

void sy_counter_bump(sy_counter counter) { atomic_fetch_add_explicit(&values[counter], 1, memory_order_relaxed); }

int64_t sy_counter_value(sy_counter counter) { return atomic_load_explicit(&values[counter], memory_order_relaxed); }

const char *sy_counter_name(sy_counter counter) {
  static const char *const names[SY_COUNTERS] = {
      [SY_COUNT_COMPILES] = "compiles",
      [SY_COUNT_CACHE_HITS] = "cache_hits",
      [SY_COUNT_LAUNCHES] = "launches",
      [SY_COUNT_FALLBACKS] = "fallbacks",
      [SY_COUNT_UPLOADS] = "uploads",
      [SY_COUNT_DOWNLOADS] = "downloads",
      [SY_COUNT_DISK_HITS] = "disk_hits",
      [SY_COUNT_ATTENTION_KERNELS] = "attention_kernels",
      [SY_COUNT_ATTENTION_FALLBACKS] = "attention_fallbacks",
  };
  return names[counter];
}

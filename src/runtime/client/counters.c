#include <stdatomic.h>

#include "runtime/client/state.h"

static _Atomic int64_t values[SY_COUNTERS];

void sy_counter_add(sy_counter counter, int64_t change) {
  atomic_fetch_add_explicit(&values[counter], change, memory_order_relaxed);
}

void sy_counter_bump(sy_counter counter) { sy_counter_add(counter, 1); }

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

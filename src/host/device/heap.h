// Memory for arrays: best fit, with splitting and joining, in large mappings that are backed by huge pages. It is not
// thread-safe.
//
// Free pages go back to the system when they exceed both 512 MiB and a quarter of what is in use, or an eighth of the
// limit; when the heap would otherwise grow a sixteenth and 32 MiB past its peak use; and before an array is refused.
// So a loop takes no page faults after its first pass.
//
// The heap surveys the system's free memory and its cgroups before it grows, every 128 MiB and as often as every 8 MiB
// when memory is scarce. So a launch is refused before the kernel would kill the process. Results that queued work has
// not written yet count as used. Under a limit on addresses it maps little more than it uses.
//
// Work runs in the order in which it was queued, so memory may be freed, and handed out again, while earlier work still
// uses it. An extent's fence is the number of the last job that does. Only the host has to wait for it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

typedef struct sy_heap_extent {
  char *data; // aligned to a cache line
  int64_t bytes;
  uint64_t fence;
  int holds;           // users outside the queue; it takes that many more calls of sy_heap_free to free it
  bool free, unmapped; // an unmapped one is neither in use nor free: its addresses have gone back to the system
  struct sy_zone *zone;
  struct sy_heap_extent *before, *after;  // its neighbours in the zone
  struct sy_heap_extent *previous, *next; // in its bin
} sy_heap_extent;

enum { SY_HEAP_BINS = 64 };

typedef struct sy_bins {
  uint64_t filled;
  sy_heap_extent *lists[SY_HEAP_BINS]; // free extents, by the logarithm of their size
} sy_bins;

// A heap needs no other setup than zeros and a limit. Small arrays have zones of their own, so that they do not split
// large gaps.
typedef struct sy_heap {
  int64_t limit;
  sy_memory_survey (*survey)(void); // if not NULL, it is asked before the heap grows, and renews the limit
  int64_t allowance;                // the growth left until that is asked again
  int64_t addresses;                // sy_address_limit() when the heap last looked, or 0 if there was none
  int64_t in_use, peak_in_use;
  int64_t resident, peak_resident; // the pages that have been handed out and not given back to the system
  sy_bins small, large;
  struct sy_zone *zones;
  sy_heap_extent *spare;
} sy_heap;

// `completed` is the number of the last job that has finished. Allocation gives NULL if there is no room.
sy_heap_extent *sy_heap_allocate(sy_heap *heap, int64_t bytes, uint64_t completed);
void sy_heap_free(sy_heap *heap, sy_heap_extent *extent, uint64_t completed);
void sy_heap_settle(sy_heap *heap, uint64_t completed); // gives back the free pages beyond the cache's bound
void sy_heap_trim(sy_heap *heap, uint64_t completed);   // gives back all free pages
int64_t sy_heap_limit(const sy_heap *heap);             // its own, or that on the process's addresses
void sy_heap_destroy(sy_heap *heap);

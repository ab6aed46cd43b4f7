// A pool of worker threads that run the tiles of one task at a time.
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct sy_pool sy_pool;

// `worker` is below sy_pool_threads() and no two tiles that run at once share it, so it can index scratch memory.
typedef void (*sy_task)(const void *context, int64_t tile, int worker);

// `threads` counts the caller of sy_pool_run, who is worker 0. Workers block signals and sleep when idle.
sy_error *sy_pool_create(int threads, sy_pool **out);
void sy_pool_destroy(sy_pool *pool);
int sy_pool_threads(const sy_pool *pool); // 1 for NULL

// Runs tiles 0 .. tiles-1, and returns when all are done. With a NULL pool or a single tile they run on the caller, at
// the cost of a function call. One caller at a time; a task must not call it.
//
// Each worker runs its own share of neighbouring tiles in order, and then helps the others with theirs. So steps that
// divide an array alike find their parts in the cache of the core that wrote them.
void sy_pool_run(sy_pool *pool, sy_task task, const void *context, int64_t tiles);

// The CPUs that this process may use, by its affinity mask and its cgroup's quota.
int sy_usable_cpus(void);
int sy_cpu_quota(const char *root); // rounded up, or INT_MAX; `root` is as in base/cgroup.h

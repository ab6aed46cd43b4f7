#include "base/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"

// An idle worker spins for about as long as waking it would take. The caller spins for longer, because it only waits
// for the last tiles to finish.
enum { WORKER_SPIN_NS = 50000, CALLER_SPIN_NS = 200000, CACHE_LINE = 64 };

// A place where threads sleep until another thread wakes them.
typedef struct wait_point {
  atomic_uint generation; // the futex, which each wake increments
  atomic_int sleepers;
} wait_point;

typedef struct worker {
  _Alignas(CACHE_LINE) _Atomic int64_t next; // in this worker's share of the tiles
  int64_t end;
  sy_pool *pool;
  pthread_t thread;
  int index;
} worker;

// A worker claims a tile by decrementing `unclaimed` while that is positive. The task cannot change until the tile has
// been subtracted from `unfinished`. So a worker reads the task only after claiming a tile, and a worker that wakes
// late finds nothing to claim and delays nobody. A claim says only that some share has a tile left for the worker.
struct sy_pool {
  _Alignas(CACHE_LINE) _Atomic int64_t unclaimed;
  sy_task task;
  const void *context;
  int shares;
  atomic_bool stopping;
  wait_point work;
  _Alignas(CACHE_LINE) _Atomic int64_t unfinished;
  wait_point done;
  _Alignas(CACHE_LINE) int threads;
  pid_t owner;
  worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void wake(wait_point *point, int64_t count) {
  if (!atomic_load(&point->sleepers)) return;
  atomic_fetch_add(&point->generation, 1);
  syscall(SYS_futex, &point->generation, FUTEX_WAKE_PRIVATE, (int)sy_min64(count, INT_MAX), NULL, NULL, 0);
}

static inline void await(sy_pool *pool, bool (*happened)(sy_pool *), wait_point *point, int64_t spin_ns) {
  while (!happened(pool)) {
    for (int64_t deadline = sy_now() + spin_ns; sy_now() < deadline;) {
      for (int i = 0; i < 16; i++) {
        if (happened(pool)) return;
        relax();
      }
    }
    unsigned generation = atomic_load(&point->generation);
    atomic_fetch_add(&point->sleepers, 1);
    if (!happened(pool)) syscall(SYS_futex, &point->generation, FUTEX_WAIT_PRIVATE, generation, NULL, NULL, 0);
    atomic_fetch_sub(&point->sleepers, 1);
  }
}

static bool is_called(sy_pool *pool) { return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->stopping); }
static bool is_done(sy_pool *pool) { return atomic_load(&pool->unfinished) == 0; }

// Takes the next tile of *share, or of the first share after it that has any left.
static int64_t take_tile(sy_pool *pool, int *share) {
  for (;; ++*share) {
    if (*share >= pool->shares) *share = 0;
    worker *owner = &pool->workers[*share];
    if (atomic_load_explicit(&owner->next, memory_order_relaxed) >= owner->end) continue;
    const int64_t tile = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
    if (tile < owner->end) return tile;
  }
}

static void run_tiles(sy_pool *pool, int index) {
  int64_t finished = 0;
  for (int share = index; atomic_fetch_sub(&pool->unclaimed, 1) > 0; finished++) {
    pool->task(pool->context, take_tile(pool, &share), index);
  }
  if (finished && atomic_fetch_sub(&pool->unfinished, finished) == finished) wake(&pool->done, 1);
}

static void *work(void *argument) {
  const worker *self = argument;
  sy_pool *pool = self->pool;
  pthread_setname_np(pthread_self(), "systolic");
  for (;;) {
    await(pool, is_called, &pool->work, WORKER_SPIN_NS);
    if (atomic_load(&pool->stopping)) return NULL;
    run_tiles(pool, self->index);
  }
}

sy_error *sy_pool_create(int threads, sy_pool **out) {
  if (threads < 1) return sy_errorf(SY_INVALID, "a pool needs at least one thread, not %d", threads);
  size_t bytes = (size_t)sy_round_up((int64_t)(sizeof(sy_pool) + (size_t)threads * sizeof(worker)), CACHE_LINE);
  sy_pool *pool = aligned_alloc(CACHE_LINE, bytes);
  if (!pool) return sy_out_of_memory();
  memset(pool, 0, bytes);
  pool->owner = getpid();
  pool->threads = 1;

  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = 0;
  while (pool->threads < threads && !failure) {
    worker *next = &pool->workers[pool->threads];
    *next = (worker){.pool = pool, .index = pool->threads};
    failure = pthread_create(&next->thread, NULL, work, next);
    pool->threads += !failure;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (failure) {
    sy_pool_destroy(pool);
    return sy_errorf(SY_UNAVAILABLE, "cannot start %d threads: %s", threads, strerror(failure));
  }
  *out = pool;
  return NULL;
}

void sy_pool_destroy(sy_pool *pool) {
  if (!pool) return;
  if (pool->owner == getpid()) { // a forked child has none of the workers
    atomic_store(&pool->stopping, true);
    wake(&pool->work, INT_MAX);
    for (int i = 1; i < pool->threads; i++) pthread_join(pool->workers[i].thread, NULL);
  }
  free(pool);
}

int sy_pool_threads(const sy_pool *pool) { return pool ? pool->threads : 1; }

void sy_pool_run(sy_pool *pool, sy_task task, const void *context, int64_t tiles) {
  if (tiles <= 1 || sy_pool_threads(pool) == 1) {
    for (int64_t tile = 0; tile < tiles; tile++) task(context, tile, 0);
    return;
  }
  pool->task = task;
  pool->context = context;
  pool->shares = (int)sy_min64(tiles, pool->threads);
  for (int i = 0; i < pool->shares; i++) {
    atomic_store_explicit(&pool->workers[i].next, i * tiles / pool->shares, memory_order_relaxed);
    pool->workers[i].end = (i + 1) * tiles / pool->shares;
  }
  atomic_store_explicit(&pool->unfinished, tiles, memory_order_relaxed);
  atomic_store(&pool->unclaimed, tiles);
  wake(&pool->work, tiles - 1);
  run_tiles(pool, 0);
  await(pool, is_done, &pool->done, CALLER_SPIN_NS);
}

#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/pool.h"
#include "check.h"

enum { THREADS = 4, MOST_TILES = 37 };

static int runs[MOST_TILES];
static atomic_int busy[THREADS], clashes, arrived;

static void count_run(const void *context, int64_t tile, int worker) {
  clashes += busy[worker]++;
  runs[tile] += *(const int *)context;
  busy[worker]--;
}

static bool runs_each_tile_once(sy_pool *pool, int tiles, int mark) {
  memset(runs, 0, sizeof runs);
  sy_pool_run(pool, count_run, &mark, tiles);
  bool once = !clashes;
  for (int i = 0; i < MOST_TILES; i++) once = once && runs[i] == (i < tiles ? mark : 0);
  return once;
}

static void tiles_run_once(void) {
  CHECK(sy_pool_threads(NULL) == 1 && runs_each_tile_once(NULL, 5, 1));
  for (int threads = 1; threads <= THREADS; threads++) {
    sy_pool *pool = NULL;
    if (!CHECK_OK(sy_pool_create(threads, &pool))) return;
    CHECK(sy_pool_threads(pool) == threads);
    for (int round = 1; round < 20000; round++) {
      CHECK(runs_each_tile_once(pool, round % MOST_TILES, round));
      if (round % 500 == 0) usleep(200); // so that workers fall asleep
    }
    sy_pool_destroy(pool);
  }
}

// Finishes only if every thread has a tile at once. Workers then linger, so that the caller has to sleep.
static void meet(const void *context, int64_t tile, int worker) {
  (void)context, (void)tile;
  arrived++;
  while (arrived < THREADS) sched_yield();
  if (worker) usleep(5000);
  arrived++;
}

static void idle_workers_sleep_and_wake(void) {
  sy_pool *pool = NULL;
  if (!CHECK_OK(sy_pool_create(THREADS, &pool))) return;
  clock_t before = clock();
  usleep(100000);
  CHECK(clock() - before < CLOCKS_PER_SEC / 50);
  sy_pool_run(pool, meet, NULL, THREADS);
  CHECK(arrived == 2 * THREADS);
  sy_pool_destroy(pool);
}

static void the_caller_needs_no_worker(void) {
  sy_pool *pool = NULL;
  if (!CHECK_OK(sy_pool_create(THREADS, &pool))) return;
  usleep(20000);
  pid_t child = fork();
  if (!child) _exit(!runs_each_tile_once(pool, MOST_TILES, 1));
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  sy_pool_destroy(pool);
}

static void usable_cpus_follow_the_affinity_mask(void) {
  cpu_set_t mask;
  CHECK(sy_usable_cpus() >= 1 && sy_usable_cpus() <= sysconf(_SC_NPROCESSORS_ONLN));
  CPU_ZERO(&mask);
  CPU_SET(sched_getcpu(), &mask);
  CHECK(sched_setaffinity(0, sizeof mask, &mask) == 0 && sy_usable_cpus() == 1);
}

int main(void) {
  alarm(120);
  CHECK_ERROR(sy_pool_create(0, NULL), SY_INVALID, "at least one");
  RUN(tiles_run_once);
  RUN(idle_workers_sleep_and_wake);
  RUN(the_caller_needs_no_worker);
  RUN(usable_cpus_follow_the_affinity_mask);
  return check_summary();
}

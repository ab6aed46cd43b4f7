// The allocator: no overlap, full reuse, and a bounded cache.
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/cgroup.h"
#include "check.h"
#include "host/device/heap.h"
#include "trial.h"

static const int64_t mega = 1 << 20;

static void extents_never_overlap(void) {
  sy_heap heap = {.limit = INT64_MAX};
  sy_heap_extent *held[100] = {0};
  random_seed(1);
  for (int round = 0; round < 20000; round++) {
    sy_heap_extent **place = &held[random_in(0, SY_COUNT(held) - 1)];
    if (*place) sy_heap_free(&heap, *place, 0);
    int64_t bytes = random_in(0, INT64_C(1) << random_in(0, 24));
    const sy_heap_extent *e = *place = sy_heap_allocate(&heap, bytes, 0);
    if (!CHECK(e && e->bytes >= bytes && e->bytes <= bytes + 64 && (uintptr_t)e->data % 64 == 0)) break;
    for (int i = 0; i < SY_COUNT(held); i++) {
      CHECK(!held[i] || held[i] == e || held[i]->data >= e->data + e->bytes ||
            e->data >= held[i]->data + held[i]->bytes);
    }
  }
  CHECK(heap.peak_resident <= heap.peak_in_use + heap.peak_in_use / 16 + 64 * mega);
  for (int i = 0; i < SY_COUNT(held); i++) sy_heap_free(&heap, held[i], 0);
  sy_heap_trim(&heap, 0);
  CHECK(heap.in_use == 0 && heap.resident == 0);
  sy_heap_destroy(&heap);
}

static int64_t spare; // what the system has beyond the heap's reserve

static sy_memory_survey survey(void) { return (sy_memory_survey){4096 * mega, spare + SY_MEMORY_RESERVE}; }

static sy_heap_extent *filled(sy_heap *heap, int64_t bytes) {
  sy_heap_extent *extent = sy_heap_allocate(heap, bytes, 0);
  if (extent) memset(extent->data, 1, (size_t)bytes);
  return extent;
}

static void only_new_pages_are_asked_of_the_system(void) {
  sy_heap heap = {.survey = survey};
  spare = 11 * mega;
  CHECK(!filled(&heap, 12 * mega));
  sy_heap_extent *first = filled(&heap, 8 * mega);
  if (CHECK(first)) sy_heap_free(&heap, first, 0);
  CHECK(filled(&heap, 16 * mega) && heap.in_use == 16 * mega);
  sy_heap_destroy(&heap);
}

// The system's figure does not move until queued work writes to its results.
static void pages_that_are_not_written_yet_count_as_taken(void) {
  sy_heap heap = {.survey = survey};
  spare = 50 * mega;
  const sy_heap_extent *queued = sy_heap_allocate(&heap, 30 * mega, 0);
  if (CHECK(queued && !sy_heap_allocate(&heap, 30 * mega, 0))) memset(queued->data, 1, (size_t)queued->bytes);
  CHECK(sy_heap_allocate(&heap, 30 * mega, 0));
  sy_heap_destroy(&heap);
}

static void what_others_take_is_soon_noticed(void) {
  sy_heap heap = {.survey = survey};
  spare = 500 * mega;
  CHECK(filled(&heap, 2 * mega));
  spare = 4 * mega;
  CHECK(!filled(&heap, 10 * mega));
  sy_heap_destroy(&heap);
}

// Emulators and sanitizers may not honour a limit on addresses.
static bool can_map(int64_t bytes) {
  void *mapping = mmap(NULL, (size_t)bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapping != MAP_FAILED && munmap(mapping, (size_t)bytes) == 0;
}

// Each array that is kept lies where a large one was, and must not hold on to that one's addresses.
static void limited_addresses_serve_any_size_again(void) {
  struct rlimit before;
  sy_figures status;
  sy_figures_read("/proc/self", "status", &status);
  if (!CHECK(getrlimit(RLIMIT_AS, &before) == 0)) return;
  rlim_t limit = (rlim_t)(sy_figure(&status, "VmSize:", 0) * 1024 + 1024 * mega);
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, before.rlim_max}) == 0);
  sy_heap heap = {.limit = INT64_MAX};
  for (int64_t size = 300; size <= 900; size += 100) {
    sy_heap_extent *large = sy_heap_allocate(&heap, size * mega, 0);
    if (!CHECK(large)) break;
    large->fence = 1;
    sy_heap_free(&heap, large, 0);
    CHECK(filled(&heap, mega + 64));
    sy_heap_settle(&heap, 1);
    CHECK(can_map(900 * mega));
  }
  bool honoured = !can_map(2048 * mega);
  while (honoured && sy_heap_allocate(&heap, 2 * mega + 4096, 1)) continue;
  CHECK(!honoured || (heap.in_use > 850 * mega && can_map(16 * mega)));
  sy_heap_destroy(&heap);
  CHECK(can_map(1000 * mega));
  CHECK(setrlimit(RLIMIT_AS, &before) == 0);
}

static void freed_neighbours_join_and_keep_the_latest_fence(void) {
  sy_heap heap = {.limit = 64 * mega};
  sy_heap_extent *parts[4];
  for (int i = 0; i < 4; i++) (parts[i] = sy_heap_allocate(&heap, 3 * mega, 0))->fence = i == 1 ? 9 : 1;
  const char *first = parts[0]->data;
  for (int i = 0; i < 3; i++) sy_heap_free(&heap, parts[(i + 2) % 3], 0);
  const sy_heap_extent *joined = sy_heap_allocate(&heap, 9 * mega, 0);
  CHECK(joined->data == first && joined->fence == 9 && heap.resident == 12 * mega);
  CHECK(!sy_heap_allocate(&heap, 53 * mega, 0));
  sy_heap_destroy(&heap);
}

static void pages_go_back_only_once_their_work_is_done(void) {
  sy_heap heap = {.limit = INT64_MAX};
  sy_heap_extent *large = sy_heap_allocate(&heap, 2048 * mega, 0);
  char *last = large->data + large->bytes - 1;
  *last = 7;
  large->fence = 5;
  sy_heap_free(&heap, large, 4);
  sy_heap_trim(&heap, 4);
  CHECK(heap.resident == 2048 * mega && *last == 7);
  sy_heap_settle(&heap, 5);
  CHECK(heap.resident == 512 * mega && *last == 0);
  sy_heap_destroy(&heap);
}

int main(void) {
  RUN(extents_never_overlap);
  RUN(only_new_pages_are_asked_of_the_system);
  RUN(pages_that_are_not_written_yet_count_as_taken);
  RUN(what_others_take_is_soon_noticed);
  RUN(limited_addresses_serve_any_size_again);
  RUN(freed_neighbours_join_and_keep_the_latest_fence);
  RUN(pages_go_back_only_once_their_work_is_done);
  return check_summary();
}

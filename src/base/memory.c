#include "base/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/cgroup.h"
#include "base/util.h"

static const int64_t unlimited = INT64_C(1) << 50;

// Version 2 of cgroups limits memory and swap separately. Version 1 limits memory, and the sum of the two.
typedef struct limits {
  sy_memory_survey memory, swap, both;
} limits;

static void tighten(sy_memory_survey *survey, int64_t limit, int64_t used) {
  if (limit >= unlimited) return;
  survey->total = sy_min64(survey->total, limit);
  survey->available = sy_min64(survey->available, sy_max64(limit - sy_max64(used, 0), 0));
}

static int64_t sum_of(const sy_figures *stat, const char *first, const char *second) {
  return sy_min64(sy_figure(stat, first, 0), unlimited) + sy_min64(sy_figure(stat, second, 0), unlimited);
}

// A group's usage includes the page cache, which counts as free here because the kernel drops it before it kills a
// process. The kernel cannot drop anonymous or shared memory.
static void apply_version_2(limits *l, const char *folder) {
  int64_t swap_limit = sy_figure_read(folder, "memory.swap.max", unlimited);
  if (swap_limit < unlimited) tighten(&l->swap, swap_limit, sy_figure_read(folder, "memory.swap.current", 0));
  int64_t limit = sy_figure_read(folder, "memory.max", unlimited);
  if (limit >= unlimited) return;
  sy_figures stat;
  sy_figures_read(folder, "memory.stat", &stat);
  int64_t cache = sum_of(&stat, "active_file ", "inactive_file ") + sy_figure(&stat, "slab_reclaimable ", 0);
  int64_t used = sy_figure_read(folder, "memory.current", 0) - cache;
  tighten(&l->memory, limit, sy_max64(used, sum_of(&stat, "anon ", "shmem ")));
}

// A container cannot see the folders of the groups above its own, but the hierarchical figures include their limits.
static void apply_version_1(limits *l, const char *folder) {
  int64_t limit = sy_figure_read(folder, "memory.limit_in_bytes", -1);
  if (limit < 0) return;
  sy_figures stat;
  sy_figures_read(folder, "memory.stat", &stat);
  limit = sy_min64(limit, sy_figure(&stat, "hierarchical_memory_limit ", unlimited));
  if (limit >= unlimited) return;
  int64_t cache = sum_of(&stat, "total_active_file ", "total_inactive_file ");
  int64_t used = sy_figure_read(folder, "memory.usage_in_bytes", 0) - cache;
  used = sy_max64(used, sum_of(&stat, "total_rss ", "total_shmem "));
  tighten(&l->memory, limit, used);
  int64_t with_swap = sy_min64(sy_figure_read(folder, "memory.memsw.limit_in_bytes", unlimited),
                               sy_figure(&stat, "hierarchical_memsw_limit ", unlimited));
  tighten(&l->both, with_swap, sy_max64(used, sy_figure_read(folder, "memory.memsw.usage_in_bytes", 0) - cache));
}

static void apply_group(void *user, const char *folder) {
  apply_version_2(user, folder);
  apply_version_1(user, folder);
}

sy_memory_survey sy_survey_memory(const char *root) {
  enum { KIB = 1024 };
  sy_figures machine;
  sy_figures_read(root, "proc/meminfo", &machine);
  limits l = {.memory = {KIB * sy_figure(&machine, "MemTotal:", unlimited / KIB),
                         KIB * sy_figure(&machine, "MemAvailable:", unlimited / KIB)},
              .swap = {KIB * sy_figure(&machine, "SwapTotal:", 0), KIB * sy_figure(&machine, "SwapFree:", 0)},
              .both = {unlimited, unlimited}};
  sy_cgroups_visit(root, "memory", apply_group, &l);
  return (sy_memory_survey){sy_min64(l.memory.total + l.swap.total, l.both.total),
                            sy_min64(l.memory.available + l.swap.available, l.both.available)};
}

static int64_t soft_limit(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX ? (int64_t)limit.rlim_cur : INT64_MAX;
}

int64_t sy_address_limit(void) { return sy_min64(soft_limit(RLIMIT_AS), soft_limit(RLIMIT_DATA)); }

bool sy_can_map(int64_t bytes) {
  if (bytes <= 0 || sy_address_limit() == INT64_MAX) return true;
  void *probe = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, (size_t)bytes) == 0;
}

int64_t sy_system_memory_available(void) { return sy_survey_memory("").available; }

void sy_trim_malloc(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

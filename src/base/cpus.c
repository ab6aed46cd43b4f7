// How many CPUs this process may use.
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/pool.h"
#include "base/util.h"

// Version 2 of cgroups has the quota and the period in one file, and version 1 in two.
static void apply_quota(void *cpus, const char *folder) {
  sy_figures both;
  sy_figures_read(folder, "cpu.max", &both);
  const char *second = strchr(both.text, ' ');
  int64_t quota = second ? sy_figure(&both, "", 0) : sy_figure_read(folder, "cpu.cfs_quota_us", 0);
  int64_t period = second ? strtoll(second, NULL, 10) : sy_figure_read(folder, "cpu.cfs_period_us", 0);
  if (quota > 0 && period > 0) *(int64_t *)cpus = sy_min64(*(int64_t *)cpus, (quota - 1) / period + 1);
}

int sy_cpu_quota(const char *root) {
  int64_t cpus = INT_MAX;
  sy_cgroups_visit(root, "cpu", apply_quota, &cpus);
  return (int)cpus;
}

int sy_usable_cpus(void) {
  cpu_set_t mask[8];
  int64_t cpus =
      sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask) : sysconf(_SC_NPROCESSORS_ONLN);
  return (int)sy_max64(1, sy_min64(cpus, sy_cpu_quota("")));
}

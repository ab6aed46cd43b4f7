// How many CPUs this process may use.
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/pool.h"
#include "base/util.h"

// Reads up to two numbers from the start of a file. What is missing, or is a word such as "max", gives 0.
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
  char path[PATH_MAX + 64], line[64] = "";
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file && !fgets(line, sizeof line, file)) line[0] = 0;
  if (file) (void)fclose(file);
  char *rest;
  numbers[0] = strtoll(line, &rest, 10);
  numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t folder_quota(const char *folder) {
  int64_t quota[2], period[2];
  read_numbers(folder, "cpu.max", quota);
  if (quota[1] <= 0) { // version 1 of cgroups has two files
    read_numbers(folder, "cpu.cfs_quota_us", quota);
    read_numbers(folder, "cpu.cfs_period_us", period);
    quota[1] = period[0];
  }
  return quota[0] > 0 && quota[1] > 0 ? sy_ceil_div(quota[0], quota[1]) : INT_MAX;
}

// The tightest quota of a group and those above it.
static int64_t group_quota(const char *mount, const char *group) {
  char folder[PATH_MAX];
  (void)snprintf(folder, sizeof folder, "%s%s/", mount, group);
  int64_t cpus = INT_MAX;
  for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
    *slash = 0;
    cpus = sy_min64(cpus, folder_quota(folder));
  }
  return cpus;
}

static int64_t cgroup_quota(void) {
  int64_t cpus = INT_MAX;
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return cpus;
  for (char line[1024]; fgets(line, sizeof line, file);) { // number:controllers:path
    char *newline = strchr(line, '\n');
    if (newline) *newline = 0;
    const char *group = strstr(line, ":/");
    if (!group) continue;
    if (strncmp(line, "0::", 3) == 0) cpus = sy_min64(cpus, group_quota("/sys/fs/cgroup", group + 1));
    if (strstr(line, "cpu,") || strstr(line, "cpu:")) {
      cpus = sy_min64(cpus, group_quota("/sys/fs/cgroup/cpu", group + 1));
    }
  }
  (void)fclose(file);
  return cpus;
}

int sy_usable_cpus(void) {
  cpu_set_t mask[8];
  int64_t cpus =
      sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask) : sysconf(_SC_NPROCESSORS_ONLN);
  return (int)sy_max64(1, sy_min64(cpus, cgroup_quota()));
}

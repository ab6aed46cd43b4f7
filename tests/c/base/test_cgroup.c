// Limits on memory and CPUs, read from mock-ups of /proc and /sys.
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/pool.h"
#include "check.h"

static char root[64];

static void put(const char *name, const char *text) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/%s", root, name);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    mkdir(path, 0700);
  }
  FILE *file = fopen(path, "we");
  if (!file) return;
  CHECK(fputs(text, file) >= 0);
  CHECK(fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status;
  (void)kind;
  (void)walk;
  return remove(path);
}

// A machine with 102,400 bytes, of which 92,160 are free, and no swap.
static void begin(const char *groups) {
  CHECK(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
  put("proc/meminfo", "MemTotal:  100 kB\nMemFree:  5 kB\nMemAvailable:  90 kB\nSwapTotal:  0 kB\nSwapFree:  0 kB\n");
  put("proc/self/cgroup", groups);
}

static void add_swap(void) {
  put("proc/meminfo", "MemTotal:  100 kB\nMemAvailable:  90 kB\nSwapTotal:  10 kB\nSwapFree:  10 kB\n");
}

static bool has(int64_t total, int64_t available) {
  sy_memory_survey survey = sy_survey_memory(root);
  return survey.total == total && survey.available == available;
}

static void without_limits_the_machine_counts(void) {
  begin("4:memory:/a\n1:cpu:/a\n0::/a\n");
  put("sys/fs/cgroup/a/memory.max", "max\n");
  put("sys/fs/cgroup/a/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "9223372036854771712\n");
  put("sys/fs/cgroup/cpu/a/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/a/cpu.cfs_period_us", "100000\n");
  CHECK(has(102400, 92160) && sy_cpu_quota(root) == INT_MAX);
}

static void version_2_counts_a_parent_and_its_other_children(void) {
  begin("0::/jobs/mine\n");
  put("sys/fs/cgroup/jobs/mine/memory.max", "5000\n");
  put("sys/fs/cgroup/jobs/mine/memory.current", "1000\n");
  CHECK(has(5000, 4000));
  put("sys/fs/cgroup/jobs/memory.max", "8000\n");
  put("sys/fs/cgroup/jobs/memory.current", "7900\n");
  put("sys/fs/cgroup/jobs/memory.stat", "anon 5000\nfile 2700\nshmem 700\ninactive_file 1500\nactive_file 500\n");
  put("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  CHECK(has(5000, 2100) && sy_cpu_quota(root) == 3);
  add_swap();
  CHECK(has(5000 + 10240, 2100 + 10240));
  put("sys/fs/cgroup/jobs/memory.swap.max", "300\n");
  put("sys/fs/cgroup/jobs/memory.swap.current", "100\n");
  CHECK(has(5300, 2300));
}

static void version_1_counts_a_parent_and_the_sum_with_swap(void) {
  begin("5:cpuset:/other\n4:blkio,memory:/jobs/mine\n3:cpuacct,cpu:/jobs/mine\n");
  put("sys/fs/cgroup/memory/jobs/memory.limit_in_bytes", "8000\n");
  put("sys/fs/cgroup/memory/jobs/memory.usage_in_bytes", "7000\n");
  put("sys/fs/cgroup/memory/jobs/memory.stat", "inactive_file 1\ntotal_inactive_file 3000\ntotal_active_file 1000\n");
  put("sys/fs/cgroup/cpu/jobs/cpu.cfs_quota_us", "200000\n");
  put("sys/fs/cgroup/cpu/jobs/cpu.cfs_period_us", "100000\n");
  CHECK(has(8000, 5000) && sy_cpu_quota(root) == 2);
  add_swap();
  put("sys/fs/cgroup/memory/jobs/memory.memsw.limit_in_bytes", "9000\n");
  put("sys/fs/cgroup/memory/jobs/memory.memsw.usage_in_bytes", "7500\n");
  CHECK(has(9000, 5500));
}

static void a_container_mounts_its_own_group_anywhere(void) {
  begin("4:memory:/docker/abc/inner\n3:cpu,cpuacct:/docker/abc/inner\n");
  put("proc/self/mountinfo",
      "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
      "31 20 0:30 /docker/abc /my\\040groups/m ro master:9 - cgroup cgroup rw,memory\n"
      "32 20 0:31 /docker/abc /my\\040groups/c ro - cgroup cgroup rw,cpu,cpuacct\n"
      "33 20 0:30 /docker/ab /neighbour ro - cgroup cgroup rw,memory\n"
      "34 20 0:32 /docker/abc /neighbour ro - cgroup cgroup rw,cpuset\n"
      "35 - cgroup\n");
  put("neighbour/memory.limit_in_bytes", "10\n");
  put("my groups/m/inner/memory.limit_in_bytes", "6000\n");
  put("my groups/c/inner/cpu.cfs_quota_us", "50000\n");
  put("my groups/c/inner/cpu.cfs_period_us", "100000\n");
  CHECK(has(6000, 6000) && sy_cpu_quota(root) == 1);
  put("my groups/m/inner/memory.stat", "hierarchical_memory_limit 4000\ntotal_rss 4500\n");
  CHECK(has(4000, 0));
}

int main(void) {
  (void)snprintf(root, sizeof root, "/tmp/systolic-cgroup-XXXXXX");
  if (!CHECK(mkdtemp(root))) return check_summary();
  RUN(without_limits_the_machine_counts);
  RUN(version_2_counts_a_parent_and_its_other_children);
  RUN(version_1_counts_a_parent_and_the_sum_with_swap);
  RUN(a_container_mounts_its_own_group_anywhere);
  CHECK(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
  return check_summary();
}

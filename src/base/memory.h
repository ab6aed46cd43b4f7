// How much memory the system has for this process: by the machine's figures, its cgroups' limits and its own ulimits.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// What a device leaves to the rest of the process, which has to survive the error when memory runs out.
enum { SY_MEMORY_RESERVE = 32 << 20 };

// Both figures include swap.
typedef struct sy_memory_survey {
  int64_t total;
  int64_t available; // what could be filled now without the kernel killing a process; page cache counts as free
} sy_memory_survey;

sy_memory_survey sy_survey_memory(const char *root); // of the machine and the cgroups; `root` is as in base/cgroup.h
int64_t sy_address_limit(void);                      // the lower of `ulimit -v` and `ulimit -d`, or INT64_MAX
bool sy_can_map(int64_t bytes);                      // whether those limits leave this many addresses
int64_t sy_system_memory_available(void);            // the survey's figure for the real root

void sy_trim_malloc(void); // gives the system the pages that the C library keeps of freed blocks

#include "host/device/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/size.h"
#include "base/variable.h"

enum { MOST_THREADS = 1024, MOST_CHIPS = 256, PACKED_MEMORY = 128 << 20 };

static bool parse_count(const char *text, int64_t most, int64_t *count) {
  char *end;
  errno = 0;
  *count = strtoll(text, &end, 10);
  return !errno && end != text && (!*end || *end == '\n') && *count >= 1 && *count <= most;
}

// Leaves *out alone if the variable is not set.
static sy_error *read_count(const char *name, int most, int *out) {
  const char *text = sy_variable(name);
  int64_t count = *out;
  if (text && !parse_count(text, most, &count)) {
    return sy_errorf(SY_INVALID, "%s must be a whole number from 1 to %d, not \"%s\"", name, most, text);
  }
  *out = (int)count;
  return NULL;
}

static int default_threads(void) {
  const char *text = sy_variable("LOCAL_WORLD_SIZE");
  int64_t ranks;
  if (!text || !parse_count(text, INT32_MAX, &ranks)) ranks = 1;
  return (int)sy_min64(sy_max64(1, sy_usable_cpus() / ranks), MOST_THREADS);
}

static void read_cpu_name(char *name, size_t size) {
  unsigned brand[13] = {0};
#if defined(__x86_64__)
  for (size_t i = 0; i < 3; i++) {
    unsigned *words = brand + 4 * i;
    __get_cpuid(0x80000002U + (unsigned)i, &words[0], &words[1], &words[2], &words[3]);
  }
#endif
  const char *text = (const char *)brand;
  text += strspn(text, " ");
  int length = (int)strlen(text);
  while (length > 0 && text[length - 1] == ' ') length--;
  struct utsname system;
  if (length > 0) {
    (void)snprintf(name, size, "%.*s", length, text);
  } else {
    (void)snprintf(name, size, "%s CPU", uname(&system) ? "unknown" : system.machine);
  }
}

static sy_error *read_chip(sy_settings *out) {
  const char *name = sy_variable("SYSTOLIC_CHIP"), *memory = sy_variable("SYSTOLIC_CHIP_MEMORY");
  if (!name) return memory ? sy_errorf(SY_INVALID, "SYSTOLIC_CHIP_MEMORY needs SYSTOLIC_CHIP, such as v6e") : NULL;
  SY_TRY(sy_error_context(sy_chip_find(name, &out->chip), "SYSTOLIC_CHIP"));
  out->chip_memory = out->chip->device_memory;
  if (!memory || (sy_read_size(memory, &out->chip_memory) && out->chip_memory > 0)) return NULL;
  return sy_errorf(SY_INVALID, "SYSTOLIC_CHIP_MEMORY=%s: expected a number of bytes, or one like 500M or 2G", memory);
}

sy_error *sy_settings_read(sy_settings *out) {
  *out = (sy_settings){.threads = default_threads(), .chips = 1, .packed_memory = PACKED_MEMORY};
  SY_TRY(read_count("SYSTOLIC_THREADS", MOST_THREADS, &out->threads));
  SY_TRY(read_count("SYSTOLIC_CHIPS", MOST_CHIPS, &out->chips));
  const char *packed = sy_variable("SYSTOLIC_PACKED_MEMORY");
  if (packed && !sy_read_size(packed, &out->packed_memory)) {
    return sy_errorf(SY_INVALID, "SYSTOLIC_PACKED_MEMORY=%s: expected a number of bytes, or one like 500M or 2G",
                     packed);
  }
  SY_TRY(read_chip(out));
  read_cpu_name(out->cpu_name, sizeof out->cpu_name);
  return sy_error_context(sy_kernels_select(sy_variable("SYSTOLIC_ISA"), &out->kernels), "SYSTOLIC_ISA");
}

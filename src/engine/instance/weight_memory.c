#include "engine/instance/weight_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/variable.h"
#include "runtime/system/files.h"
#include "runtime/system/signals.h"

sy_host_memory *sy_host_memory_create(void (*release)(void *owner), void *owner) {
  sy_host_memory *memory_ref = malloc(sizeof *memory_ref);
  if (memory_ref) *memory_ref = (sy_host_memory){1, release, owner};
  if (!memory_ref && release) release(owner);
  return memory_ref;
}

void sy_host_memory_release(void *memory) {
  sy_host_memory *counted = memory;
  if (!counted || --counted->users > 0) return;
  if (counted->release) counted->release(counted->owner);
  free(counted);
}

typedef struct span {
  char *start;
  int64_t bytes;
  sy_host_memory *mapping; // the mapping that it is a part of, or NULL if it is the whole mapping
} span;

static void release_span(void *owner) {
  span *s = owner;
  if (s->mapping) {
    int64_t page = sysconf(_SC_PAGESIZE), before = (int64_t)(-(uintptr_t)s->start % (uintptr_t)page);
    int64_t whole_pages = (s->bytes - before) / page;
    if (whole_pages > 0) madvise(s->start + before, (size_t)(whole_pages * page), MADV_DONTNEED);
    sy_host_memory_release(s->mapping);
  } else {
    munmap(s->start, (size_t)s->bytes);
  }
  free(s);
}

// /tmp is often in memory itself. The blocks are reserved, since a full disk would otherwise show as SIGBUS.
static sy_error *map_temporary_file(int64_t bytes, char **out) {
  const char *folder = sy_variable("TMPDIR") ? sy_variable("TMPDIR") : "/var/tmp";
  char path[SY_PATH_BYTES];
  errno = ENAMETOOLONG;
  sy_signals_defer();
  int file = sy_format_path(path, "%s/systolic-XXXXXX", folder) ? mkostemp(path, O_CLOEXEC) : -1;
  int reason = file < 0 || unlink(path) != 0 ? errno : 0;
  sy_signals_resume();
  if (!reason) {
    do reason = posix_fallocate(file, 0, bytes);
    while (reason == EINTR);
  }
  if (!reason) *out = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (!reason && *out == MAP_FAILED) reason = errno;
  if (file >= 0) close(file);
  if (!reason) return NULL;
  return sy_errorf(SY_EXHAUSTED,
                   "out of memory for %" PRId64
                   " MiB of weights, which %s cannot hold either: %s (TMPDIR names another "
                   "folder)",
                   bytes >> 20, folder, strerror(reason));
}

static sy_error *map(int64_t bytes, char **out) {
  if (bytes <= sy_system_memory_available() / 4 * 3) { // the rest is for running them
    *out = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*out != MAP_FAILED) {
      madvise(*out, (size_t)bytes, MADV_HUGEPAGE);
      return NULL;
    }
  }
  return map_temporary_file(bytes, out);
}

// Plugins use host memory without a copy only if it is aligned.
int64_t sy_weight_arena_bytes(const sy_weight *weight) {
  return sy_round_up(sy_max64(sy_type_bytes(&weight->type), 1), 256);
}

sy_error *sy_weight_arena_create(int64_t bytes, sy_weight_arena *out) {
  *out = (sy_weight_arena){0};
  if (!bytes) return NULL;
  span *whole = malloc(sizeof *whole);
  if (!whole) return sy_out_of_memory();
  sy_error *error = map(bytes, &out->next);
  if (error) {
    free(whole);
    return error;
  }
  *whole = (span){out->next, bytes, NULL};
  out->mapping = sy_host_memory_create(release_span, whole);
  return out->mapping ? NULL : sy_out_of_memory();
}

sy_error *sy_weight_arena_take(sy_weight_arena *memory, const sy_weight *weight, sy_weight_storage *storage,
                               char **out) {
  span *part = malloc(sizeof *part);
  if (!part) return sy_out_of_memory();
  *part = (span){memory->next, sy_weight_arena_bytes(weight), memory->mapping};
  memory->mapping->users++;
  storage->elements = *out = part->start;
  memory->next += part->bytes;
  storage->memory_ref = sy_host_memory_create(release_span, part);
  return storage->memory_ref ? NULL : sy_out_of_memory();
}

#include "engine/file/private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "runtime/cache/signals.h"
#include "runtime/discovery/files.h"

typedef struct span {
  char *start;
  int64_t bytes;
  sy_lender *mapping; // of which it is a part, or NULL if it is the whole
} span;

static void release_span(void *owner) {
  span *s = owner;
  if (s->mapping) {
    int64_t page = sysconf(_SC_PAGESIZE), before = (int64_t)(-(uintptr_t)s->start % (uintptr_t)page);
    int64_t whole_pages = (s->bytes - before) / page;
    if (whole_pages > 0) madvise(s->start + before, (size_t)(whole_pages * page), MADV_DONTNEED);
    sy_lender_release(s->mapping);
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

// The plugins use in place only what is aligned.
int64_t sy_private_bytes(const sy_weight *weight) {
  return sy_round_up(sy_max64(sy_type_bytes(&weight->type), 1), 256);
}

sy_error *sy_private_create(int64_t bytes, sy_private_memory *out) {
  *out = (sy_private_memory){0};
  if (!bytes) return NULL;
  span *whole = malloc(sizeof *whole);
  if (!whole) return sy_out_of_memory();
  sy_error *error = map(bytes, &out->next);
  if (error) {
    free(whole);
    return error;
  }
  *whole = (span){out->next, bytes, NULL};
  out->mapping = sy_lender_create(release_span, whole);
  return out->mapping ? NULL : sy_out_of_memory();
}

sy_error *sy_private_take(sy_private_memory *memory, const sy_weight *weight, sy_holding *holding, char **out) {
  span *part = malloc(sizeof *part);
  if (!part) return sy_out_of_memory();
  *part = (span){memory->next, sy_private_bytes(weight), memory->mapping};
  memory->mapping->users++;
  holding->elements = *out = part->start;
  memory->next += part->bytes;
  holding->lender = sy_lender_create(release_span, part);
  return holding->lender ? NULL : sy_out_of_memory();
}

// The recorded total can only be too high, as when a writer is killed or an entry is replaced. Each listing of the
// folder corrects it.
#include "runtime/cache/ledger.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "runtime/system/files.h"

static const char ledger_name[] = "ledger" SY_STORE_SUFFIX;

// A blocking lock would hang on a writer that has been suspended.
sy_error *sy_ledger_lock(int folder, int timeout_ms, int *ledger) {
  int file = openat(folder, ledger_name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (file < 0) return sy_file_error("write", ledger_name);
  for (int waited = 0; flock(file, LOCK_EX | LOCK_NB) != 0; waited++) {
    if (errno != EWOULDBLOCK || waited >= timeout_ms) {
      sy_error *error = sy_file_error("lock", ledger_name);
      close(file);
      return error;
    }
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  }
  *ledger = file;
  return NULL;
}

void sy_ledger_unlock(int ledger) {
  flock(ledger, LOCK_UN); // closing is not enough if another thread has forked meanwhile
  close(ledger);
}

typedef struct entry {
  struct timespec used;
  int64_t bytes;
  char name[SY_ENTRY_NAME_BYTES];
} entry;

typedef struct listing {
  entry *entries;
  size_t count, capacity;
  int64_t bytes;
} listing;

static sy_error *add_if_ours(listing *list, int folder, const char *name) {
  struct stat status;
  if (strspn(name, "0123456789abcdef") != SY_ENTRY_DIGITS || strcmp(name + SY_ENTRY_DIGITS, SY_STORE_SUFFIX) != 0)
    return NULL;
  if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode)) return NULL;
  if (list->count == list->capacity) {
    list->capacity = 2 * list->capacity + 16;
    entry *larger = realloc(list->entries, list->capacity * sizeof *larger);
    if (!larger) return sy_out_of_memory();
    list->entries = larger;
  }
  entry *added = &list->entries[list->count++];
  *added = (entry){.used = status.st_mtim, .bytes = sy_round_up(status.st_size, SY_STORE_BLOCK_BYTES)};
  memcpy(added->name, name, sizeof added->name);
  list->bytes += added->bytes;
  return NULL;
}

static sy_error *list_entries(int folder, listing *list) {
  int copy = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *files = copy < 0 ? NULL : fdopendir(copy);
  if (!files) {
    sy_error *error = sy_file_error("list", "the folder");
    if (copy >= 0) close(copy);
    return error;
  }
  sy_error *error = NULL;
  for (const struct dirent *file = readdir(files); file && !error; file = readdir(files)) {
    error = add_if_ours(list, folder, file->d_name);
  }
  closedir(files);
  return error;
}

static int oldest_first(const void *left, const void *right) {
  struct timespec a = ((const entry *)left)->used, b = ((const entry *)right)->used;
  if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? -1 : 1;
  return (a.tv_nsec > b.tv_nsec) - (a.tv_nsec < b.tv_nsec);
}

// Counts the entries afresh, and evicts until they fit in `room`.
static sy_error *shrink(int folder, int64_t room, int64_t *total) {
  listing list = {0};
  sy_error *error = list_entries(folder, &list);
  if (list.count) qsort(list.entries, list.count, sizeof(entry), oldest_first);
  for (size_t i = 0; !error && i < list.count && list.bytes > room; i++) {
    const entry *oldest = &list.entries[i];
    if (unlinkat(folder, oldest->name, 0) != 0 && errno != ENOENT) error = sy_file_error("remove", oldest->name);
    list.bytes -= oldest->bytes;
  }
  free(list.entries);
  *total = list.bytes;
  return error;
}

sy_error *sy_ledger_reserve(int folder, int ledger, int64_t bytes, int64_t limit) {
  struct {
    int64_t total, complement;
  } record;
  bool sound = pread(ledger, &record, sizeof record, 0) == sizeof record && record.total >= 0 &&
               record.complement == ~record.total;
  // Eviction leaves an eighth of the limit free, so that the next writes need not list the folder again.
  if (!sound || record.total > limit - bytes) SY_TRY(shrink(folder, limit - limit / 8 - bytes, &record.total));
  record.total += bytes;
  record.complement = ~record.total;
  return pwrite(ledger, &record, sizeof record, 0) == sizeof record ? NULL : sy_file_error("write", ledger_name);
}

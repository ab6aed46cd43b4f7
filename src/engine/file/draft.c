#include "engine/file/draft.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/file/checksum.h"
#include "runtime/cache/signals.h"

// A draft's name is the prefix, the checksum of its host's name, its thread, the time and the suffix.
#define PREFIX ".engine-"
#define SUFFIX ".tmp"

enum { DAY = 24 * 60 * 60 };

static uint32_t this_host(void) {
  char name[HOST_NAME_MAX + 1] = "";
  (void)gethostname(name, sizeof name - 1);
  return sy_checksum(0, name, strlen(name));
}

// A writer keeps its draft locked. Another host's lock may not show here, so its drafts get a day.
static void remove_if_abandoned(int folder, const char *name) {
  if (strncmp(name, PREFIX, strlen(PREFIX)) != 0) return;
  const char *fields = name + strlen(PREFIX);
  if (strcmp(fields + strspn(fields, "0123456789abcdef-"), SUFFIX) != 0) return;
  int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return;
  struct stat status;
  bool judged =
      strtoul(fields, NULL, 16) == this_host() || (fstat(file, &status) == 0 && time(NULL) - status.st_mtime > DAY);
  if (judged && flock(file, LOCK_SH | LOCK_NB) == 0) unlinkat(folder, name, 0);
  close(file);
}

static void sweep(int folder, const char *path) {
  DIR *entries = opendir(path);
  if (!entries) return;
  for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
    remove_if_abandoned(folder, entry->d_name);
  closedir(entries);
}

static void choose_temporary(sy_file_draft *d) {
  if (!d->defers_signals) sy_signals_defer();
  d->defers_signals = true;
  (void)snprintf(d->temporary, sizeof d->temporary, PREFIX "%08" PRIx32 "-%d-%" PRIx64 SUFFIX, this_host(),
                 (int)gettid(), (uint64_t)sy_now());
}

// Where the file system has no locks, nobody sweeps.
static void lock(int file) {
  while (flock(file, LOCK_EX) != 0 && errno == EINTR) {
  }
}

static void create(sy_file_draft *d) {
  // Only /proc can give a file without a name its name. Not every file system has such files.
  if (access("/proc/self/fd", X_OK) == 0) d->file = openat(d->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (d->file >= 0) lock(d->file);
  while (d->file < 0) {
    choose_temporary(d);
    d->file = openat(d->folder, d->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (d->file < 0) return;
    lock(d->file);
    if (faccessat(d->folder, d->temporary, F_OK, 0) == 0 || errno != ENOENT) return;
    close(d->file); // another process swept it away before it was locked
    d->file = -1;
  }
}

sy_error *sy_file_draft_open(const char *path, sy_file_draft *draft) {
  *draft = (sy_file_draft){.folder = -1, .file = -1};
  errno = ENAMETOOLONG;
  if (!sy_format_path(draft->path, "%s", path)) return sy_file_error("open", "the file");
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return sy_errorf(SY_INVALID, "it is not a regular file");
  if (exists && !realpath(path, draft->path)) return sy_file_error("open", "the file");
  char *slash = strrchr(draft->path, '/');
  if (slash) *slash = 0;
  draft->name = slash ? slash + 1 : draft->path;
  const char *folder = !slash ? "." : slash == draft->path ? "/" : draft->path;
  draft->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (draft->folder < 0) return sy_file_error("open", "its folder");
  sweep(draft->folder, folder);
  create(draft);
  if (draft->file < 0) return sy_file_error("create", "the file");
  if (exists) (void)fchmod(draft->file, old.st_mode & 0777); // some file systems have no permissions
  return NULL;
}

sy_error *sy_file_draft_write(const sy_file_draft *draft, int64_t offset, const void *data, size_t bytes) {
  if (sy_signals_pending()) return sy_errorf(SY_UNAVAILABLE, "a signal is ending the process");
  for (const char *from = data; bytes;) {
    ssize_t count = pwrite(draft->file, from, bytes, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return sy_file_error("write", "the file");
    from += count;
    offset += count;
    bytes -= (size_t)count;
  }
  return NULL;
}

sy_error *sy_file_draft_publish(sy_file_draft *draft) {
  if (fsync(draft->file) != 0) return sy_file_error("write", "the file");
  if (!draft->temporary[0]) {
    char handle[64];
    (void)snprintf(handle, sizeof handle, "/proc/self/fd/%d", draft->file);
    choose_temporary(draft);
    if (linkat(AT_FDCWD, handle, draft->folder, draft->temporary, AT_SYMLINK_FOLLOW) != 0)
      return sy_file_error("name", "the file");
  }
  if (renameat(draft->folder, draft->temporary, draft->folder, draft->name) != 0)
    return sy_file_error("replace", "the file");
  draft->temporary[0] = 0;
  (void)fsync(draft->folder); // whichever file a crash leaves is whole
  return NULL;
}

void sy_file_draft_close(const sy_file_draft *draft) {
  if (draft->file >= 0) {
    (void)flock(draft->file, LOCK_UN); // closing is not enough if another thread has forked meanwhile
    close(draft->file);
    if (draft->temporary[0]) unlinkat(draft->folder, draft->temporary, 0);
  }
  if (draft->folder >= 0) close(draft->folder);
  if (draft->defers_signals) sy_signals_resume();
}

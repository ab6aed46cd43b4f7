#include "engine/file/atomic_file.h"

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
#include "runtime/system/signals.h"

// A temporary name is the prefix, the checksum of its host's name, its thread, the time and the suffix.
#define PREFIX ".engine-"
#define SUFFIX ".tmp"

enum { DAY = 24 * 60 * 60 };

static uint32_t this_host(void) {
  char name[HOST_NAME_MAX + 1] = "";
  (void)gethostname(name, sizeof name - 1);
  return sy_checksum(0, name, strlen(name));
}

// A writer keeps its file locked. Another host's lock may not show here, so that host's files are kept for a day.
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

static void choose_temporary(sy_atomic_file *f) {
  if (!f->defers_signals) sy_signals_defer();
  f->defers_signals = true;
  (void)snprintf(f->temporary, sizeof f->temporary, PREFIX "%08" PRIx32 "-%d-%" PRIx64 SUFFIX, this_host(),
                 (int)gettid(), (uint64_t)sy_now());
}

// On a file system without locks this fails, and so does the lock that removing an abandoned file needs.
static void lock(int file) {
  while (flock(file, LOCK_EX) != 0 && errno == EINTR) {
  }
}

static void create(sy_atomic_file *f) {
  // Only /proc can give a file without a name its name. Not every file system has such files.
  if (access("/proc/self/fd", X_OK) == 0) f->file = openat(f->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (f->file >= 0) lock(f->file);
  while (f->file < 0) {
    choose_temporary(f);
    f->file = openat(f->folder, f->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (f->file < 0) return;
    lock(f->file);
    if (faccessat(f->folder, f->temporary, F_OK, 0) == 0 || errno != ENOENT) return;
    close(f->file); // another process swept it away before it was locked
    f->file = -1;
  }
}

sy_error *sy_atomic_file_open(const char *path, sy_atomic_file *f) {
  *f = (sy_atomic_file){.folder = -1, .file = -1};
  errno = ENAMETOOLONG;
  if (!sy_format_path(f->path, "%s", path)) return sy_file_error("open", "the file");
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return sy_errorf(SY_INVALID, "it is not a regular file");
  if (exists && !realpath(path, f->path)) return sy_file_error("open", "the file");
  char *slash = strrchr(f->path, '/');
  if (slash) *slash = 0;
  f->name = slash ? slash + 1 : f->path;
  const char *folder = !slash ? "." : slash == f->path ? "/" : f->path;
  f->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (f->folder < 0) return sy_file_error("open", "its folder");
  sweep(f->folder, folder);
  create(f);
  if (f->file < 0) return sy_file_error("create", "the file");
  if (exists) (void)fchmod(f->file, old.st_mode & 0777); // some file systems have no permissions
  return NULL;
}

sy_error *sy_atomic_file_write(const sy_atomic_file *f, int64_t offset, const void *data, size_t bytes) {
  if (sy_signals_pending()) return sy_errorf(SY_UNAVAILABLE, "a signal is ending the process");
  for (const char *from = data; bytes;) {
    ssize_t count = pwrite(f->file, from, bytes, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return sy_file_error("write", "the file");
    from += count;
    offset += count;
    bytes -= (size_t)count;
  }
  return NULL;
}

sy_error *sy_atomic_file_publish(sy_atomic_file *f) {
  if (fsync(f->file) != 0) return sy_file_error("write", "the file");
  if (!f->temporary[0]) {
    char handle[64];
    (void)snprintf(handle, sizeof handle, "/proc/self/fd/%d", f->file);
    choose_temporary(f);
    if (linkat(AT_FDCWD, handle, f->folder, f->temporary, AT_SYMLINK_FOLLOW) != 0)
      return sy_file_error("name", "the file");
  }
  if (renameat(f->folder, f->temporary, f->folder, f->name) != 0) return sy_file_error("replace", "the file");
  f->temporary[0] = 0;
  (void)fsync(f->folder); // whichever file a crash leaves is whole
  return NULL;
}

void sy_atomic_file_close(const sy_atomic_file *f) {
  if (f->file >= 0) {
    (void)flock(f->file, LOCK_UN); // closing is not enough if another thread has forked meanwhile
    close(f->file);
    if (f->temporary[0]) unlinkat(f->folder, f->temporary, 0);
  }
  if (f->folder >= 0) close(f->folder);
  if (f->defers_signals) sy_signals_resume();
}

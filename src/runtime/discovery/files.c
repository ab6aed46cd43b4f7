#include "runtime/discovery/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/cache/signals.h"

bool sy_format_path(char path[SY_PATH_BYTES], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(path, SY_PATH_BYTES, format, arguments);
  va_end(arguments);
  return length >= 0 && length < SY_PATH_BYTES;
}

bool sy_is_file(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool sy_find_in_folder(const char *folder, const char *prefix, char path[SY_PATH_BYTES]) {
  DIR *entries = opendir(folder);
  if (!entries) return false;
  bool found = false;
  size_t length = strlen(prefix);
  for (const struct dirent *entry = readdir(entries); entry && !found; entry = readdir(entries)) {
    const char *name = entry->d_name;
    found = strncmp(name, prefix, length) == 0 && name[length] >= '0' && name[length] <= '9' &&
            sy_format_path(path, "%s/%s", folder, name);
  }
  closedir(entries);
  return found;
}

const char *sy_variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

sy_error *sy_file_error(const char *verb, const char *name) {
  return sy_errorf(errno == ENOENT ? SY_NOT_FOUND : SY_FAILED_PRECONDITION, "cannot %s %s: %s", verb, name,
                   strerror(errno));
}

// Whatever goes wrong shows when the file is opened.
void sy_make_parents(char *path, mode_t mode) {
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(path, mode);
    *slash = '/';
  }
}

static bool write_file(char *path, const char *text, size_t length) {
  sy_make_parents(path, 0777);
  sy_signals_defer();
  FILE *file = fopen(path, "we");
  bool whole = file && fwrite(text, 1, length, file) == length;
  if (file && fclose(file) != 0) whole = false;
  int reason = errno;
  if (file && !whole) unlink(path);
  sy_signals_resume();
  errno = reason;
  return whole;
}

sy_error *sy_dump_program(const char *label, const char *text, size_t length) {
  static atomic_int serial;
  const char *folder = sy_variable("SYSTOLIC_DUMP");
  if (!folder) return NULL;
  char name[96], path[SY_PATH_BYTES];
  (void)snprintf(name, sizeof name, "%s", label ? label : "program");
  for (char *at = name; *at; at++) {
    if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-", *at)) *at = '_';
  }
  errno = ENAMETOOLONG;
  if (sy_format_path(path, "%s/%d-%05d-%s.mlir", folder, getpid(), serial++, name) && write_file(path, text, length))
    return NULL;
  return sy_errorf(SY_FAILED_PRECONDITION, "SYSTOLIC_DUMP: cannot write %s: %s", path, strerror(errno));
}

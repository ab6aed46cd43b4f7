#include "runtime/system/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

sy_error *sy_file_error(const char *verb, const char *name) {
  return sy_errorf(errno == ENOENT ? SY_NOT_FOUND : SY_FAILED_PRECONDITION, "cannot %s %s: %s", verb, name,
                   strerror(errno));
}

// Errors are ignored here, because opening the file reports them.
void sy_make_parents(char *path, mode_t mode) {
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(path, mode);
    *slash = '/';
  }
}

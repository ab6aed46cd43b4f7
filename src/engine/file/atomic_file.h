// Writes a file that replaces another in one step, once it is whole and on disk. Until then it has no name, where the
// file system allows that. While it has a temporary name, signals that would end the process are deferred. If the
// process is killed outright, the next writer in that folder removes the temporary file.
#pragma once

#include "runtime/system/files.h"

typedef struct sy_atomic_file {
  int folder, file;
  char path[SY_PATH_BYTES];
  const char *name;   // of the target in the folder
  char temporary[64]; // the temporary name there, while it has one
  bool defers_signals;
} sy_atomic_file;

// A symbolic link is followed, and the old file's permissions are kept. The file must be closed even if this fails.
sy_error *sy_atomic_file_open(const char *path, sy_atomic_file *f);
sy_error *sy_atomic_file_write(const sy_atomic_file *f, int64_t offset, const void *data, size_t bytes);
sy_error *sy_atomic_file_publish(sy_atomic_file *f);
void sy_atomic_file_close(const sy_atomic_file *f);

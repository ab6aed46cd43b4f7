// A file that takes another's place in one step, once it is whole and on disk. Until then it has no name, where the
// file system allows that. While it has one, signals that would end the process are deferred, and if the process is
// killed outright the next draft in that folder removes it.
#pragma once

#include "runtime/discovery/files.h"

typedef struct sy_file_draft {
  int folder, file;
  char path[SY_PATH_BYTES];
  const char *name;   // of the target in the folder
  char temporary[64]; // the draft's own name there, while it has one
  bool defers_signals;
} sy_file_draft;

// A symbolic link is followed, and the old file's permissions are kept. The draft must be closed even if this fails.
sy_error *sy_file_draft_open(const char *path, sy_file_draft *draft);
sy_error *sy_file_draft_write(const sy_file_draft *draft, int64_t offset, const void *data, size_t bytes);
sy_error *sy_file_draft_publish(sy_file_draft *draft);
void sy_file_draft_close(const sy_file_draft *draft);

// Small helpers for paths and files.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

enum { SY_PATH_BYTES = 4096 };

bool sy_format_path(char path[SY_PATH_BYTES], const char *format, ...) SY_PRINTF(2); // false if it does not fit
bool sy_is_file(const char *path);
// Finds an entry whose name is `prefix`, a digit, and anything else.
bool sy_find_in_folder(const char *folder, const char *prefix, char path[SY_PATH_BYTES]);
void sy_make_parents(char *path, mode_t mode); // creates the folders above a file
// "cannot <verb> <name>", with the reason in errno. Its code is SY_NOT_FOUND only for a missing file.
sy_error *sy_file_error(const char *verb, const char *name) __attribute__((returns_nonnull));

// Looking for files, and writing programs out.
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "runtime/discovery/plugin.h"

bool sy_format_path(char path[SY_PATH_BYTES], const char *format, ...) SY_PRINTF(2); // false if it does not fit
bool sy_is_file(const char *path);
// Finds an entry whose name is `prefix`, a digit, and anything else.
bool sy_find_in_folder(const char *folder, const char *prefix, char path[SY_PATH_BYTES]);
void sy_make_parents(char *path, mode_t mode); // the folders above a file
const char *sy_variable(const char *name);     // NULL when unset or empty
// "cannot <verb> <name>", with the reason in errno. Its code is SY_NOT_FOUND only for a missing file.
sy_error *sy_file_error(const char *verb, const char *name) __attribute__((returns_nonnull));

// Writes the text to a new file in the folder that SYSTOLIC_DUMP names, if it is set.
sy_error *sy_dump_program(const char *label, const char *text, size_t length);

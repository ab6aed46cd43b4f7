#include "runtime/target/dump.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/variable.h"
#include "runtime/system/files.h"
#include "runtime/system/signals.h"

bool sy_is_dumping(void) { return sy_variable("SYSTOLIC_DUMP") != NULL; }

// Leaves either the whole file or none, and the reason for a failure in errno.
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

static sy_error *dump_file(const char *folder, const char *name, const char *suffix, const char *bytes, size_t length) {
  char path[SY_PATH_BYTES];
  errno = ENAMETOOLONG;
  if (sy_format_path(path, "%s/%s%s", folder, name, suffix) && write_file(path, bytes, length)) return NULL;
  return sy_errorf(SY_FAILED_PRECONDITION, "SYSTOLIC_DUMP: cannot write %s: %s", path, strerror(errno));
}

sy_error *sy_dump_program(const char *label, const char *text, size_t length, const sy_proto *options) {
  static atomic_int serial;
  const char *folder = sy_variable("SYSTOLIC_DUMP");
  if (!folder) return NULL;
  char name[128];
  (void)snprintf(name, sizeof name, "%d-%05d-%.95s", getpid(), serial++, label ? label : "program");
  for (char *at = name; *at; at++) {
    if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-", *at)) *at = '_';
  }
  if (options) SY_TRY(dump_file(folder, name, ".options.pb", options->bytes, options->length));
  return dump_file(folder, name, ".mlir", text, length);
}

// A child process that answers requests, one at a time. It is not thread-safe.
//
// A request is a line on the child's standard input. The answer on its standard output is a length, as 8 bytes in this
// machine's order, and that many bytes. A negative length announces the text of an error. The child must exit when its
// input ends. It may also exit whenever it is idle, and is then started again for the next request.
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

typedef struct sy_child {
  char *const *command; // ends with NULL
  int timeout_seconds;  // for an answer
  pid_t pid;            // 0 while there is no process
  int socket;
} sy_child;

// The caller frees the answer.
sy_error *sy_child_ask(sy_child *child, const char *request, char **answer, size_t *size);

#include "runtime/system/child.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/system/files.h"

enum { LONGEST_ANSWER = 1 << 30 };

// The child gets a process group of its own, so that Ctrl-C in the terminal does not reach it. Returns an errno.
static int spawn(sy_child *child, int socket) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  int failure = posix_spawn_file_actions_init(&actions);
  if (failure) return failure;
  failure = posix_spawnattr_init(&attributes);
  if (!failure) {
    failure = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
    if (!failure) failure = posix_spawn(&child->pid, child->command[0], &actions, &attributes, child->command, environ);
    posix_spawnattr_destroy(&attributes);
  }
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

// A socket serves in place of pipes, because writing to it after the child has gone need not raise SIGPIPE.
static sy_error *start(sy_child *child) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return sy_file_error("start", child->command[0]);
  const struct timeval timeout = {.tv_sec = child->timeout_seconds};
  int failure = setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ? errno : spawn(child, ends[1]);
  close(ends[1]);
  child->socket = ends[0];
  if (!failure) return NULL;
  close(ends[0]);
  child->pid = 0;
  errno = failure;
  return sy_file_error("start", child->command[0]);
}

// The child is signalled only if it is still ours, since the program may have reaped it and its id may be in use again.
static void stop(sy_child *child) {
  close(child->socket);
  if (waitpid(child->pid, NULL, WNOHANG) == 0 && kill(child->pid, SIGKILL) == 0)
    (void)TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
  child->pid = 0;
}

// Sends or receives all of the bytes. The error's code is SY_UNAVAILABLE if the child has gone.
static sy_error *transfer(const sy_child *child, bool sends, char *bytes, size_t size) {
  while (size) {
    ssize_t moved = sends ? send(child->socket, bytes, size, MSG_NOSIGNAL) : recv(child->socket, bytes, size, 0);
    if (moved < 0 && errno == EINTR) continue;
    if (moved < 0 && errno == EAGAIN)
      return sy_errorf(SY_INTERNAL, "%s gave no answer in %d s", child->command[0], child->timeout_seconds);
    if (moved <= 0) return sy_errorf(SY_UNAVAILABLE, "%s ended without an answer", child->command[0]);
    bytes += moved;
    size -= (size_t)moved;
  }
  return NULL;
}

static sy_error *exchange(const sy_child *child, const char *request, char **answer, int64_t *length) {
  SY_TRY(transfer(child, true, (char *)request, strlen(request)));
  SY_TRY(transfer(child, true, "\n", 1));
  SY_TRY(transfer(child, false, (char *)length, sizeof *length));
  if (*length > LONGEST_ANSWER || *length < -LONGEST_ANSWER)
    return sy_errorf(SY_INTERNAL, "%s gave a malformed answer", child->command[0]);
  size_t size = (size_t)llabs(*length);
  *answer = calloc(size + 1, 1);
  return *answer ? transfer(child, false, *answer, size) : sy_out_of_memory();
}

sy_error *sy_child_ask(sy_child *child, const char *request, char **answer, size_t *size) {
  for (;;) {
    const bool is_new = !child->pid;
    if (is_new) SY_TRY(start(child));
    char *bytes = NULL;
    int64_t length = 0;
    sy_error *error = exchange(child, request, &bytes, &length);
    if (error) stop(child);
    if (!error && length < 0) error = sy_errorf(SY_INTERNAL, "%s", bytes);
    if (!error) {
      *answer = bytes;
      *size = (size_t)length;
      return NULL;
    }
    free(bytes);
    if (is_new || sy_error_code(error) != SY_UNAVAILABLE) return error;
    sy_error_release(error);
  }
}

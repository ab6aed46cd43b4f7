// The threads that compile a device's programs side by side, oldest first.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/client/runtime.h"

typedef struct sy_compilers {
  sy_program *first, *last; // that no thread has taken yet; these and `threads` need the background lock
  int threads;
  atomic_int unfinished;
} sy_compilers;

// Has a thread call sy_program_build, or calls it here if there is no thread to be had.
void sy_compilers_add(sy_program *program);
void sy_compilers_join(sy_device *device); // waits until the threads have ended

// Waits until a program is compiled, and returns a copy of its failure. If `held` names a lock of the caller's, that is
// released meanwhile, and the wait can be interrupted. The compile itself then goes on.
sy_error *sy_program_await(sy_program *program, pthread_mutex_t *held);

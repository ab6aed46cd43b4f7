// Compiling with a target in mind, for those who build programs. See runtime/target/target.h.
#pragma once

#include <pthread.h>

#include "runtime/client/runtime.h"
#include "runtime/target/target.h"
#include "runtime/target/user_options.h"

const sy_target *sy_device_target(const sy_device *device);
const sy_target *sy_device_dump_target(const sy_device *device); // the chip that SYSTOLIC_DUMP_FOR names, or NULL

typedef struct sy_program_source {
  const struct sy_module *module;
  const struct sy_module *dumped; // the same program as built for the dump target; NULL if it is no different
  const char *label;
  const sy_user_options *options;
  bool eager; // it is a single op, for which a quick compile matters more than the last bit of speed
  // The caller need not wait for the compile. The program can then be launched at once (see backlog.h), and a failure
  // to compile it is that launch's. The target decides whether this is done.
  bool in_background;
  // A lock of the caller's that may be released during the compile. The wait for that can then be interrupted.
  pthread_mutex_t *held;
  // If `module` has an attention kernel in that many calls, this is the program without it. Only kernel_choice.c sets
  // these.
  const struct sy_module *plain;
  const char *kernel;
  int kernel_calls;
} sy_program_source;

// As sy_program_create, which is this with only a module and a label. Both put the target's own kernels into the
// program; see kernel_choice.c.
sy_error *sy_program_compile(sy_device *device, const sy_program_source *source, sy_program **out);

bool sy_program_failed(const sy_program *program); // its compile in the background did

// The host memory that a program takes, for the caches that hold it. This is an estimate, since a plugin reports the
// size of its code but not what else it keeps.
int64_t sy_program_bytes(const sy_program *program);

// Lets a profiler see launches and copies. While there is no observer, that costs one load for each of them.
#pragma once

#include "runtime/client/program.h"

typedef struct sy_observer {
  // Called before a launch that is given `options`. If it returns a record, `launched` gets it afterwards, with the
  // launch's event, or with NULL if the launch failed.
  void *(*launching)(sy_program *program, PJRT_ExecuteOptions *options);
  void (*launched)(void *record, PJRT_Event *done);
  void (*copied)(const char *name, int64_t bytes, int64_t start); // called as a copy ends
} sy_observer;

extern const sy_observer *_Atomic sy_installed_observer; // NULL, or one that lasts as long as the process

static inline const sy_observer *sy_current_observer(void) {
  return atomic_load_explicit(&sy_installed_observer, memory_order_acquire);
}

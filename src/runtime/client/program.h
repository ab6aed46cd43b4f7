// What a compiled program holds.
#pragma once

#include "runtime/client/client.h"
#include "runtime/replicas/replicas.h"

typedef struct sy_program_value {
  sy_type type;
  int64_t bytes;
  bool donated;
} sy_program_value;

struct sy_program {
  sy_device *device;
  PJRT_LoadedExecutable *handle;
  sy_replicas *replicas; // if it was placed on devices of its own client
  int references;        // guarded by the device's programs_lock
  char label[64];        // of its first maker
  char *text;
  size_t length;
  uint64_t hash;
  int64_t new_bytes;                 // of the results, less what is donated to them
  int64_t weight;                    // what a launch counts for in the queue
  int64_t code_bytes, scratch_bytes; // as the plugin reports them; scratch only on a device that overcommits
  int nparams, nresults;
  sy_program_value values[]; // the parameters, then the results
};

void sy_program_measure(sy_program *program); // asks the plugin for those two
sy_program *sy_program_retain(sy_program *program);

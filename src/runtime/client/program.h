// What a compiled program holds.
#pragma once

#include "ir/core/ir.h"
#include "runtime/client/compile.h"
#include "runtime/client/state.h"

typedef struct sy_program_value {
  sy_type type;
  int64_t bytes;
  bool donated;
} sy_program_value;

// How a parameter or result of a program for several devices is divided among the cores of a replica.
typedef struct sy_sharded_value {
  sy_type shard;
  int64_t nshards;
  sy_program *converter; // splits the parameter into its shards, or joins those of the result; NULL if there is one
} sy_sharded_value;

// What a program keeps when its module was placed on devices of its own client. runtime/replicas launches it.
typedef struct sy_replicas {
  int replicas, cores, nvalues;
  sy_device *devices[SY_MAX_REPLICAS]; // by replica and then by core
  sy_sharded_value values[];           // the parameters, then the results
} sy_replicas;

struct sy_program {
  sy_device *device;
  PJRT_LoadedExecutable *handle;
  sy_replicas *replicas; // NULL for one device, and for a collective between processes
  int references;        // guarded by the device's programs_lock
  char label[64];        // given by the first caller that asked for this text
  const sy_user_options *options;
  char *text;
  size_t length;
  int ndevices;
  int64_t *device_ids;               // of its placement, which the text does not have
  uint64_t hash;                     // of both, and of the options
  int64_t new_bytes;                 // of the results, less what is donated to them
  int64_t weight;                    // what a launch counts for in the queue
  int64_t code_bytes, scratch_bytes; // as the plugin reports them; scratch only where the runtime checks for room
  int nparams, nresults;
  sy_program_value values[]; // the parameters, then the results
};

// As sy_program_compile, but the modules stay as they are.
sy_error *sy_program_compile_verbatim(sy_device *device, const sy_program_source *source, sy_program **out);
sy_program *sy_program_retain(sy_program *program);

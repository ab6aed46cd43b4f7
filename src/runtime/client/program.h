// What a compiled program holds.
#pragma once

#include "ir/core/ir.h"
#include "runtime/client/compile.h"
#include "runtime/client/state.h"
#include "runtime/target/options.h"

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

typedef enum sy_program_state { SY_PROGRAM_READY, SY_PROGRAM_COMPILING, SY_PROGRAM_FAILED } sy_program_state;

// The same program with the plain attention in place of a kernel, for a compile that cannot ask its caller for that.
typedef struct sy_retreat {
  char *text; // NULL if there is none
  size_t length;
  const char *kernel;
  int calls;
} sy_retreat;

struct sy_program {
  sy_device *device;
  _Atomic sy_program_state state;
  PJRT_LoadedExecutable *handle; // once it is ready
  sy_error *failure;             // once it has failed
  sy_program *next_to_compile;
  sy_tuning tuning;
  sy_retreat retreat;
  sy_replicas *replicas; // NULL for one device, and for a collective between processes
  int references;        // guarded by the device's programs_lock
  char label[64];        // given by the first caller that asked for this text
  const sy_user_options *options;
  char *text;
  size_t length;
  int ndevices;
  int64_t *device_ids; // of its placement, which the text does not have
  uint64_t hash;       // of both, and of the options
  int64_t new_bytes;   // of the results, less what is donated to them
  int64_t weight;      // what a launch counts for in the queue
  // These two are as the plugin reports them, and the second only where the runtime checks for room.
  _Atomic int64_t code_bytes, scratch_bytes;
  int nparams, nresults;
  sy_program_value values[]; // the parameters, then the results
};

// As sy_program_compile, but the modules stay as they are.
sy_error *sy_program_compile_verbatim(sy_device *device, const sy_program_source *source, sy_program **out);
sy_error *sy_program_build(sy_program *program); // compiles one that was handed to the device's compilers
sy_program *sy_program_retain(sy_program *program);

// As sy_program_launch, but it waits for its arguments and passes the backlog. The program must donate nothing.
sy_error *sy_program_launch_ahead(sy_program *program, sy_buffer *const *arguments, sy_buffer **results);
struct sy_observer;
// Calls the plugin. `handles` has the arguments, then room for the results.
sy_error *sy_program_execute(sy_program *program, PJRT_Buffer **handles, const sy_withheld *kept,
                             const struct sy_observer *observer, PJRT_Event **done);

// SPMD programs, which run on several devices: chips of this process, or one chip here and one in each process of a
// link.
//
// Between programs each chip holds only its own shard of an array. Within a program nothing is partitioned: the shards
// are joined in scratch memory, ordinary ops run once on whole arrays, and the results are cut up again. So a launch
// needs the memory of the unsharded program. Of the chips that hold copies of one shard, only the first is read.
#pragma once

#include "host/pjrt/link.h"

// Checks a module that has its placement, and settles its shardings as the compile options allow.
sy_error *sy_spmd_prepare(sy_module *module, const char *options, size_t options_bytes);
// For such a module and its plan. Gives NULL for a plain program of one chip.
sy_error *sy_spmd_create(PJRT_Client *client, const sy_module *module, sy_plan *plan, sy_spmd **out);
sy_error *sy_spmd_execute(PJRT_Executable *executable, PJRT_LoadedExecutable_Execute_Args *args);

// Whether the caller keeps an argument that the program would consume.
static inline bool sy_host_is_withheld(const PJRT_ExecuteOptions *options, int argument) {
  if (!options || options->struct_size < PJRT_STRUCT_SIZE(PJRT_ExecuteOptions, num_non_donatable_input_indices)) {
    return false;
  }
  for (size_t i = 0; i < options->num_non_donatable_input_indices; i++) {
    if (options->non_donatable_input_indices[i] == argument) return true;
  }
  return false;
}

// The type that one device has of a parameter, or of result `value - nparams`. `spmd` may be NULL.
sy_type sy_spmd_part(const sy_spmd *spmd, const sy_plan *plan, int value);
const sy_sharding *sy_spmd_sharding(const sy_spmd *spmd, const sy_plan *plan, int value);

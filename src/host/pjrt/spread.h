// Programs that run on several devices: chips of this process, or one chip here and one in each process of a link.
#pragma once

#include "base/pjrt_link.h"
#include "host/pjrt/objects.h"
#include "ir/sharding/placement.h"

// It lasts as long as the client, since executables point to it. Only the stream's thread uses the transport.
typedef struct sy_link {
  struct sy_link *next;
  PJRT_Device *device;
  int64_t first_id;
  sy_transport transport;
  void (*fail)(void *listener, const char *message);
  void *listener;
  bool unlinked;
  char fault[3 * SY_LABEL_BYTES]; // once it is not empty, every launch fails
} sy_link;

// In the plan's arena.
typedef struct sy_spread {
  sy_placement placement;
  int ndevices;
  PJRT_Device **devices; // those of this process, by replica and then by core
  sy_link *link;         // NULL if that is all of them
  int first_replica;     // of this process
  int sharers;           // how many devices share one run of the plan: the cores of a replica, or 1
} sy_spread;

// Checks a module that has its placement, and settles its shardings as the compile options allow.
sy_error *sy_spread_prepare(sy_module *module, const char *options, size_t options_bytes);
// For such a module and its plan. Gives NULL for a plain program of one chip.
sy_error *sy_spread_create(PJRT_Client *client, const sy_module *module, sy_plan *plan, sy_spread **out);
sy_error *sy_spread_execute(PJRT_Executable *executable, PJRT_LoadedExecutable_Execute_Args *args);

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

// The type that one device has of a parameter, or of result `value - nparams`. `spread` may be NULL.
sy_type sy_spread_part(const sy_spread *spread, const sy_plan *plan, int value);
const sy_sharding *sy_spread_sharding(const sy_spread *spread, const sy_plan *plan, int value);

PJRT_Error *sy_host_link(PJRT_Device *device, const sy_transport *transport,
                         void (*fail)(void *listener, const char *message), void *listener, int64_t *first_id);
void sy_host_unlink(PJRT_Device *device, int64_t first_id);
sy_link *sy_link_of(PJRT_Client *client, int64_t device_id); // NULL for an id that no link has given out

// These run on the stream's thread. The peers of the parcels are replicas; they are turned into ranks.
void sy_link_greet(const sy_spread *spread, char *labels); // fails unless all ranks run the same; room for each's label
void sy_link_exchange(const sy_spread *spread, int count, sy_parcel *parcels);

// A group of processes with one device each, which run collectives together.
#pragma once

#include "base/transport.h"
#include "runtime/client/runtime.h"

typedef struct sy_group {
  sy_device *device;
  int rank, size;
  bool linked;       // through a transport
  int slice_size;    // how many chips the whole job has, with ids from 0 on; 0 if that is not known
  int64_t *chip_ids; // of each rank's chip among those. They equal `ids`, unless the group is linked
  int64_t ids[];     // of each rank's device, for a device assignment
} sy_group;

// Whether the plugin has no links of its own to other processes, and must be given a transport.
bool sy_device_needs_transport(const sy_device *device);
// Whether the ranks must tell each other their sy_chip_id. A plugin with a transport needs that only for
// SYSTOLIC_DUMP_FOR.
bool sy_device_needs_chip_ids(const sy_device *device);
// The id of the device among those of all processes. With a transport it is the id that a chip would have, which is
// taken to be the process's RANK, or -1 without that variable.
int sy_chip_id(const sy_device *device);

// The transport must last until the group is destroyed. A failure of it is a failure of the device's work. `chip_ids`
// may be NULL.
sy_error *sy_group_link(sy_device *device, const sy_transport *transport, const int64_t *chip_ids, sy_group **out);
// For a plugin with links of its own. `ids` has each rank's sy_chip_id.
sy_error *sy_group_create(sy_device *device, int rank, int size, const int64_t *ids, sy_group **out);
void sy_group_destroy(sy_group *group); // waits for its collectives

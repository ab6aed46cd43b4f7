// A group of processes with one device each, which run collectives together.
#pragma once

#include "base/transport.h"
#include "runtime/client/runtime.h"

typedef struct sy_group {
  sy_device *device;
  int rank, size;
  bool linked;   // through a transport
  int64_t ids[]; // of each rank's device, for a device assignment
} sy_group;

// Whether the plugin has no links of its own to other processes, and must be given a transport.
bool sy_device_needs_transport(const sy_device *device);
int sy_device_id(const sy_device *device);

// The transport must last until the group is destroyed. A failure of it is a failure of the device's work.
sy_error *sy_group_link(sy_device *device, const sy_transport *transport, sy_group **out);
// For a plugin with links of its own. `ids` has each rank's sy_device_id.
sy_error *sy_group_create(sy_device *device, int rank, int size, const int64_t *ids, sy_group **out);
void sy_group_destroy(sy_group *group); // waits for its collectives

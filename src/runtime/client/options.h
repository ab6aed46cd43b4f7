// The options that every program is compiled with.
#pragma once

#include "ir/sharding/placement.h"
#include "runtime/client/client.h"

// A protocol buffer, with room for a message about each device.
typedef struct sy_message {
  size_t length;
  char bytes[128 + 10 * SY_MAX_REPLICAS];
} sy_message;

// XLA's CompileOptionsProto for a module's placement, or without one for this device alone.
sy_message sy_compile_options(const sy_device *device, const sy_placement *placement);

// The options that every program is compiled with.
#pragma once

#include "runtime/client.h"

// A small protocol buffer.
typedef struct sy_message {
  size_t length;
  char bytes[128];
} sy_message;

// XLA's CompileOptionsProto for one replica and one partition on this device.
sy_message sy_compile_options(const sy_device *device);

// What the environment and the machine say about how to run, and what a client's compile options say about where.
#pragma once

#include "host/kernels/kernels.h"

typedef struct sy_settings {
  const sy_kernels *kernels;
  int threads, chips;
  int64_t memory; // bytes
  char cpu_name[128];
} sy_settings;

sy_error *sy_settings_read(sy_settings *out);

// The device id in a serialized CompileOptionsProto: that of its device assignment, or else its device ordinal.
sy_error *sy_options_device(const char *options, size_t bytes, int64_t *device);

// What the environment and the machine say about how to run, and what a client's compile options say about where.
#pragma once

#include "base/chip.h"
#include "base/wire.h"
#include "host/kernels/kernels.h"
#include "ir/core/ir.h"

typedef struct sy_settings {
  const sy_kernels *kernels;
  int threads, chips;
  const sy_chip *chip;   // the one that is rehearsed, or NULL
  int64_t chip_memory;   // of each of its devices
  int64_t packed_memory; // the budget for packed weights, in bytes
  char cpu_name[128];
} sy_settings;

sy_error *sy_settings_read(sy_settings *out);

typedef struct sy_assignment {
  int replicas, cores;
  int64_t devices[SY_MAX_REPLICAS]; // by replica, then by core
} sy_assignment;

// From a serialized CompileOptionsProto: its device assignment, or else its device ordinal.
sy_error *sy_options_read(const char *options, size_t bytes, sy_assignment *out);
sy_wire sy_options_assignment(sy_wire options); // its DeviceAssignmentProto, which may be empty

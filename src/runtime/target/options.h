// The options that a program is compiled with, as XLA's serialized CompileOptionsProto.
#pragma once

#include "ir/core/placement.h"
#include "runtime/target/target.h"
#include "runtime/target/user_options.h"

// A protocol buffer, with room for the flags and for a message about each device.
typedef struct sy_proto {
  size_t length;
  char bytes[512 + SY_USER_OPTION_BYTES + 10 * SY_MAX_REPLICAS];
} sy_proto;

// Which of a target's optional settings a program gets.
typedef enum sy_tuning {
  SY_UNTUNED,          // none, for a plugin that has refused one of them
  SY_TUNE_FOR_GRAPH,   // the program holds many ops, and is worth a long compile
  SY_TUNE_FOR_EAGER,   // the program is one op, and the user is waiting for it
  SY_TUNE_FOR_ROUTINE, // the same, and it has only the usual types and ops; see routine.h
} sy_tuning;

// The options for a module's placement. Without one, or if it names no devices, they are for `device_id` alone. The
// user's options win over ours.
sy_proto sy_compile_options(const sy_target *target, int device_id, const sy_placement *placement, sy_tuning tuning,
                            const sy_user_options *user);

// Whether an error from compiling names an optional flag of ours. XLA refuses a program that has a flag that it does
// not know.
bool sy_refuses_tuning(const sy_target *target, const sy_user_options *user, const sy_error *error);

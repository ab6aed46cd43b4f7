// How much of the host's memory compiled programs take, for the caches that hold them.
#pragma once

#include "runtime/client/runtime.h"

// An estimate, since a plugin reports the size of its code but not what else it keeps.
int64_t sy_program_bytes(const sy_program *program);
// The most bytes that one cache of programs should hold.
int64_t sy_device_cache_bound(const sy_device *device);

// Programs for one device that split a whole array into its shards, and join the shards again.
#pragma once

#include "ir/core/placement.h"

// Both build an empty function. `type` is that of the whole array, and the sharding must have been checked against it.
// The shards are the distinct ones, in row-major order.
void sy_build_split(sy_func *func, const sy_type *type, const sy_sharding *sharding);
void sy_build_join(sy_func *func, const sy_type *type, const sy_sharding *sharding);

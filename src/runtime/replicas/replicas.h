// What a program keeps when its module was placed on devices of its own client.
#pragma once

#include "runtime/client/runtime.h"

typedef struct sy_replicas sy_replicas;

// Leaves *out alone if the module has no placement, or one with devices of other processes.
sy_error *sy_replicas_create(sy_device *home, const struct sy_module *module, sy_replicas **out);
void sy_replicas_destroy(sy_replicas *replicas);

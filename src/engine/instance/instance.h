// The fields of an sy_engine, which the code for its programs and for its file also reads.
#pragma once

#include <pthread.h>

#include "base/cache.h"
#include "engine/graph/graph.h"
#include "engine/instance/weight_memory.h"

struct sy_engine {
  sy_context *context;
  sy_graph graph;
  int file; // -1 unless it was loaded without a device, which leaves the weights there

  pthread_mutex_t lock; // guards the fields below, and is never held while waiting for the device
  sy_weight_storage *weights;
  sy_cache shapes;
};

// Makes an engine from its graph alone. The caller fills in the weights.
sy_error *sy_engine_open(sy_context *context, const void *graph, size_t bytes, sy_engine **out);
// Gives a reference to the storage of every weight, which a later refit leaves alone. With `placed`, each weight is
// first given its cell on the device.
sy_error *sy_engine_retain_weights(sy_engine *engine, bool placed, sy_weight_storage **out);
void sy_weight_storages_release(sy_weight_storage *storages, int count);

// The inside of an sy_engine.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/file/graph.h"

// The owner of some memory on the host, with a count of those who read it.
typedef struct sy_lender {
  atomic_int users;
  void (*release)(void *owner);
  void *owner;
} sy_lender;

sy_lender *sy_lender_create(void (*release)(void *owner), void *owner); // without memory it releases, and gives NULL
void sy_lender_release(void *lender);

// Where a weight is. One on the host gets its cell when it is first needed.
typedef struct sy_holding {
  sy_cell *cell;
  const char *elements; // NULL once it has a cell
  sy_lender *lender;    // of the elements
  int64_t offset;       // in the engine's file if it is only there, or else 0
  bool unverified;      // it comes from a file, and has not been compared with `checksum`
  uint32_t checksum;
} sy_holding;

struct sy_engine {
  sy_context *context;
  sy_graph graph;
  int file; // -1 unless it was loaded without a device, which leaves the weights there

  pthread_mutex_t lock; // of the rest. It is never held while waiting for the device
  sy_holding *weights;
  int nshapes;
  sy_shape *shapes[SY_ENGINE_SHAPES]; // the one that was used last comes first
};

// An engine whose weights are all still to be given.
sy_error *sy_engine_open(sy_context *context, const void *graph, size_t bytes, sy_engine **out);
// A copy of all holdings, which a refit leaves alone. If `placed`, each has a cell.
sy_error *sy_engine_hold(sy_engine *engine, bool placed, sy_holding **out);
void sy_holdings_release(sy_holding *holdings, int count);

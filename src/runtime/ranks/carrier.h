// Connections between the hosts' processes, which the binding provides. Every call is thread-safe.
#pragma once

#include "base/error.h"
#include "base/transport.h"

typedef struct sy_carrier {
  void *user;
  int rank, size;
  // Does not wait. Between two ranks, a channel's parcels are paired in the order in which they were started.
  sy_error *(*start)(void *user, int channel, const sy_parcel *parcel, void **transfer);
  sy_error *(*finish)(void *user, void *transfer, int64_t milliseconds); // waits for it and frees it
  void (*lose)(void *user, int peer); // that connection has ended, so its unfinished transfers must fail
  void (*close)(void *user);          // all transfers fail from here on, and so do the peers' with this rank
} sy_carrier;

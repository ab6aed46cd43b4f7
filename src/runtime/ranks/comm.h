// A communicator: what the processes of a group say to each other, apart from their devices.
//
// A device works in order, so a launch that waited for another rank's program would hold up everything behind it, and
// that may be what the other rank is waiting for. No such launch is ever made. Sends and receives go from host to host,
// and a collective is launched only once all its ranks have called it, in an order that they have agreed on. Threads of
// the communicator do both, whatever the callers do meanwhile. Each group has two threads for every other rank.
//
// When a rank dies or closes the group, the calls that need it fail at once. When it stays alive and never makes its
// call, the group's timeout ends the wait. After a collective has failed, the group refuses all later ones.
#pragma once

#include "runtime/client/runtime.h"
#include "runtime/ranks/carrier.h"

typedef struct sy_comm sy_comm;

enum { SY_ANY_RANK = -1 };

typedef enum sy_progress {
  SY_WAITING,   // for another rank to make its call
  SY_UNDER_WAY, // it ends whatever the ranks' programs do
  SY_ENDED,
} sy_progress;

// A call that ends in the background. The caller fills in the first fields and zeroes the others. It keeps the request,
// and all that it points to, until that has ended.
typedef struct sy_request {
  const char *label; // the call; for a collective, the ranks compare it
  // Of a send or a receive. When a receive has ended, `peer` and `bytes` are those of the message that it got.
  int peer, tag;
  void *data;
  int64_t bytes;
  // Of a collective, which ends when this has returned. It is called on another thread.
  sy_error *(*launch)(void *user);
  void *user;
  uint64_t shortcut; // names a quicker way to launch it, which works only if every rank names the same; or 0

  sy_error *error;     // why it failed; the caller's once it has ended
  bool takes_shortcut; // set before `launch` is called, alike on all ranks
  sy_comm *comm;
  sy_progress progress;
  bool sends, abandoned;
  int64_t started;
  struct sy_request *older, *newer; // among the communicator's unfinished ones
  struct sy_request *next;          // in its queue
} sy_request;

// The carrier must last until the communicator is destroyed. `timeout` is in milliseconds.
sy_error *sy_comm_create(sy_device *device, const sy_carrier *carrier, int64_t timeout, sy_comm **out);
sy_transport sy_comm_transport(sy_comm *comm); // for a plugin that has no links of its own

// A send ends once a receive has taken it. Messages from one rank with one tag are taken in order, and a receive that
// names the rank comes before one from SY_ANY_RANK. A message may be shorter than its receive.
void sy_comm_send(sy_comm *comm, sy_request *request);
void sy_comm_receive(sy_comm *comm, sy_request *request);
void sy_comm_collective(sy_comm *comm, sy_request *request); // its failure is also a failure of the device's work

sy_progress sy_request_poll(sy_request *request);
// Fails only if the request has not ended: by an interrupt, or when the milliseconds have passed. With 0 it waits for
// the communicator's timeout, and then aborts that.
sy_error *sy_request_wait(sy_request *request, int64_t milliseconds);

// Launches the collectives, delivers the sends, and closes the connections. Receives that have no message fail. If a
// wait for unfinished work of this process has been given up, it aborts instead.
sy_error *sy_comm_shutdown(sy_comm *comm);
void sy_comm_abort(sy_comm *comm); // every request fails, as do the other ranks' that need this one
// Like a shutdown, but it cannot be interrupted, and so gives up the sends that no receive has taken. Every request has
// ended when it returns.
void sy_comm_close(sy_comm *comm);
void sy_comm_destroy(sy_comm *comm); // after closing it, and after the plugin has let go of its transport

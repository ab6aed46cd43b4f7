// Decides when a collective is launched, so that it meets the other ranks' launches and never waits for their programs.
//
// A rank tells the others when it has called one. Once all have, each proposes a timestamp from its logical clock, and
// the largest counts. A process launches the collectives of all its groups by their timestamps, and none while another
// could still get a smaller one. So any two ranks launch those that they share in one order. This is Skeen's algorithm
// for atomic multicast. It costs each collective two rounds of small messages among the hosts.
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "runtime/client/wait.h"
#include "runtime/ranks/state.h"

typedef struct call {
  int rank;
  char label[SY_LABEL_BYTES];
} call;

// One collective of a group, from the first rank's call until this rank launches it.
typedef struct turn {
  sy_request *request; // once this rank has called
  int callers, proposers;
  sy_timestamp timestamp; // the largest proposal so far
  call calls[2];          // the first that was heard of, and one that differs from it
  bool differs;
  uint64_t shortcut; // that all the callers so far have named, or 0
} turn;

static sy_timestamp present; // this process's logical clock

static turn *find(const sy_comm *comm, int64_t number) { return sy_map_find(&comm->turns, &number, sizeof number); }

static bool precedes(sy_timestamp a, sy_timestamp b) {
  return a.count != b.count ? a.count < b.count : a.process < b.process;
}

static void tell_all(sy_comm *comm, const sy_header *header) {
  for (int peer = 0; peer < comm->carrier.size; peer++) {
    if (peer != comm->carrier.rank) sy_post_header(&comm->connections[peer], header, NULL);
  }
}

void sy_on_proposal(sy_connection *from, sy_timestamp timestamp) {
  turn *t = find(from->comm, from->proposed++);
  if (!t) return;
  if (present.count < timestamp.count) present.count = timestamp.count;
  if (precedes(t->timestamp, timestamp)) t->timestamp = timestamp;
  if (++t->proposers == from->comm->carrier.size) sy_review_order();
}

sy_error *sy_on_call(sy_connection *from, const sy_header *header) {
  sy_comm *comm = from->comm;
  const char *label = header->label;
  if (comm->mismatch) return NULL;
  int64_t number = from->called++;
  turn *t = find(comm, number);
  if (!t) {
    t = calloc(1, sizeof *t);
    sy_error *error = t ? sy_map_put(&comm->turns, &number, sizeof number, t) : sy_out_of_memory();
    if (error) {
      free(t);
      return error;
    }
  }
  if (t->callers == 0 || strcmp(label, t->calls[0].label) != 0) {
    t->differs = t->callers > 0;
    t->calls[t->differs].rank = from->peer;
    (void)snprintf(t->calls[t->differs].label, SY_LABEL_BYTES, "%s", label);
  }
  t->shortcut = t->callers == 0 || t->shortcut == header->shortcut ? header->shortcut : 0;
  if (++t->callers < comm->carrier.size) return NULL;
  present.count++;
  tell_all(comm, &(sy_header){.kind = SY_PROPOSAL, .timestamp = present});
  sy_on_proposal(&comm->connections[comm->carrier.rank], present);
  return NULL;
}

void sy_comm_collective(sy_comm *comm, sy_request *request) {
  pthread_mutex_lock(&sy_comms_lock);
  if (sy_request_begin(comm, request)) {
    sy_connection *own = &comm->connections[comm->carrier.rank];
    sy_header header = {.kind = SY_CALLED, .shortcut = request->shortcut};
    (void)snprintf(header.label, sizeof header.label, "%s", request->label);
    tell_all(comm, &header);
    sy_error *error = sy_on_call(own, &header);
    if (error) sy_comm_fail(comm, error);
    if (!error) find(comm, own->called - 1)->request = request;
    if (comm->departed) sy_review_order();
  }
  pthread_mutex_unlock(&sy_comms_lock);
}

// The turn that is next in a group, if this rank has called it. A rank that has left without a proposal for it fails
// the group: others may have its proposal, and they must not wait for this rank's launch.
static turn *next_turn(sy_comm *comm) {
  turn *t = comm->fault || comm->mismatch ? NULL : find(comm, comm->taken);
  if (!t || !t->request) return NULL;
  for (int peer = 0; comm->departed && peer < comm->carrier.size; peer++) {
    const sy_connection *connection = &comm->connections[peer];
    if (!connection->departure || connection->proposed > comm->taken) continue;
    sy_comm_fail(comm, sy_error_clone(connection->departure));
    return NULL;
  }
  return t;
}

// A group's own timestamps only grow, so it is enough to compare the next turn of each.
static turn *due_turn(void) {
  turn *earliest = NULL;
  for (sy_comm *comm = sy_comms; comm; comm = comm->next) {
    turn *t = next_turn(comm);
    if (t && t->callers == comm->carrier.size && (!earliest || precedes(t->timestamp, earliest->timestamp)))
      earliest = t;
  }
  return earliest && earliest->proposers == earliest->callers ? earliest : NULL;
}

// Fails the group's collectives because the ranks called different ones. Every rank finds the same mismatch by itself,
// so the connections can stay open.
static void refuse(sy_comm *comm, const turn *t) {
  const call *other = &t->calls[strncmp(t->calls[0].label, t->request->label, SY_LABEL_BYTES - 1) == 0];
  comm->mismatch = sy_errorf(SY_INVALID, "rank %d called %s instead", other->rank, other->label);
  for (sy_request *request = comm->oldest, *newer; request; request = newer) {
    newer = request->newer;
    if (request->launch) sy_request_end(request, sy_error_clone(comm->mismatch));
  }
}

static void launch(sy_comm *comm, turn *t) {
  sy_request *request = t->request;
  request->takes_shortcut = t->shortcut != 0;
  sy_map_remove(&comm->turns, &comm->taken, sizeof comm->taken);
  free(t);
  comm->taken++;
  request->progress = SY_UNDER_WAY;
  pthread_mutex_unlock(&sy_comms_lock);
  sy_error *error = request->launch(request->user);
  pthread_mutex_lock(&sy_comms_lock);
  sy_error *cause = error ? sy_error_clone(error) : NULL;
  sy_request_end(request, error);
  if (cause) sy_comm_fail(comm, cause);
}

static void *take_turns(void *unused) {
  sy_ignore_interrupts();
  pthread_mutex_lock(&sy_comms_lock);
  for (;;) {
    turn *t = due_turn();
    if (!t) {
      pthread_cond_wait(&sy_order_changed, &sy_comms_lock);
    } else if (t->differs) {
      refuse(t->request->comm, t);
    } else {
      launch(t->request->comm, t);
    }
  }
  return unused;
}

sy_error *sy_ordering_start(void) {
  static bool started;
  if (started) return NULL;
  if (getentropy(&present.process, sizeof present.process) != 0)
    return sy_errorf(SY_UNAVAILABLE, "the system gives no random numbers");
  pthread_t thread;
  SY_TRY(sy_thread_start(take_turns, NULL, &thread));
  pthread_detach(thread);
  started = true;
  return NULL;
}

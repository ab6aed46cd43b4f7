// The inside of a communicator. One lock guards all those of the process, since their collectives share one order. The
// functions here need it.
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "ir/core/placement.h"
#include "runtime/ranks/comm.h"

// The time of a logical clock. No two are equal, as each process has a random number to break ties.
typedef struct sy_timestamp {
  uint64_t count, process;
} sy_timestamp;

enum { SY_PLUGIN_CHANNEL, SY_HEADER_CHANNEL, SY_PAYLOAD_CHANNEL }; // the carrier's channels, by what they carry

typedef enum sy_header_kind {
  SY_OFFER,    // a send with this tag and size
  SY_ACCEPT,   // the oldest offer with this tag has a receive, which waits for the payload
  SY_REFUSE,   // that receive has only this size
  SY_CALLED,   // the next collective has this label and this shortcut
  SY_PROPOSAL, // of a timestamp, for the next collective that all ranks have called
  SY_GOODBYE,  // no more calls will come
} sy_header_kind;

typedef struct sy_header {
  sy_header_kind kind;
  int tag;
  int64_t bytes;
  uint64_t shortcut;
  sy_timestamp timestamp;
  char label[SY_LABEL_BYTES];
} sy_header;

typedef struct sy_connection {
  sy_comm *comm;
  int peer;
  pthread_t threads[2];
  int nthreads;
  pthread_cond_t queued;
  struct sy_posted *first, *last; // the transfers that have been started
  sy_error *departure;            // why the peer will make no more calls
  bool lost;
  int64_t called, proposed; // collectives
} sy_connection;

struct sy_comm {
  sy_comm *next;
  sy_device *device;
  sy_carrier carrier;
  int64_t timeout;
  sy_request *oldest, *newest;
  sy_error *fault;      // that closed the connections
  sy_error *mismatch;   // of the ranks' collectives, after which there can be no more
  sy_error *link_fault; // of the transport
  bool plugin_linked;   // a plugin uses its transport
  bool leaving;
  int departed;                   // peers that will make no more calls
  int unfinished;                 // transfers
  sy_map sends, receives, offers; // queues, by peer and tag
  sy_map turns;                   // by number
  int64_t taken;                  // the turns that are over
  sy_connection connections[];    // this rank's own has only the counts
};

extern pthread_mutex_t sy_comms_lock;
extern pthread_cond_t sy_comms_progressed; // a request or a transfer has ended
extern pthread_cond_t sy_order_changed;
extern sy_comm *sy_comms;

// The files are listed from the bottom up: each calls only those before it, and comm.c calls all of them.

// state.c
bool sy_request_begin(sy_comm *comm, sy_request *request); // false if it has failed at once
void sy_request_end(sy_request *request, sy_error *error); // takes the error
void sy_comm_fail(sy_comm *comm, sy_error *error);         // takes the error, and closes the connections
sy_error *sy_thread_start(void *(*run)(void *), void *argument, pthread_t *out);
// Wakes the thread that launches collectives, to look again for one that is due.
static inline void sy_review_order(void) { pthread_cond_signal(&sy_order_changed); }

// transfers.c. Posting never waits. If `request` is not NULL, it ends when the transfer does.
void sy_post_header(sy_connection *connection, const sy_header *header, sy_request *request);
void sy_post_payload(sy_connection *connection, sy_request *request);
void *sy_finish_transfers(void *argument); // the body of a connection's thread, which takes the lock itself
sy_error *sy_connection_error(const sy_connection *connection, sy_error *cause); // rewords the carrier's, and takes it

// messages.c
sy_error *sy_on_offer(sy_connection *from, const sy_header *header);
void sy_on_answer(sy_connection *from, const sy_header *header);
// This drops the whole queue for the request's peer and tag, so the caller must fail the others in it too.
void sy_message_fail(sy_request *request, const sy_error *cause);
void sy_fail_messages_with(sy_connection *departed); // the sends and receives that wait for this peer

// ordering.c
sy_error *sy_ordering_start(void); // starts the process's thread that launches collectives, once
sy_error *sy_on_call(sy_connection *from, const sy_header *header);
void sy_on_proposal(sy_connection *from, sy_timestamp timestamp);

// connections.c
sy_error *sy_connection_open(sy_connection *connection);

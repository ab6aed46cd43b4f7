// Each connection has two threads. One reads headers and waits for nothing else, so it notices at once when the peer is
// gone. The other waits for the transfers that have been started, all of which the peer's first thread answers.
#include <signal.h>
#include <stdlib.h>

#include "runtime/ranks/state.h"

enum { PLUGIN_CHANNEL, HEADER_CHANNEL, PAYLOAD_CHANNEL };

typedef struct sy_flight {
  struct sy_flight *next;
  void *transfer;
  sy_error *error; // if it could not be started
  sy_request *request;
  sy_header header;
} flight;

static void post(sy_connection *connection, const sy_header *header, sy_request *request) {
  sy_comm *comm = connection->comm;
  flight *f = malloc(sizeof *f);
  if (!f) {
    if (request) sy_request_end(request, sy_out_of_memory());
    comm->carrier.close(comm->carrier.user); // the peer would wait for it for ever
    return;
  }
  *f = (flight){.request = request};
  if (header) f->header = *header;
  sy_parcel parcel = header ? (sy_parcel){connection->peer, true, &f->header, sizeof f->header}
                            : (sy_parcel){connection->peer, request->sends, request->data, request->bytes};
  f->error = comm->carrier.start(comm->carrier.user, header ? HEADER_CHANNEL : PAYLOAD_CHANNEL, &parcel, &f->transfer);
  *(connection->first ? &connection->last->next : &connection->first) = f;
  connection->last = f;
  comm->flights++;
  if (request) request->progress = SY_UNDER_WAY;
  pthread_cond_signal(&connection->queued);
}

void sy_post_header(sy_connection *connection, const sy_header *header, sy_request *request) {
  post(connection, header, request);
}

void sy_post_payload(sy_connection *connection, sy_request *request) { post(connection, NULL, request); }

// Takes the carrier's error, and says what it means.
static sy_error *explain(const sy_connection *connection, sy_error *cause) {
  const sy_error *fault = connection->comm->fault;
  sy_error *error =
      fault ? sy_error_clone(fault)
            : sy_errorf(SY_UNAVAILABLE, "rank %d has died or given up (%s)", connection->peer, sy_error_message(cause));
  sy_error_release(cause);
  return error;
}

static void land(sy_connection *connection, flight *f) {
  connection->first = f->next;
  if (f->request && f->error) {
    sy_error_release(f->request->error);
    sy_request_end(f->request, explain(connection, f->error));
  } else if (f->request) {
    sy_request_end(f->request, f->request->error);
  } else {
    sy_error_release(f->error); // the reader hears of the same cause
  }
  free(f);
  if (--connection->comm->flights == 0 && (connection->comm->leaving || connection->comm->fault))
    pthread_cond_broadcast(&sy_comms_progressed);
}

static void *finish_flights(void *argument) {
  sy_connection *connection = argument;
  const sy_carrier *carrier = &connection->comm->carrier;
  pthread_mutex_lock(&sy_comms_lock);
  for (;;) {
    while (!connection->first && !connection->comm->fault) pthread_cond_wait(&connection->queued, &sy_comms_lock);
    flight *f = connection->first;
    if (!f) break;
    pthread_mutex_unlock(&sy_comms_lock);
    if (!f->error) f->error = carrier->finish(carrier->user, f->transfer, INT64_MAX);
    pthread_mutex_lock(&sy_comms_lock);
    land(connection, f);
  }
  pthread_mutex_unlock(&sy_comms_lock);
  return NULL;
}

static void depart(sy_connection *connection, sy_error *reason) {
  if (connection->departure) {
    sy_error_release(reason);
    return;
  }
  connection->departure = reason;
  connection->comm->departed++;
  sy_messages_strand(connection);
  sy_turns_review();
}

static sy_error *hear(sy_connection *from, sy_header *header) {
  header->label[SY_LABEL_BYTES - 1] = 0;
  switch (header->kind) {
  case SY_OFFER: return sy_hear_offer(from, header);
  case SY_ACCEPT:
  case SY_REFUSE: sy_hear_answer(from, header); break;
  case SY_CALLED: return sy_hear_call(from, header->label);
  case SY_PROPOSAL: sy_hear_proposal(from, header->timestamp); break;
  case SY_FAREWELL: depart(from, sy_errorf(SY_UNAVAILABLE, "rank %d has closed the group", from->peer)); break;
  }
  return NULL;
}

// The next header is asked for before one is acted on. Asking writes to the peer, and once this rank has answered, the
// peer may exit. A write that found its socket closed would discard what that had yet to deliver.
static void *read_headers(void *argument) {
  sy_connection *from = argument;
  sy_comm *comm = from->comm;
  const sy_carrier *carrier = &comm->carrier;
  sy_header arriving;
  const sy_parcel parcel = {from->peer, false, &arriving, sizeof arriving};
  void *transfer = NULL;
  sy_error *error = carrier->start(carrier->user, HEADER_CHANNEL, &parcel, &transfer);
  while (!error && !(error = carrier->finish(carrier->user, transfer, INT64_MAX))) {
    sy_header header = arriving;
    error = carrier->start(carrier->user, HEADER_CHANNEL, &parcel, &transfer);
    pthread_mutex_lock(&sy_comms_lock);
    sy_error *failure = comm->fault ? NULL : hear(from, &header);
    if (failure) sy_comm_fail(comm, failure);
    pthread_mutex_unlock(&sy_comms_lock);
  }
  carrier->lose(carrier->user, from->peer);
  pthread_mutex_lock(&sy_comms_lock);
  from->lost = true;
  depart(from, explain(from, error));
  pthread_mutex_unlock(&sy_comms_lock);
  return NULL;
}

sy_error *sy_thread_start(void *(*run)(void *), void *argument, pthread_t *out) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = pthread_create(out, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (failure) return sy_errorf(SY_UNAVAILABLE, "cannot start a thread for the group: %s", strerror(failure));
  pthread_setname_np(*out, "systolic-ranks");
  return NULL;
}

sy_error *sy_connection_open(sy_connection *connection) {
  void *(*const jobs[])(void *) = {finish_flights, read_headers};
  for (; connection->nthreads < SY_COUNT(jobs); connection->nthreads++)
    SY_TRY(sy_thread_start(jobs[connection->nthreads], connection, &connection->threads[connection->nthreads]));
  return NULL;
}

static void close_transport(void *user) {
  sy_comm *comm = user;
  pthread_mutex_lock(&sy_comms_lock);
  sy_comm_fail(comm, sy_errorf(SY_UNAVAILABLE, "a collective failed, or another rank has died or given up"));
  pthread_mutex_unlock(&sy_comms_lock);
}

static const char *exchange(void *user, int count, const sy_parcel *parcels) {
  sy_comm *comm = user;
  const sy_carrier *carrier = &comm->carrier;
  void *transfers[2 * SY_MAX_REPLICAS];
  int started = 0;
  sy_error *error = NULL;
  while (started < count && !error) {
    error = carrier->start(carrier->user, PLUGIN_CHANNEL, &parcels[started], &transfers[started]);
    started += !error;
  }
  for (int i = 0; i < started; i++) {
    if (error) close_transport(comm);
    sy_error *next = carrier->finish(carrier->user, transfers[i], comm->timeout);
    if (error) sy_error_release(next);
    if (!error) error = next;
  }
  if (!error) return NULL;
  sy_error_release(comm->link_fault);
  comm->link_fault = error;
  return sy_error_message(error);
}

sy_transport sy_comm_transport(sy_comm *comm) {
  comm->lent = true;
  return (sy_transport){comm, comm->carrier.rank, comm->carrier.size, exchange, close_transport};
}

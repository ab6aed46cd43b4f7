// Each connection has two threads. One reads headers and waits for nothing else, so it notices at once when the peer is
// gone. The other waits for the transfers that have been started, all of which the peer's first thread answers.
#include "runtime/ranks/state.h"

static void depart(sy_connection *connection, sy_error *reason) {
  if (connection->departure) {
    sy_error_release(reason);
    return;
  }
  connection->departure = reason;
  connection->comm->departed++;
  sy_fail_messages_with(connection);
  sy_review_order();
}

static sy_error *handle_header(sy_connection *from, sy_header *header) {
  header->label[SY_LABEL_BYTES - 1] = 0;
  switch (header->kind) {
  case SY_OFFER: return sy_on_offer(from, header);
  case SY_ACCEPT:
  case SY_REFUSE: sy_on_answer(from, header); break;
  case SY_CALLED: return sy_on_call(from, header);
  case SY_PROPOSAL: sy_on_proposal(from, header->timestamp); break;
  case SY_GOODBYE: depart(from, sy_errorf(SY_UNAVAILABLE, "rank %d has closed the group", from->peer)); break;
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
  sy_error *error = carrier->start(carrier->user, SY_HEADER_CHANNEL, &parcel, &transfer);
  while (!error && !(error = carrier->finish(carrier->user, transfer, INT64_MAX))) {
    sy_header header = arriving;
    error = carrier->start(carrier->user, SY_HEADER_CHANNEL, &parcel, &transfer);
    pthread_mutex_lock(&sy_comms_lock);
    sy_error *failure = comm->fault ? NULL : handle_header(from, &header);
    if (failure) sy_comm_fail(comm, failure);
    pthread_mutex_unlock(&sy_comms_lock);
  }
  carrier->lose(carrier->user, from->peer);
  pthread_mutex_lock(&sy_comms_lock);
  from->lost = true;
  depart(from, sy_connection_error(from, error));
  pthread_mutex_unlock(&sy_comms_lock);
  return NULL;
}

sy_error *sy_connection_open(sy_connection *connection) {
  void *(*const jobs[])(void *) = {sy_finish_transfers, read_headers};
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
    error = carrier->start(carrier->user, SY_PLUGIN_CHANNEL, &parcels[started], &transfers[started]);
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
  comm->plugin_linked = true;
  return (sy_transport){comm, comm->carrier.rank, comm->carrier.size, exchange, close_transport};
}

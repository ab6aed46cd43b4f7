// Starts the transfers of a connection, and waits for them in order on a thread of its own.
#include <stdlib.h>

#include "runtime/ranks/state.h"

typedef struct sy_posted {
  struct sy_posted *next;
  void *transfer;
  sy_error *error; // if it could not be started
  sy_request *request;
  sy_header header;
} posted;

static void post(sy_connection *connection, const sy_header *header, sy_request *request) {
  sy_comm *comm = connection->comm;
  posted *entry = malloc(sizeof *entry);
  if (!entry) {
    if (request) sy_request_end(request, sy_out_of_memory());
    comm->carrier.close(comm->carrier.user); // the peer would wait for it for ever
    return;
  }
  *entry = (posted){.request = request};
  if (header) entry->header = *header;
  sy_parcel parcel = header ? (sy_parcel){connection->peer, true, &entry->header, sizeof entry->header}
                            : (sy_parcel){connection->peer, request->sends, request->data, request->bytes};
  entry->error = comm->carrier.start(comm->carrier.user, header ? SY_HEADER_CHANNEL : SY_PAYLOAD_CHANNEL, &parcel,
                                     &entry->transfer);
  *(connection->first ? &connection->last->next : &connection->first) = entry;
  connection->last = entry;
  comm->unfinished++;
  if (request) request->progress = SY_UNDER_WAY;
  pthread_cond_signal(&connection->queued);
}

void sy_post_header(sy_connection *connection, const sy_header *header, sy_request *request) {
  post(connection, header, request);
}

void sy_post_payload(sy_connection *connection, sy_request *request) { post(connection, NULL, request); }

sy_error *sy_connection_error(const sy_connection *connection, sy_error *cause) {
  const sy_error *fault = connection->comm->fault;
  sy_error *error =
      fault ? sy_error_clone(fault)
            : sy_errorf(SY_UNAVAILABLE, "rank %d has died or given up (%s)", connection->peer, sy_error_message(cause));
  sy_error_release(cause);
  return error;
}

static void complete(sy_connection *connection, posted *entry) {
  connection->first = entry->next;
  if (entry->request && entry->error) {
    sy_error_release(entry->request->error);
    sy_request_end(entry->request, sy_connection_error(connection, entry->error));
  } else if (entry->request) {
    sy_request_end(entry->request, entry->request->error);
  } else {
    sy_error_release(entry->error); // the reader hears of the same cause
  }
  free(entry);
  if (--connection->comm->unfinished == 0 && (connection->comm->leaving || connection->comm->fault))
    pthread_cond_broadcast(&sy_comms_progressed);
}

void *sy_finish_transfers(void *argument) {
  sy_connection *connection = argument;
  const sy_carrier *carrier = &connection->comm->carrier;
  pthread_mutex_lock(&sy_comms_lock);
  for (;;) {
    while (!connection->first && !connection->comm->fault) pthread_cond_wait(&connection->queued, &sy_comms_lock);
    posted *entry = connection->first;
    if (!entry) break;
    pthread_mutex_unlock(&sy_comms_lock);
    if (!entry->error) entry->error = carrier->finish(carrier->user, entry->transfer, INT64_MAX);
    pthread_mutex_lock(&sy_comms_lock);
    complete(connection, entry);
  }
  pthread_mutex_unlock(&sy_comms_lock);
  return NULL;
}

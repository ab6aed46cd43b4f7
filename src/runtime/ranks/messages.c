// Pairing sends with receives. A send is offered, and its payload moves once the receiver has accepted it, so a message
// that nobody has asked for takes no room there.
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "runtime/ranks/state.h"

// A queue is a ring, and the map has its last request. An offer is kept as a request that only has a size and a time.
typedef struct address {
  int peer, tag;
} address;

static sy_request *first_of(const sy_map *queues, address key) {
  const sy_request *last = sy_map_find(queues, &key, sizeof key);
  return last ? last->next : NULL;
}

static sy_error *push(sy_map *queues, sy_request *request) {
  address key = {request->peer, request->tag};
  sy_request *last = sy_map_find(queues, &key, sizeof key);
  SY_TRY(sy_map_put(queues, &key, sizeof key, request));
  request->next = last ? last->next : request;
  if (last) last->next = request;
  return NULL;
}

static sy_request *pop(sy_map *queues, address key) {
  sy_request *last = sy_map_find(queues, &key, sizeof key);
  if (!last) return NULL;
  sy_request *first = last->next;
  last->next = first->next;
  if (first == last) sy_map_remove(queues, &key, sizeof key);
  return first;
}

static sy_error *too_long(int64_t bytes, int64_t room) {
  return sy_errorf(SY_INVALID, "a message of %" PRId64 " bytes does not fit into a tensor of %" PRId64, bytes, room);
}

// The receive must not end before its answer has left, or the process might exit and leave the sender without one.
static void answer(sy_connection *from, sy_request *receive, int64_t bytes) {
  bool fits = bytes <= receive->bytes;
  sy_header header = {fits ? SY_ACCEPT : SY_REFUSE, receive->tag, .bytes = receive->bytes};
  if (!fits) receive->error = too_long(bytes, receive->bytes);
  receive->peer = from->peer;
  receive->bytes = bytes;
  if (fits && bytes) sy_post_payload(from, receive);
  sy_post_header(from, &header, fits && bytes ? NULL : receive);
}

sy_error *sy_on_offer(sy_connection *from, const sy_header *header) {
  sy_comm *comm = from->comm;
  sy_request *receive = pop(&comm->receives, (address){from->peer, header->tag});
  if (!receive) receive = pop(&comm->receives, (address){SY_ANY_RANK, header->tag});
  if (receive) {
    answer(from, receive, header->bytes);
    return NULL;
  }
  sy_request *offer = malloc(sizeof *offer);
  if (!offer) return sy_out_of_memory();
  *offer = (sy_request){.peer = from->peer, .tag = header->tag, .bytes = header->bytes, .started = sy_now()};
  sy_error *error = push(&comm->offers, offer);
  if (error) free(offer);
  return error;
}

void sy_on_answer(sy_connection *from, const sy_header *header) {
  sy_request *send = pop(&from->comm->sends, (address){from->peer, header->tag});
  if (!send) return;
  if (header->kind == SY_ACCEPT && send->bytes) {
    sy_post_payload(from, send);
  } else {
    sy_request_end(send, header->kind == SY_REFUSE ? too_long(send->bytes, header->bytes) : NULL);
  }
}

// Why nothing more can come from, or go to, the request's peer. NULL if something can.
static const sy_error *departure(const sy_request *request) {
  const sy_comm *comm = request->comm;
  if (request->peer != SY_ANY_RANK) return comm->connections[request->peer].departure;
  return comm->departed == comm->carrier.size - 1 ? comm->connections[!comm->carrier.rank].departure : NULL;
}

static bool enqueue(sy_map *queues, sy_request *request) {
  const sy_error *reason = departure(request);
  sy_error *error = reason ? sy_error_clone(reason) : push(queues, request);
  if (error) sy_request_end(request, error);
  return !error;
}

void sy_comm_send(sy_comm *comm, sy_request *request) {
  pthread_mutex_lock(&sy_comms_lock);
  request->sends = true;
  if (sy_request_begin(comm, request) && enqueue(&comm->sends, request))
    sy_post_header(&comm->connections[request->peer], &(sy_header){SY_OFFER, request->tag, .bytes = request->bytes},
                   NULL);
  pthread_mutex_unlock(&sy_comms_lock);
}

static sy_request *take_oldest_offer(sy_comm *comm, const sy_request *receive) {
  bool any = receive->peer == SY_ANY_RANK;
  const sy_request *oldest = NULL;
  for (int peer = any ? 0 : receive->peer; peer < (any ? comm->carrier.size : receive->peer + 1); peer++) {
    const sy_request *offer = first_of(&comm->offers, (address){peer, receive->tag});
    if (offer && !comm->connections[peer].lost && (!oldest || offer->started < oldest->started)) oldest = offer;
  }
  return oldest ? pop(&comm->offers, (address){oldest->peer, oldest->tag}) : NULL;
}

void sy_comm_receive(sy_comm *comm, sy_request *request) {
  pthread_mutex_lock(&sy_comms_lock);
  if (sy_request_begin(comm, request)) {
    sy_request *offer = take_oldest_offer(comm, request);
    if (offer) answer(&comm->connections[offer->peer], request, offer->bytes);
    if (!offer) enqueue(&comm->receives, request);
    free(offer);
  }
  pthread_mutex_unlock(&sy_comms_lock);
}

void sy_message_fail(sy_request *request, const sy_error *cause) {
  address key = {request->peer, request->tag};
  sy_map_remove(request->sends ? &request->comm->sends : &request->comm->receives, &key, sizeof key);
  sy_request_end(request, sy_error_clone(cause));
}

void sy_fail_messages_with(sy_connection *departed) {
  for (sy_request *request = departed->comm->oldest, *newer; request; request = newer) {
    newer = request->newer;
    if (request->progress == SY_WAITING && !request->launch && departure(request))
      sy_message_fail(request, departed->departure);
  }
}

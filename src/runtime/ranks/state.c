// What all parts of a communicator share: the lock, the list of requests, and failing.
#include "runtime/ranks/state.h"

#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "runtime/client/state.h"

pthread_mutex_t sy_comms_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t sy_comms_progressed = PTHREAD_COND_INITIALIZER;
pthread_cond_t sy_order_changed = PTHREAD_COND_INITIALIZER;
sy_comm *sy_comms;

bool sy_request_begin(sy_comm *comm, sy_request *request) {
  request->comm = comm;
  request->started = sy_now();
  request->older = comm->newest;
  *(comm->newest ? &comm->newest->newer : &comm->oldest) = request;
  comm->newest = request;
  const sy_error *earlier = request->launch && comm->mismatch ? comm->mismatch : comm->fault;
  if (comm->leaving) {
    sy_request_end(request, sy_errorf(SY_FAILED_PRECONDITION, "the group has been closed"));
  } else if (earlier) {
    sy_request_end(request,
                   sy_error_context(sy_error_clone(earlier), "the group is unusable since an earlier failure"));
  }
  return request->progress != SY_ENDED;
}

void sy_request_end(sy_request *request, sy_error *error) {
  sy_comm *comm = request->comm;
  *(request->older ? &request->older->newer : &comm->oldest) = request->newer;
  *(request->newer ? &request->newer->older : &comm->newest) = request->older;
  request->error = sy_error_context(error, "%s failed on rank %d", request->label, comm->carrier.rank);
  if (error && request->launch) sy_queue_fail(&comm->device->queue, sy_error_clone(request->error));
  request->progress = SY_ENDED;
  pthread_cond_broadcast(&sy_comms_progressed);
}

static void free_offers(void *last) {
  for (sy_request *offer = ((sy_request *)last)->next, *next; offer != last; offer = next) {
    next = offer->next;
    free(offer);
  }
  free(last);
}

static void clear_messages(sy_comm *comm) {
  sy_map_clear(&comm->sends, NULL);
  sy_map_clear(&comm->receives, NULL);
  sy_map_clear(&comm->offers, free_offers);
}

void sy_comm_fail(sy_comm *comm, sy_error *error) {
  if (comm->fault) {
    sy_error_release(error);
    return;
  }
  comm->fault = error;
  comm->carrier.close(comm->carrier.user);
  clear_messages(comm);
  for (sy_request *request = comm->oldest, *newer; request; request = newer) {
    newer = request->newer;
    if (request->progress == SY_WAITING) sy_request_end(request, sy_error_clone(error));
  }
  for (int peer = 0; peer < comm->carrier.size; peer++) pthread_cond_signal(&comm->connections[peer].queued);
  sy_review_order();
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

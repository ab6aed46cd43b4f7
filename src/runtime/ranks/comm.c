// The life of a communicator and of its requests.
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "runtime/client/state.h"
#include "runtime/client/wait.h"
#include "runtime/ranks/state.h"

enum { CHECK_INTERVAL = 50 * SY_MILLISECOND };

static int64_t after(int64_t start, int64_t milliseconds) {
  return start + sy_min64(milliseconds, (INT64_MAX - start) / SY_MILLISECOND) * SY_MILLISECOND;
}

static sy_error *timed_out(int64_t milliseconds) {
  return sy_errorf(SY_UNAVAILABLE, "timed out after %" PRId64 " ms of waiting for another rank", milliseconds);
}

// Waits until `is_over`. It releases the lock while it waits, and while it checks for an interrupt, because that check
// runs the caller's own code.
static sy_error *await(bool (*is_over)(const void *), const void *subject, int64_t milliseconds, bool interruptible) {
  for (int64_t deadline = after(sy_now(), milliseconds); !is_over(subject);) {
    if (sy_now() >= deadline) return timed_out(milliseconds);
    struct timespec until = sy_deadline(sy_min64(CHECK_INTERVAL, sy_max64(0, deadline - sy_now())));
    pthread_cond_timedwait(&sy_comms_progressed, &sy_comms_lock, &until);
    if (!interruptible || is_over(subject)) continue;
    pthread_mutex_unlock(&sy_comms_lock);
    bool interrupted = sy_is_interrupted();
    pthread_mutex_lock(&sy_comms_lock);
    if (interrupted) return sy_errorf(SY_CANCELLED, "interrupted while waiting for another rank");
  }
  return NULL;
}

static bool has_ended(const void *request) { return ((const sy_request *)request)->progress == SY_ENDED; }

sy_progress sy_request_poll(sy_request *request) {
  pthread_mutex_lock(&sy_comms_lock);
  if (request->launch && request->progress == SY_WAITING && sy_now() >= after(request->started, request->comm->timeout))
    sy_comm_fail(request->comm, timed_out(request->comm->timeout));
  sy_progress progress = request->progress;
  pthread_mutex_unlock(&sy_comms_lock);
  return progress;
}

sy_error *sy_request_wait(sy_request *request, int64_t milliseconds) {
  pthread_mutex_lock(&sy_comms_lock);
  int64_t limit = milliseconds > 0 || has_ended(request) ? milliseconds : request->comm->timeout;
  sy_error *error = await(has_ended, request, limit, true);
  if (error && sy_error_code(error) != SY_CANCELLED && milliseconds <= 0) {
    sy_comm_fail(request->comm, error);
    error = has_ended(request) ? NULL : timed_out(limit);
  }
  request->abandoned |= error != NULL;
  pthread_mutex_unlock(&sy_comms_lock);
  return sy_error_context(error, "%s", request->label);
}

static bool is_any_abandoned(void) {
  for (const sy_comm *comm = sy_comms; comm; comm = comm->next) {
    for (const sy_request *request = comm->oldest; request; request = request->newer) {
      if (request->abandoned) return true;
    }
  }
  return false;
}

static bool has_no_collectives(const void *comm) {
  const sy_request *request = ((const sy_comm *)comm)->newest;
  while (request && !request->launch) request = request->older;
  return !request;
}

static bool has_no_transfers(const void *comm) { return ((const sy_comm *)comm)->unfinished == 0; }
static bool is_quiet(const void *comm) { return has_no_transfers(comm) && !((const sy_comm *)comm)->oldest; }

static void say_goodbye(sy_comm *comm) {
  if (comm->leaving) return;
  comm->leaving = true;
  sy_error *closed = sy_errorf(SY_FAILED_PRECONDITION, "the group has been closed");
  for (sy_request *request = comm->oldest, *newer; request; request = newer) {
    newer = request->newer;
    if (request->progress == SY_WAITING && !request->sends && !request->launch) sy_message_fail(request, closed);
  }
  sy_error_release(closed);
  for (int peer = 0; peer < comm->carrier.size && !comm->fault; peer++) {
    if (peer != comm->carrier.rank) sy_post_header(&comm->connections[peer], &(sy_header){.kind = SY_GOODBYE}, NULL);
  }
}

// A plugin that borrows the transport needs the connections until its launches are complete.
static sy_error *wait_for_launches(sy_comm *comm, bool interruptible) {
  if (!comm->plugin_linked || !sy_client_alive(comm->device->client)) return NULL;
  sy_error *error = NULL;
  pthread_mutex_unlock(&sy_comms_lock);
  if (interruptible) {
    error = sy_device_wait(comm->device);
  } else {
    sy_queue_wait(&comm->device->queue, sy_queue_ticket(&comm->device->queue));
  }
  pthread_mutex_lock(&sy_comms_lock);
  return error;
}

static sy_error *drain(sy_comm *comm, bool interruptible) {
  SY_TRY(await(has_no_collectives, comm, comm->timeout, interruptible));
  SY_TRY(wait_for_launches(comm, interruptible));
  say_goodbye(comm);
  return await(interruptible ? is_quiet : has_no_transfers, comm, comm->timeout, interruptible);
}

static sy_error *aborted(void) { return sy_errorf(SY_UNAVAILABLE, "the group was aborted here"); }

static sy_error *leave(sy_comm *comm, bool interruptible) {
  pthread_mutex_lock(&sy_comms_lock);
  bool gives_up = comm->fault || is_any_abandoned() || sy_device_abandoned(comm->device);
  sy_error *error = gives_up ? NULL : drain(comm, interruptible);
  if (error && sy_error_code(error) == SY_CANCELLED) {
    if (comm->oldest) comm->oldest->abandoned = true;
  } else {
    sy_comm_fail(comm, error ? sy_error_clone(error) : aborted());
  }
  pthread_mutex_unlock(&sy_comms_lock);
  return error;
}

sy_error *sy_comm_shutdown(sy_comm *comm) { return leave(comm, true); }

void sy_comm_close(sy_comm *comm) {
  sy_error_release(leave(comm, false));
  pthread_mutex_lock(&sy_comms_lock);
  while (!is_quiet(comm)) pthread_cond_wait(&sy_comms_progressed, &sy_comms_lock);
  pthread_mutex_unlock(&sy_comms_lock);
}

void sy_comm_abort(sy_comm *comm) {
  pthread_mutex_lock(&sy_comms_lock);
  sy_comm_fail(comm, aborted());
  pthread_mutex_unlock(&sy_comms_lock);
}

sy_error *sy_comm_create(sy_device *device, const sy_carrier *carrier, int64_t timeout, sy_comm **out) {
  if (carrier->size > SY_MAX_REPLICAS) return sy_errorf(SY_INVALID, "a group has at most %d ranks", SY_MAX_REPLICAS);
  sy_comm *comm = calloc(1, sizeof *comm + (size_t)carrier->size * sizeof *comm->connections);
  if (!comm) return sy_out_of_memory();
  pthread_mutex_lock(&sy_comms_lock);
  *comm = (sy_comm){sy_comms, device, *carrier, .timeout = timeout > 0 ? timeout : INT64_MAX};
  sy_comms = comm;
  sy_error *error = sy_ordering_start();
  for (int peer = 0; peer < carrier->size; peer++) {
    comm->connections[peer] = (sy_connection){comm, peer, .queued = PTHREAD_COND_INITIALIZER};
    if (!error && peer != carrier->rank) error = sy_connection_open(&comm->connections[peer]);
  }
  if (error) sy_comm_fail(comm, aborted());
  pthread_mutex_unlock(&sy_comms_lock);
  if (error) sy_comm_destroy(comm);
  if (!error) *out = comm;
  return error;
}

void sy_comm_destroy(sy_comm *comm) {
  pthread_mutex_lock(&sy_comms_lock);
  sy_comm **link = &sy_comms;
  while (*link != comm) link = &(*link)->next;
  *link = comm->next;
  pthread_mutex_unlock(&sy_comms_lock);
  for (sy_connection *each = comm->connections; each < comm->connections + comm->carrier.size; each++) {
    for (int i = 0; i < each->nthreads; i++) pthread_join(each->threads[i], NULL);
    sy_error_release(each->departure);
  }
  sy_map_clear(&comm->turns, free);
  sy_error_release(comm->fault);
  sy_error_release(comm->mismatch);
  sy_error_release(comm->link_fault);
  free(comm);
}

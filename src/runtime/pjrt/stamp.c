#include "runtime/pjrt/stamp.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"

struct sy_stamp {
  const PJRT_Api *api;
  atomic_int references; // the plugin has one until it calls back
  _Atomic int64_t time;
  pthread_mutex_t lock;
  pthread_cond_t became_ready;
};

// The event's error is dropped here, because whoever awaits the event gets it too.
static void on_ready(PJRT_Error *error, void *argument) {
  sy_stamp *stamp = argument;
  sy_error_release(sy_api_check(stamp->api, error));
  pthread_mutex_lock(&stamp->lock);
  stamp->time = sy_now();
  pthread_mutex_unlock(&stamp->lock);
  pthread_cond_broadcast(&stamp->became_ready);
  sy_stamp_release(stamp);
}

sy_error *sy_stamp_create(const PJRT_Api *api, PJRT_Event *event, sy_stamp **out) {
  sy_stamp *stamp = malloc(sizeof *stamp);
  if (!stamp) return sy_out_of_memory();
  *stamp = (sy_stamp){api, event ? 2 : 1, event ? 0 : sy_now(), PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
  sy_error *error =
      event ? SY_DO(api, PJRT_Event_OnReady, .event = event, .callback = on_ready, .user_arg = stamp) : NULL;
  if (error) {
    free(stamp);
    return error;
  }
  *out = stamp;
  return NULL;
}

sy_stamp *sy_stamp_promise(const PJRT_Api *api) {
  sy_stamp *stamp = malloc(sizeof *stamp);
  if (stamp) *stamp = (sy_stamp){api, 1, 0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
  return stamp;
}

// If the plugin will not call back, the stamp is ready now, and whoever finishes the event waits for it.
void sy_stamp_attach(sy_stamp *stamp, PJRT_Event *event) {
  sy_stamp_retain(stamp);
  sy_error *error =
      event ? SY_DO(stamp->api, PJRT_Event_OnReady, .event = event, .callback = on_ready, .user_arg = stamp) : NULL;
  if (error || !event) on_ready(NULL, stamp);
  sy_error_release(error);
}

sy_stamp *sy_stamp_retain(sy_stamp *stamp) {
  stamp->references++;
  return stamp;
}

void sy_stamp_release(sy_stamp *stamp) {
  if (stamp && --stamp->references == 0) free(stamp);
}

int64_t sy_stamp_time(sy_stamp *stamp) { return stamp->time; }

int64_t sy_stamp_postpone(sy_stamp *stamp, int64_t earliest) {
  if (stamp->time < earliest) stamp->time = earliest;
  return stamp->time;
}

bool sy_stamp_wait(sy_stamp *stamp, int64_t nanoseconds) {
  if (stamp->time) return true;
  struct timespec deadline = sy_deadline(nanoseconds);
  pthread_mutex_lock(&stamp->lock);
  while (!stamp->time && pthread_cond_timedwait(&stamp->became_ready, &stamp->lock, &deadline) == 0) continue;
  pthread_mutex_unlock(&stamp->lock);
  return stamp->time != 0;
}

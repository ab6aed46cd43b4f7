#include "host/pjrt/zero_copy.h"

#include <stdlib.h>

typedef struct listener {
  PJRT_Event_OnReadyCallback call;
  void *argument;
  struct listener *next;
} listener;

typedef struct zero_copy {
  PJRT_Event event;
  sy_heap_extent extent;
  struct ending *ending; // made beforehand, since deleting a buffer cannot fail
  atomic_int users;      // the buffer, and the holder of the event
  atomic_bool returned;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  listener *listeners;
} zero_copy;

typedef struct ending {
  sy_job job;
  zero_copy *zero_copy;
} ending;

static void run_ending(sy_job *job, const sy_machine *machine) {
  (void)machine;
  zero_copy *l = ((ending *)job)->zero_copy;
  pthread_mutex_lock(&l->lock);
  l->returned = true;
  pthread_cond_broadcast(&l->changed);
  pthread_mutex_unlock(&l->lock);
  for (listener *due = l->listeners, *next; due; due = next) {
    next = due->next;
    due->call(NULL, due->argument);
    free(due);
  }
  sy_zero_copy_release(&l->event);
}

sy_error *sy_zero_copy_begin(PJRT_Buffer *buffer, const void *elements, PJRT_Event **returned) {
  zero_copy *l = malloc(sizeof *l);
  ending *end = l ? malloc(sizeof *end) : NULL;
  if (!end) {
    free(l);
    return sy_out_of_memory();
  }
  *end = (ending){{run_ending, NULL}, l};
  *l = (zero_copy){.event = {sy_stream_of(buffer->device), UINT64_MAX},
                   .extent = {.data = (char *)elements, .bytes = buffer->bytes},
                   .ending = end,
                   .users = 2,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .changed = PTHREAD_COND_INITIALIZER};
  buffer->extent = &l->extent;
  *returned = &l->event;
  return NULL;
}

void sy_zero_copy_end(sy_stream *stream, sy_heap_extent *extent) {
  zero_copy *l = (zero_copy *)((char *)extent - offsetof(zero_copy, extent));
  sy_stream_submit(stream, &l->ending->job);
}

bool sy_zero_copy_returned(const PJRT_Event *event) { return ((const zero_copy *)event)->returned; }

void sy_zero_copy_await(PJRT_Event *event) {
  zero_copy *l = (zero_copy *)event;
  pthread_mutex_lock(&l->lock);
  while (!l->returned) pthread_cond_wait(&l->changed, &l->lock);
  pthread_mutex_unlock(&l->lock);
}

sy_error *sy_zero_copy_listen(PJRT_Event *event, PJRT_Event_OnReadyCallback call, void *argument) {
  zero_copy *l = (zero_copy *)event;
  listener *added = malloc(sizeof *added);
  if (!added) return sy_out_of_memory();
  pthread_mutex_lock(&l->lock);
  bool late = l->returned;
  *added = (listener){call, argument, l->listeners};
  if (!late) l->listeners = added;
  pthread_mutex_unlock(&l->lock);
  if (late) {
    free(added);
    call(NULL, argument);
  }
  return NULL;
}

void sy_zero_copy_release(PJRT_Event *event) {
  zero_copy *l = (zero_copy *)event;
  if (--l->users == 0) free(l);
}

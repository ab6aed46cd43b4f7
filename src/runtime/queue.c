#include "runtime/queue.h"

#include <stdlib.h>

void sy_queue_init(sy_queue *queue, const PJRT_Api *api) {
  *queue = (sy_queue){.api = api, .retiring = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void sy_queue_destroy(sy_queue *queue) {
  sy_queue_wait(queue, sy_queue_ticket(queue));
  sy_error_release(queue->failure);
}

static void keep_failure(sy_queue *queue, sy_error *error) {
  if (!error) return;
  pthread_mutex_lock(&queue->lock);
  if (queue->failure) {
    sy_error_release(error);
  } else {
    queue->failure = error;
  }
  pthread_mutex_unlock(&queue->lock);
}

sy_error *sy_queue_take_failure(sy_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  sy_error *failure = queue->failure;
  queue->failure = NULL;
  pthread_mutex_unlock(&queue->lock);
  return failure;
}

void sy_queue_add(sy_queue *queue, sy_pending *entry) {
  entry->next = NULL;
  entry->bytes += SY_QUEUE_ENTRY_BYTES;
  pthread_mutex_lock(&queue->lock);
  *(queue->last ? &queue->last->next : &queue->first) = entry;
  queue->last = entry;
  queue->bytes += entry->bytes;
  queue->added++;
  pthread_mutex_unlock(&queue->lock);
}

void sy_queue_add_event(sy_queue *queue, PJRT_Event *event, int64_t bytes) {
  sy_pending *entry = sy_event_ready(queue->api, event) ? NULL : malloc(sizeof *entry);
  if (entry) {
    *entry = (sy_pending){.event = event, .bytes = bytes, .code = SY_INTERNAL};
    sy_queue_add(queue, entry);
  } else { // done already, or with no memory to remember it by
    keep_failure(queue, sy_event_finish(queue->api, event));
  }
}

// Waits for the first entry and takes it off. The caller holds `retiring` and has seen that there is one; until it is
// gone, nobody else writes `first`.
static void retire_first(sy_queue *queue) {
  sy_pending *entry = queue->first;
  sy_error *error = sy_event_finish(queue->api, entry->event);
  keep_failure(queue, !error && entry->raised ? sy_errorf(entry->code, "%s", entry->message) : error);
  pthread_mutex_lock(&queue->lock);
  queue->first = entry->next;
  if (!entry->next) queue->last = NULL;
  queue->bytes -= entry->bytes;
  queue->retired++;
  pthread_mutex_unlock(&queue->lock);
  free(entry);
}

void sy_queue_poll(sy_queue *queue) {
  if (sy_queue_empty(queue) || pthread_mutex_trylock(&queue->retiring) != 0) return;
  while (!sy_queue_empty(queue) && sy_event_ready(queue->api, queue->first->event)) retire_first(queue);
  pthread_mutex_unlock(&queue->retiring);
}

void sy_queue_wait(sy_queue *queue, int64_t ticket) {
  if (queue->retired >= ticket) return;
  pthread_mutex_lock(&queue->retiring);
  while (queue->retired < ticket) retire_first(queue);
  pthread_mutex_unlock(&queue->retiring);
}

void sy_queue_make_room(sy_queue *queue, int64_t bytes) {
  sy_queue_poll(queue);
  bytes += SY_QUEUE_ENTRY_BYTES;
  for (;;) {
    int64_t retired = queue->retired;
    if (queue->added - retired < SY_QUEUE_ALWAYS || queue->bytes + bytes <= SY_QUEUE_BYTES) return;
    sy_queue_wait(queue, retired + 1);
  }
}

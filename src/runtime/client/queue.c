#include "runtime/client/queue.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"

int sy_queue_caller(void) {
  static atomic_uint callers;
  static _Thread_local int caller = -1;
  if (caller < 0) caller = (int)(callers++ % SY_QUEUE_CALLERS);
  return caller;
}

void sy_queue_init(sy_queue *queue, const PJRT_Api *api) {
  *queue = (sy_queue){.api = api, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void sy_queue_destroy(sy_queue *queue) {
  sy_queue_wait(queue, sy_queue_ticket(queue));
  for (int i = 0; i < SY_COUNT(queue->failures); i++) sy_error_release(queue->failures[i]);
}

// This and the other static functions need the lock.
static void keep_failure(sy_queue *queue, int caller, sy_error *error) {
  if (queue->failures[caller]) {
    sy_error_release(error);
  } else {
    queue->failures[caller] = error;
  }
}

void sy_queue_fail(sy_queue *queue, sy_error *error) {
  pthread_mutex_lock(&queue->lock);
  keep_failure(queue, SY_QUEUE_CALLERS, error);
  pthread_mutex_unlock(&queue->lock);
}

sy_error *sy_queue_take_failure(sy_queue *queue, uint64_t callers) {
  pthread_mutex_lock(&queue->lock);
  int caller = queue->failures[SY_QUEUE_CALLERS] ? SY_QUEUE_CALLERS : sy_queue_caller();
  for (; !queue->failures[caller] && callers; callers &= callers - 1) caller = __builtin_ctzll(callers);
  sy_error *failure = queue->failures[caller];
  queue->failures[caller] = NULL;
  pthread_mutex_unlock(&queue->lock);
  return failure;
}

int64_t sy_queue_add(sy_queue *queue, sy_pending *entry) {
  entry->next = NULL;
  entry->caller = sy_queue_caller();
  entry->bytes += SY_QUEUE_ENTRY_BYTES;
  pthread_mutex_lock(&queue->lock);
  *(queue->last ? &queue->last->next : &queue->first) = entry;
  queue->last = entry;
  queue->bytes += entry->bytes;
  const int64_t ticket = ++queue->added;
  pthread_mutex_unlock(&queue->lock);
  return ticket;
}

void sy_queue_begin(sy_queue *queue, sy_pending *entry, PJRT_Event *event, int64_t bytes, sy_error *failure) {
  pthread_mutex_lock(&queue->lock);
  keep_failure(queue, entry->caller, failure);
  entry->event = event;
  entry->bytes += bytes;
  queue->bytes += bytes;
  sy_stamp_attach(entry->stamp, event);
  pthread_mutex_unlock(&queue->lock);
}

void sy_queue_add_event(sy_queue *queue, PJRT_Event *event, int64_t bytes) {
  sy_pending *entry = sy_event_ready(queue->api, event) ? NULL : malloc(sizeof *entry);
  if (entry) {
    *entry = (sy_pending){.event = event, .bytes = bytes, .code = SY_INTERNAL};
    sy_queue_add(queue, entry);
    return;
  }
  sy_error *error = sy_event_finish(queue->api, event); // done already, or with no memory to remember it by
  if (!error) return;
  pthread_mutex_lock(&queue->lock);
  keep_failure(queue, sy_queue_caller(), error);
  pthread_mutex_unlock(&queue->lock);
}

static void retire_first(sy_queue *queue) {
  sy_pending *entry = queue->first;
  sy_error *error = sy_event_finish(queue->api, entry->event);
  keep_failure(queue, entry->caller, !error && entry->raised ? sy_errorf(entry->code, "%s", entry->message) : error);
  queue->first = entry->next;
  if (!entry->next) queue->last = NULL;
  queue->bytes -= entry->bytes;
  if (entry->stamp) queue->ended = sy_stamp_postpone(entry->stamp, queue->ended);
  queue->retired++;
  sy_stamp_release(entry->stamp);
  free(entry);
}

static void retire_ready(sy_queue *queue) {
  for (const sy_pending *entry; (entry = queue->first); retire_first(queue)) {
    if (!(entry->stamp ? sy_stamp_time(entry->stamp) != 0 : sy_event_ready(queue->api, entry->event))) return;
  }
}

static sy_error *stamp_entry(const sy_queue *queue, sy_pending *entry, sy_stamp **out) {
  if (!entry->stamp) SY_TRY(sy_stamp_create(queue->api, entry->event, &entry->stamp));
  *out = sy_stamp_retain(entry->stamp);
  return NULL;
}

void sy_queue_poll(sy_queue *queue) {
  if (sy_queue_empty(queue)) return;
  pthread_mutex_lock(&queue->lock);
  retire_ready(queue);
  pthread_mutex_unlock(&queue->lock);
}

sy_error *sy_queue_mark(sy_queue *queue, int64_t *ticket, sy_stamp **out) {
  pthread_mutex_lock(&queue->lock);
  retire_ready(queue);
  *ticket = sy_queue_ticket(queue);
  sy_error *error = queue->last ? stamp_entry(queue, queue->last, out) : sy_stamp_create(queue->api, NULL, out);
  pthread_mutex_unlock(&queue->lock);
  return error;
}

bool sy_queue_advance(sy_queue *queue, int64_t ticket, int64_t nanoseconds) {
  if (queue->retired >= ticket) return true;
  sy_stamp *stamp = NULL;
  pthread_mutex_lock(&queue->lock);
  retire_ready(queue);
  sy_error *error = queue->retired < ticket && queue->first ? stamp_entry(queue, queue->first, &stamp) : NULL;
  if (error) retire_first(queue); // PJRT's own wait has no limit, but needs no memory
  pthread_mutex_unlock(&queue->lock);
  sy_error_release(error);
  if (stamp && sy_stamp_wait(stamp, nanoseconds)) sy_queue_poll(queue);
  sy_stamp_release(stamp);
  return queue->retired >= ticket;
}

void sy_queue_wait(sy_queue *queue, int64_t ticket) {
  while (!sy_queue_advance(queue, ticket, SY_SECOND)) continue;
}

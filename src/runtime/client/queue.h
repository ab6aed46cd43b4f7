// A device's unfinished work, oldest first. It bounds how far the caller runs ahead, and holds failures until they are
// reported. Work that is done by the time that it is added takes no lock and no memory.
//
// A launch counts with its new results, the uploads before it and a sixteenth of its arguments. The caller waits once
// the sum passes the target's `queue_bytes`. A ticket is the number of entries that had been added at some moment, and
// so stands for all the work up to that moment.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/pjrt/stamp.h"

enum {
  SY_QUEUE_ENTRY_BYTES = 4 << 10, // what each entry counts for beyond its own bytes
  SY_QUEUE_ALWAYS = 2,            // entries that may be in flight whatever their size
  SY_QUEUE_CALLERS = 64,          // threads whose failures are kept apart; further ones share
};

typedef struct sy_pending {
  struct sy_pending *next;
  PJRT_Event *event;
  sy_stamp *stamp; // once somebody has waited for it, and from the start in the backlog
  int64_t bytes;
  int caller;
  sy_code code;
  unsigned char raised; // a watched flag is copied here, and fails the entry with its code and message
  char message[];
} sy_pending;

typedef struct sy_queue {
  const PJRT_Api *api;
  pthread_mutex_t lock; // not held while waiting
  sy_pending *first, *last;
  _Atomic int64_t added, retired, bytes;
  int64_t
      ended; // the time of the last stamp retired; later ones are raised to it, as plugins may call back out of order
  sy_error *failures[SY_QUEUE_CALLERS + 1]; // the first failure of each thread, and last the first that concerns all
} sy_queue;

int sy_queue_caller(void); // this thread's number, below SY_QUEUE_CALLERS

void sy_queue_init(sy_queue *queue, const PJRT_Api *api);
void sy_queue_destroy(sy_queue *queue); // waits for what is left

static inline bool sy_queue_empty(sy_queue *queue) { return queue->retired == queue->added; }
static inline int64_t sy_queue_ticket(sy_queue *queue) { return queue->added; }

void sy_queue_add_event(sy_queue *queue, PJRT_Event *event, int64_t bytes); // takes the event
int64_t sy_queue_add(sy_queue *queue, sy_pending *entry); // takes the entry, which is from malloc, and gives its ticket
// Gives an entry that was added with a promised stamp its event and further bytes. Takes the event, which may be NULL,
// and the failure of a launch that did not begin.
void sy_queue_begin(sy_queue *queue, sy_pending *entry, PJRT_Event *event, int64_t bytes, sy_error *failure);
void sy_queue_poll(sy_queue *queue); // retires what is done, without waiting
// Gives the present ticket, and a stamp for the end of that work.
sy_error *sy_queue_mark(sy_queue *queue, int64_t *ticket, sy_stamp **out);

// Waits for the oldest entry for at most this long, and returns whether the ticket's work is done.
bool sy_queue_advance(sy_queue *queue, int64_t ticket, int64_t nanoseconds);
void sy_queue_wait(sy_queue *queue, int64_t ticket);
void sy_queue_fail(sy_queue *queue, sy_error *error); // takes a failure that any thread should hear of
// Removes and returns a failure that concerns all threads, or else this thread's, or else that of a caller in the mask.
sy_error *sy_queue_take_failure(sy_queue *queue, uint64_t callers);

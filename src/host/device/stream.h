// The one ordered queue of a client, with the threads that work it off and the memory that its jobs use.
//
// Jobs are numbered from 1 and cannot fail. One lock guards the queue, the heap and the state of all buffers.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/pjrt.h"
#include "host/device/heap.h"
#include "host/kernels/kernels.h"

// The first member of a block from malloc, which the stream frees.
typedef struct sy_job {
  void (*run)(struct sy_job *job, const sy_machine *machine);
  struct sy_job *next;
} sy_job;

typedef struct sy_stream {
  sy_machine machine;
  pthread_mutex_t lock;
  pthread_cond_t queued, progressed;
  pthread_t thread;
  unsigned forks;
  bool stopping;
  sy_job *first, **end;
  uint64_t submitted;
  _Atomic uint64_t completed, awaited; // awaited: the earliest job that somebody wants to hear about
  struct sy_listener *listeners;
  sy_heap heap;
} sy_stream;

sy_error *sy_stream_start(sy_stream *stream, const sy_kernels *kernels, int threads);
void sy_stream_stop(sy_stream *stream); // finishes the queue first

// Takes the lock, unless this is a forked child, which has none of the stream's threads.
sy_error *sy_stream_enter(sy_stream *stream);
static inline void sy_stream_leave(sy_stream *stream) { pthread_mutex_unlock(&stream->lock); }

static inline uint64_t sy_stream_completed(sy_stream *stream) { return atomic_load(&stream->completed); }

// These need the lock. While an idle stream is locked, its machine is the caller's.
static inline bool sy_stream_idle(sy_stream *stream) { return sy_stream_completed(stream) == stream->submitted; }
uint64_t sy_stream_submit(sy_stream *stream, sy_job *job);                        // gives its number
void sy_stream_wait(sy_stream *stream, uint64_t number);                          // lets go of the lock meanwhile
bool sy_stream_wait_for(sy_stream *stream, uint64_t number, int64_t nanoseconds); // false if the time ran out
// For a job that is queued. `call` runs on the stream's thread, without the lock; *late is set instead if it has ended.
sy_error *sy_stream_listen(sy_stream *stream, uint64_t number, PJRT_Event_OnReadyCallback call, void *argument,
                           bool *late);

#include "host/device/stream.h"

#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

typedef struct sy_listener {
  uint64_t number;
  PJRT_Event_OnReadyCallback call;
  void *argument;
  struct sy_listener *next;
} listener;

static unsigned forks; // changes only in a child, while that has one thread

static void count_fork(void) { forks++; }

static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

static void announce(sy_stream *stream, uint64_t number) {
  listener *due = NULL;
  uint64_t awaited = UINT64_MAX;
  pthread_mutex_lock(&stream->lock);
  for (listener **link = &stream->listeners; *link;) {
    listener *l = *link;
    if (l->number > number) {
      if (l->number < awaited) awaited = l->number;
      link = &l->next;
    } else {
      *link = l->next;
      l->next = due;
      due = l;
    }
  }
  atomic_store(&stream->awaited, awaited);
  pthread_mutex_unlock(&stream->lock);
  pthread_cond_broadcast(&stream->progressed);
  for (listener *next; due; due = next) {
    next = due->next;
    due->call(NULL, due->argument);
    free(due);
  }
}

// Takes the whole queue at once, so that the lock is seldom fought over. NULL when it is time to stop.
static sy_job *take_jobs(sy_stream *stream) {
  pthread_mutex_lock(&stream->lock);
  sy_heap_settle(&stream->heap, sy_stream_completed(stream));
  while (!stream->first && !stream->stopping) pthread_cond_wait(&stream->queued, &stream->lock);
  sy_job *jobs = stream->first;
  stream->first = NULL;
  stream->end = &stream->first;
  pthread_mutex_unlock(&stream->lock);
  return jobs;
}

static void *work(void *argument) {
  sy_stream *stream = argument;
  pthread_setname_np(pthread_self(), "systolic-queue");
  for (sy_job *job; (job = take_jobs(stream));) {
    for (sy_job *next; job; job = next) {
      next = job->next;
      job->run(job, &stream->machine);
      free(job);
      uint64_t number = atomic_fetch_add(&stream->completed, 1) + 1;
      if (atomic_load(&stream->awaited) <= number) announce(stream, number);
    }
  }
  return NULL;
}

static sy_memory_survey survey(void) { return sy_survey_memory(""); }

sy_error *sy_stream_start(sy_stream *stream, const sy_kernels *kernels, int threads) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  *stream = (sy_stream){.machine = {kernels, NULL},
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .queued = PTHREAD_COND_INITIALIZER,
                        .progressed = PTHREAD_COND_INITIALIZER,
                        .forks = forks,
                        .end = &stream->first,
                        .awaited = UINT64_MAX,
                        .heap = {.limit = survey().total, .survey = survey}};
  SY_TRY(sy_pool_create(threads, &stream->machine.pool));
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = pthread_create(&stream->thread, NULL, work, stream);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!failure) return NULL;
  sy_pool_destroy(stream->machine.pool);
  return sy_errorf(SY_UNAVAILABLE, "cannot start the host plugin's thread: %s", strerror(failure));
}

void sy_stream_stop(sy_stream *stream) {
  if (stream->forks != forks) return;
  pthread_mutex_lock(&stream->lock);
  stream->stopping = true;
  pthread_mutex_unlock(&stream->lock);
  pthread_cond_signal(&stream->queued);
  pthread_join(stream->thread, NULL);
  sy_pool_destroy(stream->machine.pool);
  sy_heap_destroy(&stream->heap);
}

sy_error *sy_stream_enter(sy_stream *stream) {
  if (stream->forks != forks) {
    return sy_errorf(SY_FAILED_PRECONDITION,
                     "the host plugin was started before this process was forked; spawn the process instead");
  }
  pthread_mutex_lock(&stream->lock);
  return NULL;
}

uint64_t sy_stream_submit(sy_stream *stream, sy_job *job) {
  job->next = NULL;
  *stream->end = job;
  stream->end = &job->next;
  pthread_cond_signal(&stream->queued);
  return ++stream->submitted;
}

// Asks the stream's thread to signal when this job ends. Returns false if it has already ended.
static bool expect(sy_stream *stream, uint64_t number) {
  if (sy_stream_completed(stream) >= number) return false;
  if (number < atomic_load(&stream->awaited)) atomic_store(&stream->awaited, number);
  return sy_stream_completed(stream) < number;
}

void sy_stream_wait(sy_stream *stream, uint64_t number) {
  while (expect(stream, number)) pthread_cond_wait(&stream->progressed, &stream->lock);
}

bool sy_stream_wait_for(sy_stream *stream, uint64_t number, int64_t nanoseconds) {
  struct timespec deadline = sy_deadline(nanoseconds);
  while (expect(stream, number)) {
    if (pthread_cond_timedwait(&stream->progressed, &stream->lock, &deadline) != 0) return false;
  }
  return true;
}

sy_error *sy_stream_listen(sy_stream *stream, uint64_t number, PJRT_Event_OnReadyCallback call, void *argument,
                           bool *late) {
  *late = !expect(stream, number);
  if (*late) return NULL;
  listener *added = malloc(sizeof *added);
  if (!added) return sy_out_of_memory();
  *added = (listener){number, call, argument, stream->listeners};
  stream->listeners = added;
  return NULL;
}

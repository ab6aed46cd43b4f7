// Running a program that calls its client back.
//
// A callback may do anything, such as launch another program and wait for it. So the program runs on the thread that
// launched it, and the stream only lends it the machine, from one callback to the next. The launch returns when the
// program has ended, which orders callbacks as their launches are ordered and lets one fail its launch.
#include <semaphore.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/pjrt/objects.h"

enum { LONGEST_MESSAGE = 4096 };

// A job that blocks the stream's thread, so that the launching thread can use the thread pool in the meantime.
typedef struct lease {
  sy_job job;
  sem_t granted, returned;
} lease;

typedef struct session {
  sy_caller caller;
  PJRT_Client *client;
  lease *lease; // while the machine is this thread's
  sy_error *error;
  jmp_buf failure;
} session;

static void await(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0) continue; // a signal interrupts it
}

static void run_lease(sy_job *job, const sy_machine *machine) {
  (void)machine;
  sem_post(&((lease *)job)->granted);
  await(&((lease *)job)->returned);
}

static _Noreturn void fail(session *s, sy_error *error) {
  s->error = error;
  longjmp(s->failure, 1);
}

// Waits for all queued jobs, and then takes the thread pool over from the stream.
static void borrow_machine(session *s) {
  sy_error *error = sy_stream_enter(&s->client->stream);
  if (error) fail(s, error);
  s->lease = malloc(sizeof *s->lease);
  if (s->lease) {
    s->lease->job.run = run_lease;
    sem_init(&s->lease->granted, 0, 0);
    sem_init(&s->lease->returned, 0, 0);
    sy_stream_submit(&s->client->stream, &s->lease->job);
  }
  sy_stream_leave(&s->client->stream);
  if (!s->lease) fail(s, sy_out_of_memory());
  await(&s->lease->granted);
}

static void return_machine(session *s) { sem_post(&s->lease->returned); }

// An exiting Python ends each daemon thread that asks for its lock, and unwinding one through XLA's client aborts the
// process. Such a thread sleeps instead.
static void park(void *unused) {
  (void)unused;
  for (;;) pause();
}

static void call_back(sy_caller *caller, int64_t id, char *const *operands, char *const *results) {
  session *s = (session *)caller;
  char message[LONGEST_MESSAGE] = "it was interrupted";
  return_machine(s);
  pthread_cleanup_push(park, NULL);
  s->client->callback(id, operands, results, message, sizeof message);
  pthread_cleanup_pop(false);
  if (*message) fail(s, sy_errorf(SY_INTERNAL, "a callback failed: %.*s", LONGEST_MESSAGE, message));
  borrow_machine(s);
}

static void run(session *s, sy_job *job) {
  if (setjmp(s->failure)) return;
  borrow_machine(s);
  job->run(job, &s->caller.machine);
  return_machine(s);
}

// A callback, or another thread, may delete or donate an argument that the program has yet to read.
static size_t hold_arguments(const PJRT_LoadedExecutable_Execute_Args *args, sy_heap_extent **held) {
  size_t count = 0;
  for (size_t d = 0; d < args->num_devices; d++) {
    for (size_t i = 0; i < args->num_args; i++) {
      sy_heap_extent *extent = args->argument_lists[d][i]->extent; // NULL if a result has taken it over
      if (extent) (held[count++] = extent)->holds++;
    }
  }
  return count;
}

sy_error *sy_run_calling_back(sy_job *job, const PJRT_LoadedExecutable_Execute_Args *args) {
  PJRT_Client *client = args->executable->device->client;
  sy_stream *stream = &client->stream;
  session s = {.caller = {stream->machine, call_back}, .client = client};
  sy_heap_extent **held = (sy_heap_extent **)calloc(args->num_devices * args->num_args + 1, sizeof(sy_heap_extent *));
  if (held) {
    size_t count = hold_arguments(args, held);
    sy_stream_leave(stream);
    run(&s, job);
    pthread_mutex_lock(&stream->lock);
    for (size_t i = 0; i < count; i++) sy_heap_free(&stream->heap, held[i], sy_stream_completed(stream));
  } else {
    s.error = sy_out_of_memory();
  }
  if (s.error) sy_host_executable_release(args->executable->executable);
  free((void *)held);
  free(job);
  return s.error;
}

#include "runtime/trace/trace.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/client/observer.h"
#include "runtime/pjrt/stamp.h"

typedef struct kernel {
  const char *name;
  int64_t start, end;
} kernel;

// The record of a launch or a copy. Work for which there is no memory to make a record is left out.
typedef struct record {
  struct record *next;
  sy_trace_span span;
  sy_program *program; // retained, because the names of the launch and its kernels belong to it
  sy_stamp *finished;
  sy_pjrt_kernel_observer observer;
  int nkernels, room; // the plugin's thread fills these in until the launch has finished
  kernel *kernels;
} record;

static _Atomic(uint64_t (*)(void)) current_tag;
static _Atomic(record *) newest;

static record *create(sy_trace_kind kind, const char *name, int64_t start) {
  record *traced = calloc(1, sizeof *traced);
  if (traced) traced->span = (sy_trace_span){kind, name, start, .tag = atomic_load(&current_tag)(), .thread = gettid()};
  return traced;
}

static void destroy(record *traced) {
  sy_program_release(traced->program);
  sy_stamp_release(traced->finished);
  free(traced->kernels);
  free(traced);
}

static void add(record *traced) {
  traced->span.end = sy_now();
  traced->next = newest;
  while (!atomic_compare_exchange_weak(&newest, &traced->next, traced)) continue;
}

static void note_kernel(void *user, const char *name, int64_t start, int64_t end) {
  record *traced = user;
  if (traced->nkernels == traced->room) {
    kernel *larger = realloc(traced->kernels, (size_t)(2 * traced->room + 2) * sizeof *larger);
    if (!larger) return;
    traced->kernels = larger;
    traced->room = 2 * traced->room + 2;
  }
  traced->kernels[traced->nkernels++] = (kernel){name, start, end};
}

static void *launching(sy_program *program, PJRT_ExecuteOptions *options) {
  record *traced = create(SY_TRACE_LAUNCH, program->label, sy_now());
  if (!traced) return NULL;
  traced->program = sy_program_retain(program);
  if (sy_api_extension(program->device->api, SY_PJRT_EXTENSION_KERNELS, sizeof(PJRT_Extension_Base))) {
    traced->observer =
        (sy_pjrt_kernel_observer){{sizeof traced->observer, SY_PJRT_EXTENSION_KERNELS, NULL}, note_kernel, traced};
    options->extension_start = &traced->observer.base;
  }
  return traced;
}

static void launched(void *argument, PJRT_Event *done) {
  record *traced = argument;
  const PJRT_Api *api = traced->program->device->api;
  sy_error *error = done ? sy_stamp_create(api, done, &traced->finished) : NULL;
  if (error) sy_error_release(SY_DO(api, PJRT_Event_Await, .event = done)); // or the plugin would write to freed memory
  sy_error_release(error);
  if (traced->finished) {
    add(traced);
  } else {
    destroy(traced);
  }
}

static void copied(const char *name, int64_t bytes, int64_t start) {
  record *traced = create(SY_TRACE_COPY, name, start);
  if (!traced) return;
  traced->span.bytes = bytes;
  add(traced);
}

// A plugin that says only when a launch ended is taken to have begun it as soon as it was free to.
static void report(const record *traced, int64_t *free_from, void (*visit)(void *, const sy_trace_span *), void *user) {
  visit(user, &traced->span);
  if (!traced->program) return;
  sy_trace_span span = traced->span;
  span.kind = SY_TRACE_KERNEL;
  span.start = sy_max64(span.start, *free_from);
  span.end = *free_from = sy_max64(span.start, sy_stamp_time(traced->finished));
  if (!traced->observer.ran) visit(user, &span);
  for (const kernel *k = traced->kernels; k < traced->kernels + traced->nkernels; k++) {
    span.name = k->name;
    span.start = k->start;
    span.end = k->end;
    visit(user, &span);
  }
}

static void drain(void (*visit)(void *, const sy_trace_span *), void *user) {
  record *oldest = NULL;
  for (record *traced = atomic_exchange(&newest, NULL), *older; traced; traced = older) {
    older = traced->next;
    traced->next = oldest;
    oldest = traced;
  }
  int64_t free_from = 0;
  for (record *traced = oldest, *newer; traced; traced = newer) {
    newer = traced->next;
    if (traced->program && !sy_client_alive(traced->program->device->client)) continue;
    while (traced->finished && !sy_stamp_wait(traced->finished, SY_SECOND)) continue;
    if (visit) report(traced, &free_from, visit, user);
    destroy(traced);
  }
}

void sy_trace_start(uint64_t (*tag)(void)) {
  static const sy_observer observer = {launching, launched, copied};
  drain(NULL, NULL); // discards what other threads added just as the last trace stopped
  current_tag = tag;
  sy_installed_observer = &observer;
}

void sy_trace_stop(void (*visit)(void *user, const sy_trace_span *span), void *user) {
  sy_installed_observer = NULL;
  drain(visit, user);
}

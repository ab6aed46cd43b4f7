#include "runtime/client/backlog.h"

#include <stdlib.h>

#include "base/clock.h"
#include "runtime/client/background.h"
#include "runtime/client/program.h"
#include "runtime/client/wait.h"

// The caller may run ahead by about one step of a large model, which has nearly all of the model's programs. It is not
// more, because that work still has to be done after Ctrl-C.
enum { MOST_LAUNCHES = 4096, MOST_QUEUES = 64 };

typedef struct sy_held {
  struct sy_held *next;
  sy_program *program; // NULL for the copy of a flag
  sy_pending *entry;
  int64_t ticket, weight;
  sy_withheld kept;
  int narguments, nbuffers;
  PJRT_Buffer **handles; // one for each buffer
  sy_buffer *buffers[];  // the arguments, then the results
} sy_held;

// ---- The thread

// The device gets no more work in flight than sy_device_pace would allow a caller.
static sy_error *pace(sy_device *device, int64_t ticket) {
  sy_queue *queue = &device->queue;
  sy_queue_poll(queue);
  while (!sy_background_is_stopping()) {
    const int64_t retired = queue->retired;
    if (ticket - retired <= SY_QUEUE_ALWAYS || queue->bytes < device->client->target.queue_bytes) return NULL;
    sy_queue_advance(queue, retired + 1, SY_INTERRUPT_INTERVAL);
  }
  return sy_client_gone();
}

static sy_error *start(sy_device *device, sy_held *held, PJRT_Event **done) {
  sy_program *program = held->program;
  if (!program) return sy_buffer_start_copy(held->buffers[0], &held->entry->raised, done);
  SY_TRY(sy_program_await(program, NULL));
  SY_TRY(pace(device, held->ticket));
  for (int i = 0; i < held->narguments; i++) held->handles[i] = held->buffers[i]->handle;
  sy_error *error = sy_program_execute(program, held->handles, &held->kept, NULL, done);
  if (sy_device_recover_ahead(device, error))
    error = sy_program_execute(program, held->handles, &held->kept, NULL, done);
  if (!error) return NULL;
  *done = NULL;
  return sy_error_context(error, "%s", program->label);
}

static const sy_error *inherited_failure(const sy_held *held) {
  for (int i = 0; i < held->narguments; i++) {
    if (held->buffers[i]->failure) return held->buffers[i]->failure;
  }
  return NULL;
}

static void settle(sy_backlog *backlog, sy_held *held, const sy_error *failure) {
  sy_background_lock();
  for (int i = held->narguments; i < held->nbuffers; i++) {
    sy_buffer *result = held->buffers[i];
    if (failure) result->failure = sy_error_clone(failure);
    if (!failure) result->handle = held->handles[i];
    __atomic_store_n(&result->promised, false, __ATOMIC_RELEASE);
  }
  backlog->first = held->next;
  backlog->weight -= held->weight;
  backlog->length--;
  sy_background_unlock();
}

// A failure is reported only for the launch that it began with. The buffers are released before the queue's entry can
// end, so that whoever waits for memory gets theirs too.
static void launch(sy_device *device, sy_held *held) {
  PJRT_Event *done = NULL;
  const sy_error *inherited = inherited_failure(held);
  sy_error *error = inherited ? NULL : start(device, held, &done);
  settle(&device->backlog, held, inherited ? inherited : error);
  for (int i = 0; i < held->nbuffers; i++) sy_buffer_unhold(held->buffers[i]);
  sy_program_release(held->program);
  sy_queue_begin(&device->queue, held->entry, done, held->weight, error);
  free(held);
}

// A thread that gets no entry must not touch the device again.
static sy_held *next(sy_backlog *backlog) {
  sy_background_lock();
  sy_held *held = backlog->first;
  backlog->has_thread = held != NULL;
  sy_background_unlock();
  return held;
}

static void work(void *user) {
  sy_device *device = user;
  for (sy_held *held; (held = next(&device->backlog));) launch(device, held);
}

// ---- Adding to it

static sy_held *create(sy_pending *entry, int narguments, int nresults, const sy_withheld *kept) {
  const int count = narguments + nresults;
  const size_t pointers = (size_t)count * (sizeof(sy_buffer *) + sizeof(PJRT_Buffer *));
  sy_held *held = malloc(sizeof *held + pointers + kept->count * sizeof *kept->places);
  if (!held) return NULL;
  *held = (sy_held){.entry = entry, .narguments = narguments, .nbuffers = count};
  held->handles = (PJRT_Buffer **)(held->buffers + count);
  held->kept = (sy_withheld){kept->count, (int64_t *)(held->handles + count)};
  for (size_t i = 0; i < kept->count; i++) held->kept.places[i] = kept->places[i];
  return held;
}

// Takes `held`, and its entry too if it returns true.
static bool add(sy_device *device, sy_held *held, int64_t bytes) {
  sy_backlog *backlog = &device->backlog;
  const int64_t room = backlog->length ? -1 : sy_device_room(device);
  sy_stamp *stamp = sy_stamp_promise(device->api);
  sy_background_lock();
  if (room >= 0) backlog->ceiling = device->allocated + room;
  const bool fits = stamp && bytes < backlog->ceiling - device->allocated;
  if (fits && !backlog->has_thread) backlog->has_thread = sy_background_start("systolic-launch", work, device);
  const bool added = fits && backlog->has_thread;
  if (added) {
    if (held->program) sy_program_retain(held->program);
    for (int i = 0; i < held->nbuffers; i++) sy_buffer_hold(held->buffers[i]);
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the count is never negative
    for (int i = held->narguments; i < held->nbuffers; i++) held->buffers[i]->promised = true;
    held->entry->stamp = stamp;
    held->ticket = sy_queue_add(&device->queue, held->entry);
    *(backlog->first ? &backlog->last->next : &backlog->first) = held;
    backlog->last = held;
    backlog->weight += held->weight;
    backlog->length++;
  }
  sy_background_leave();
  if (!added) sy_stamp_release(stamp);
  if (!added) free(held);
  return added;
}

bool sy_backlog_add_launch(sy_program *program, sy_buffer *const *arguments, sy_buffer *const *results,
                           const sy_withheld *kept, int64_t uploaded) {
  sy_pending *entry = malloc(sizeof *entry);
  sy_held *held = entry ? create(entry, program->nparams, program->nresults, kept) : NULL;
  if (held) {
    *entry = (sy_pending){.bytes = uploaded, .code = SY_INTERNAL};
    held->program = program;
    held->weight = program->weight;
    for (int i = 0; i < program->nparams; i++) held->buffers[i] = arguments[i];
    for (int i = 0; i < program->nresults; i++) held->buffers[program->nparams + i] = results[i];
  }
  const bool added = held && add(program->device, held, program->new_bytes + program->scratch_bytes);
  if (!added) free(entry);
  return added;
}

bool sy_backlog_add_flag(sy_buffer *flag, sy_pending *entry) {
  sy_held *held = create(entry, 1, 0, &(sy_withheld){0});
  if (held) held->buffers[0] = flag;
  return held && add(flag->device, held, 0);
}

// ---- Waiting for it

// Once nothing is left to compile, the caller lets the backlog run out, and goes back to launching by itself.
bool sy_backlog_is_full(const sy_device *device) {
  const sy_backlog *backlog = &device->backlog;
  const int length = backlog->length;
  return length && (length >= MOST_LAUNCHES || !device->compilers.unfinished ||
                    backlog->weight / MOST_QUEUES >= device->client->target.queue_bytes);
}

int64_t sy_backlog_launched(sy_device *device) {
  sy_background_lock();
  const sy_held *first = device->backlog.first;
  const int64_t ticket = first ? first->ticket - 1 : sy_queue_ticket(&device->queue);
  sy_background_leave();
  return ticket;
}

void sy_backlog_catch_up(sy_device *device) {
  const int64_t ticket = sy_queue_ticket(&device->queue);
  sy_background_lock();
  while (device->backlog.first && device->backlog.first->ticket <= ticket) sy_background_wait(SY_SECOND);
  sy_background_leave();
}

void sy_backlog_join(sy_device *device) {
  sy_background_lock();
  while (device->backlog.has_thread) sy_background_wait(SY_SECOND);
  sy_background_leave();
}

sy_error *sy_buffer_await(const sy_buffer *buffer) {
  if (__atomic_load_n(&buffer->promised, __ATOMIC_ACQUIRE)) {
    sy_background_lock();
    while (buffer->promised) sy_background_wait(SY_SECOND);
    sy_background_leave();
  }
  if (!buffer->failure) return NULL;
  return sy_errorf(SY_FAILED_PRECONDITION, "a tensor has no contents, because what was to write it did not (%s)",
                   sy_error_message(buffer->failure));
}

// Buffers, copies to and from the host, and the flags through which a program reports a mistake in its data.
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "ir/core/ir.h"
#include "runtime/client/observer.h"
#include "runtime/client/wait.h"

// Up to this size the plugin copies the elements aside and the caller goes on. Beyond it, the plugin reads them where
// they are and the caller waits.
enum { STAGED_BYTES = 64 << 10 };

struct sy_transfer {
  sy_device *device;
  PJRT_Event *done;
  sy_error *lost; // why the buffer has no contents, which gives way to that failure's own first report
  uint64_t suspects;
  int64_t ticket;       // the work that came before
  int64_t bytes, start; // for an observer; `start` is 0 without one
};

static void report_copy(const char *name, int64_t bytes, int64_t start) {
  const sy_observer *observer = sy_current_observer();
  if (observer && start) observer->copied(name, bytes, start);
}

sy_buffer *sy_buffer_create(sy_device *device, const sy_type *type, int64_t bytes) {
  sy_buffer *buffer = malloc(sizeof *buffer);
  if (!buffer) return NULL;
  buffer->device = device;
  buffer->handle = NULL;
  buffer->bytes = bytes;
  buffer->type = *type;
  buffer->users = 1;
  buffer->holds = 0;
  buffer->donated = buffer->borrowed = buffer->promised = false;
  buffer->failure = NULL;
  buffer->suspects = 0;
  return buffer;
}

static void destroy_handle(const sy_buffer *buffer) {
  sy_error_release(SY_DO(buffer->device->api, PJRT_Buffer_Destroy, .buffer = buffer->handle));
}

sy_buffer *sy_buffer_share(sy_buffer *buffer) {
  __atomic_add_fetch(&buffer->users, 1, __ATOMIC_RELAXED);
  return buffer;
}

void sy_buffer_hold(sy_buffer *buffer) { __atomic_add_fetch(&buffer->holds, 1, __ATOMIC_RELAXED); }

// The users together have one more hold, which is not counted.
void sy_buffer_unhold(sy_buffer *buffer) {
  if (__atomic_load_n(&buffer->holds, __ATOMIC_ACQUIRE) && __atomic_fetch_sub(&buffer->holds, 1, __ATOMIC_ACQ_REL))
    return;
  if (buffer->handle && sy_client_alive(buffer->device->client)) destroy_handle(buffer);
  if (buffer->failure) sy_error_release(buffer->failure);
  free(buffer);
}

void sy_buffer_release(sy_buffer *buffer) {
  if (!buffer || __atomic_sub_fetch(&buffer->users, 1, __ATOMIC_ACQ_REL) > 0) return;
  if (!buffer->donated && !buffer->borrowed && sy_client_alive(buffer->device->client))
    buffer->device->allocated -= buffer->bytes;
  sy_buffer_unhold(buffer);
}

static sy_error *create_handle(sy_buffer *buffer, const void *elements, PJRT_HostBufferSemantics semantics,
                               PJRT_Event **done) {
  const sy_device *device = buffer->device;
  PJRT_Client_BufferFromHostBuffer_Args args = {
      .struct_size = PJRT_Client_BufferFromHostBuffer_Args_STRUCT_SIZE,
      .client = device->client->handle,
      .data = buffer->bytes ? elements : "",
      .type = sy_dtype_to_pjrt(buffer->type.dtype),
      .dims = buffer->type.dims,
      .num_dims = (size_t)buffer->type.rank,
      .host_buffer_semantics = semantics,
      .device = device->handle,
  };
  SY_TRY(SY_CALL(device->api, PJRT_Client_BufferFromHostBuffer, &args));
  buffer->handle = args.buffer;
  *done = args.done_with_host_buffer;
  return NULL;
}

static sy_error *fill(sy_buffer *buffer, const void *elements) {
  SY_TRY(sy_device_admit(buffer->device, buffer->bytes));
  PJRT_Event *done = NULL;
  SY_TRY(create_handle(buffer, elements,
                       buffer->bytes <= STAGED_BYTES ? PJRT_HostBufferSemantics_kImmutableOnlyDuringCall
                                                     : PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
                       &done));
  sy_error *error = sy_event_finish(buffer->device->api, done);
  if (error) destroy_handle(buffer);
  return error;
}

// Moving a model to the device frees its weights on the host one by one, and glibc keeps what was freed. Where the
// device's memory is the host's, the model would be held twice. So whenever the device has grown by a good deal, that
// memory goes back to the system; a steady stream of uploads never pays for it.
static void return_freed_memory(sy_device *device) {
  enum { GROWTH = 64 << 20 };
  int64_t allocated = device->allocated;
  if (allocated < device->allocated_at_trim - GROWTH) device->allocated_at_trim = allocated + GROWTH;
  if (allocated < device->allocated_at_trim + GROWTH) return;
  device->allocated_at_trim = allocated;
  sy_trim_malloc();
}

sy_error *sy_buffer_upload(sy_device *device, const sy_type *type, const void *elements, sy_buffer **out) {
  SY_TRY(sy_device_check(device));
  SY_TRY(sy_type_check(type));
  int64_t bytes = sy_type_bytes(type);
  if (bytes && !elements) return sy_errorf(SY_INVALID, "there are no elements to upload");
  if (bytes > STAGED_BYTES) return_freed_memory(device);
  sy_buffer *buffer = sy_buffer_create(device, type, bytes);
  if (!buffer) return sy_out_of_memory();
  int64_t start = sy_current_observer() ? sy_now() : 0;
  sy_error *error = fill(buffer, elements);
  if (sy_device_recover(device, error)) error = fill(buffer, elements);
  if (error) {
    free(buffer);
    return error;
  }
  sy_device_account(device, bytes);
  if (bytes > SY_QUEUE_ENTRY_BYTES) device->uploaded += bytes;
  sy_counter_bump(SY_COUNT_UPLOADS);
  report_copy("upload", bytes, start);
  *out = buffer;
  return NULL;
}

// The owner of host memory that a buffer uses in place.
typedef struct host_memory {
  void (*release)(void *owner);
  void *owner;
} host_memory;

// A plugin on the CPU never fails this event.
static void release_host_memory(PJRT_Error *error, void *argument) {
  (void)error;
  host_memory *memory = argument;
  memory->release(memory->owner);
  free(memory);
}

// Takes `memory` unless it fails.
static sy_error *borrow(sy_buffer *buffer, const void *elements, host_memory *memory) {
  const PJRT_Api *api = buffer->device->api;
  PJRT_Event *done = NULL;
  SY_TRY(create_handle(buffer, elements, PJRT_HostBufferSemantics_kImmutableZeroCopy, &done));
  buffer->borrowed = true;
  sy_error *error = SY_DO(api, PJRT_Event_OnReady, .event = done, .callback = release_host_memory, .user_arg = memory);
  if (error) destroy_handle(buffer);
  sy_error_release(error ? sy_event_finish(api, done) : SY_DO(api, PJRT_Event_Destroy, .event = done));
  return error;
}

sy_error *sy_buffer_borrow(sy_device *device, const sy_type *type, const void *elements, void (*release)(void *owner),
                           void *owner, sy_buffer **out) {
  sy_error *error = sy_device_check(device);
  if (!error) error = sy_type_check(type);
  if (error || !sy_device_is_cpu(device)) {
    if (!error) error = sy_buffer_upload(device, type, elements, out);
    release(owner);
    return error;
  }
  host_memory *memory = malloc(sizeof *memory);
  sy_buffer *buffer = memory ? sy_buffer_create(device, type, sy_type_bytes(type)) : NULL;
  if (memory) *memory = (host_memory){release, owner};
  error = buffer ? borrow(buffer, elements, memory) : sy_out_of_memory();
  if (error) {
    free(memory);
    free(buffer);
    release(owner);
    return error;
  }
  *out = buffer;
  return NULL;
}

sy_error *sy_buffer_start_copy(const sy_buffer *buffer, void *elements, PJRT_Event **done) {
  *done = NULL;
  if (buffer->donated) return sy_errorf(SY_FAILED_PRECONDITION, "the buffer was donated, so it cannot be read");
  SY_TRY(sy_buffer_await(buffer));
  if (!buffer->bytes) return NULL;
  if (!elements) return sy_errorf(SY_INVALID, "there is no memory to download to");
  // Without a layout the copy would keep the device's own order.
  int64_t minor_to_major[SY_MAX_RANK];
  for (int i = 0; i < buffer->type.rank; i++) minor_to_major[i] = buffer->type.rank - 1 - i;
  PJRT_Buffer_MemoryLayout row_major = {
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = minor_to_major,
                .minor_to_major_size = (size_t)buffer->type.rank},
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled,
  };
  PJRT_Buffer_ToHostBuffer_Args args =
      SY_ARGS(PJRT_Buffer_ToHostBuffer, .src = buffer->handle, .host_layout = &row_major, .dst = elements,
              .dst_size = (size_t)buffer->bytes);
  SY_TRY(SY_CALL(buffer->device->api, PJRT_Buffer_ToHostBuffer, &args));
  *done = args.event;
  return NULL;
}

static sy_error *(*_Atomic download_check)(void);

void sy_set_download_check(sy_error *(*check)(void)) { download_check = check; }

sy_error *sy_buffer_download(const sy_buffer *buffer, void *elements, sy_transfer **out) {
  SY_TRY(sy_device_check(buffer->device));
  sy_error *(*check)(void) = download_check;
  if (check) SY_TRY(check());
  sy_transfer *transfer = malloc(sizeof *transfer);
  if (!transfer) return sy_out_of_memory();
  *transfer = (sy_transfer){.device = buffer->device,
                            .suspects = buffer->suspects,
                            .ticket = sy_queue_ticket(&buffer->device->queue),
                            .bytes = buffer->bytes,
                            .start = sy_current_observer() ? sy_now() : 0};
  sy_error *error = sy_buffer_start_copy(buffer, elements, &transfer->done);
  if (error && !buffer->failure) {
    free(transfer);
    return error;
  }
  transfer->lost = error;
  sy_counter_bump(SY_COUNT_DOWNLOADS);
  *out = transfer;
  return NULL;
}

sy_error *sy_transfer_finish(sy_transfer *transfer) {
  sy_transfer copy = *transfer;
  free(transfer);
  if (!sy_client_alive(copy.device->client)) {
    sy_error_release(copy.lost);
    return sy_client_gone();
  }
  sy_error *error = copy.lost ? copy.lost : sy_event_finish(copy.device->api, copy.done);
  report_copy("download", copy.bytes, copy.start);
  sy_queue_wait(&copy.device->queue, copy.ticket);
  sy_error *earlier = sy_queue_take_failure(&copy.device->queue, copy.suspects);
  if (!earlier) return error;
  sy_error_release(error); // most likely a consequence
  return earlier;
}

// The flag's copy to the host joins the queue, so whoever waits for the device sees it in turn.
static sy_error *queue_flag(sy_device *device, sy_buffer *flag, sy_code code, const char *message) {
  SY_TRY(sy_device_check(device));
  if (flag->device != device || flag->type.dtype != SY_BOOL || flag->bytes != 1) {
    return sy_errorf(SY_INVALID, "a watched flag must be a single bool on the device");
  }
  size_t bytes = strlen(message) + 1;
  sy_pending *entry = calloc(1, sizeof *entry + bytes);
  if (!entry) return sy_out_of_memory();
  entry->code = code;
  memcpy(entry->message, message, bytes);
  if (device->backlog.length && sy_backlog_add_flag(flag, entry)) return NULL;
  sy_error *error = sy_buffer_start_copy(flag, &entry->raised, &entry->event);
  if (error) {
    free(entry);
    return error;
  }
  sy_queue_add(&device->queue, entry);
  sy_queue_poll(&device->queue);
  return NULL;
}

sy_error *sy_device_watch(sy_device *device, sy_buffer *flag, sy_code code, const char *message) {
  sy_error *error = queue_flag(device, flag, code, message);
  sy_buffer_release(flag);
  return error;
}

void sy_buffer_suspect(sy_buffer *buffer) { buffer->suspects |= UINT64_C(1) << sy_queue_caller(); }

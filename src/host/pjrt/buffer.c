// Buffers: their memory and what they say about themselves. All are dense and row-major.
#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "host/pjrt/packed.h"
#include "host/pjrt/rehearsal.h"
#include "host/pjrt/zero_copy.h"

PJRT_Buffer *sy_host_buffer_new(PJRT_Device *device, const sy_type *type, int64_t bytes) {
  PJRT_Buffer *buffer = malloc(sizeof *buffer);
  if (buffer)
    *buffer =
        (PJRT_Buffer){.device = device, .bytes = bytes, .footprint = sy_rehearsed_bytes(device, type), .type = *type};
  return buffer;
}

bool sy_host_buffer_allocate(PJRT_Buffer *buffer) {
  PJRT_Device *device = buffer->device;
  buffer->extent = sy_client_allocate(device->client, buffer->bytes);
  if (!buffer->extent) return false;
  device->in_use += buffer->footprint;
  device->peak_in_use = sy_max64(device->peak_in_use, device->in_use);
  device->largest_allocation = sy_max64(device->largest_allocation, buffer->footprint);
  device->allocations++;
  return true;
}

void sy_host_buffer_vacate(PJRT_Buffer *buffer) {
  sy_forget_packed_weights(buffer);
  if (!buffer->extent) return;
  sy_stream *stream = sy_stream_of(buffer->device);
  if (sy_is_zero_copy(buffer->extent)) {
    sy_zero_copy_end(stream, buffer->extent);
  } else {
    sy_heap_free(&stream->heap, buffer->extent, sy_stream_completed(stream));
    buffer->device->in_use -= buffer->footprint;
  }
  buffer->extent = NULL;
}

sy_error *sy_host_exhausted(sy_stream *stream, const char *what, int64_t bytes) {
  const PJRT_Client *client = (const PJRT_Client *)((char *)stream - offsetof(PJRT_Client, stream));
  const char *note = client->settings.chip ? ". That is this machine's limit: the rehearsed chip still has room, and "
                                             "`systolic inspect` can estimate the rest without the memory"
                                           : "";
  return sy_errorf(SY_EXHAUSTED,
                   "out of memory: cannot allocate %" PRId64 " bytes for %s, with %" PRId64 " of %" PRId64
                   " in use and %" PRId64 " free in the system%s",
                   bytes, what, stream->heap.in_use, sy_heap_limit(&stream->heap), sy_system_memory_available(), note);
}

// Takes the stream's lock, or returns false in a forked child. XLA's client aborts if deleting a buffer or asking about
// its state fails, so in a child those calls succeed without touching the stream.
static bool enter(const PJRT_Buffer *buffer) {
  sy_error *error = sy_stream_enter(sy_stream_of(buffer->device));
  bool entered = !error;
  sy_error_release(error);
  return entered;
}

static void delete_buffer(PJRT_Buffer *buffer) {
  if (!enter(buffer)) return;
  sy_host_buffer_vacate(buffer);
  sy_stream_leave(sy_stream_of(buffer->device));
}

sy_error *sy_host_buffer_destroy(PJRT_Buffer_Destroy_Args *args) {
  if (args->buffer) delete_buffer(args->buffer);
  free(args->buffer);
  return NULL;
}

sy_error *sy_host_buffer_delete(PJRT_Buffer_Delete_Args *args) {
  delete_buffer(args->buffer);
  return NULL;
}

sy_error *sy_host_buffer_is_deleted(PJRT_Buffer_IsDeleted_Args *args) {
  bool entered = enter(args->buffer);
  args->is_deleted = !entered || !args->buffer->extent;
  if (entered) sy_stream_leave(sy_stream_of(args->buffer->device));
  return NULL;
}

sy_error *sy_host_buffer_ready_event(PJRT_Buffer_ReadyEvent_Args *args) {
  sy_stream *stream = sy_stream_of(args->buffer->device);
  args->event = &sy_gone_event;
  if (!enter(args->buffer)) return NULL;
  if (args->buffer->extent) args->event = sy_event_for(stream, args->buffer->job);
  sy_stream_leave(stream);
  return NULL;
}

sy_error *sy_host_buffer_address(PJRT_Buffer_UnsafePointer_Args *args) {
  SY_TRY(sy_stream_enter(sy_stream_of(args->buffer->device)));
  const sy_heap_extent *extent = args->buffer->extent;
  if (extent) args->buffer_pointer = (uintptr_t)extent->data;
  sy_stream_leave(sy_stream_of(args->buffer->device));
  return extent ? NULL : sy_errorf(SY_INVALID, "the buffer has been deleted or donated");
}

sy_error *sy_host_buffer_element_type(PJRT_Buffer_ElementType_Args *args) {
  args->type = sy_dtype_to_pjrt(args->buffer->type.dtype);
  return NULL;
}

sy_error *sy_host_buffer_dimensions(PJRT_Buffer_Dimensions_Args *args) {
  args->dims = args->buffer->type.dims;
  args->num_dims = (size_t)args->buffer->type.rank;
  return NULL;
}

sy_error *sy_host_buffer_unpadded_dimensions(PJRT_Buffer_UnpaddedDimensions_Args *args) {
  args->unpadded_dims = args->buffer->type.dims;
  args->num_dims = (size_t)args->buffer->type.rank;
  return NULL;
}

sy_error *sy_host_buffer_dynamic_dimensions(PJRT_Buffer_DynamicDimensionIndices_Args *args) {
  args->dynamic_dim_indices = NULL;
  args->num_dynamic_dims = 0;
  return NULL;
}

sy_error *sy_host_buffer_layout(PJRT_Buffer_GetMemoryLayout_Args *args) {
  static const int64_t descending[] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
  _Static_assert(SY_COUNT(descending) == SY_MAX_RANK, "one entry for each dimension");
  int rank = args->buffer->type.rank;
  args->layout = (PJRT_Buffer_MemoryLayout){.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
                                            .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                                                      .minor_to_major = descending + SY_MAX_RANK - rank,
                                                      .minor_to_major_size = (size_t)rank},
                                            .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  return NULL;
}

sy_error *sy_host_buffer_size(PJRT_Buffer_OnDeviceSizeInBytes_Args *args) {
  args->on_device_size_in_bytes = (size_t)args->buffer->footprint;
  return NULL;
}

sy_error *sy_host_buffer_device(PJRT_Buffer_Device_Args *args) {
  args->device = args->buffer->device;
  return NULL;
}

sy_error *sy_host_buffer_memory(PJRT_Buffer_Memory_Args *args) {
  args->memory = &args->buffer->device->memory;
  return NULL;
}

// A client that is told yes would read the memory in place, under an external reference. That is not safe here, because
// memory is reused in queue order.
sy_error *sy_host_buffer_is_on_cpu(PJRT_Buffer_IsOnCpu_Args *args) {
  args->is_on_cpu = false;
  return NULL;
}

sy_error *sy_host_check_argument(const PJRT_Buffer *buffer, int index, const PJRT_Device *device, sy_dtype dtype,
                                 int64_t bytes) {
  if (!buffer || !buffer->extent) return sy_errorf(SY_INVALID, "argument %d has been deleted or donated", index);
  if (buffer->device != device) {
    return sy_errorf(SY_INVALID, "argument %d is on device %d, and the program runs on device %d", index,
                     buffer->device->description.id, device->description.id);
  }
  if (buffer->type.dtype == dtype && buffer->bytes == bytes) return NULL;
  return sy_errorf(SY_INVALID, "argument %d has %" PRId64 " elements of %s, and the program takes %" PRId64 " of %s",
                   index, sy_type_count(&buffer->type), sy_dtypes[buffer->type.dtype].name,
                   bytes / sy_dtype_bytes(dtype), sy_dtypes[dtype].name);
}

// Copies from the host, to the host and between devices.
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "host/pjrt/rehearsal.h"
#include "host/pjrt/zero_copy.h"

// Up to this size, an upload into memory that queued work still uses goes through the queue. A larger one waits
// first, though not for long, since nothing can interrupt its caller.
enum { SMALL_TRANSFER = 256 << 10, LONGEST_WAIT = 400 * SY_MILLISECOND };

typedef struct transfer {
  sy_job job;
  sy_copy copy;
  char *to;
  const char *from;
  _Alignas(SY_LARGEST_ELEMENT) char staged[];
} transfer;

static void run_transfer(sy_job *job, const sy_machine *machine) {
  const transfer *t = (const transfer *)job;
  sy_copy_run(machine, &t->copy, t->to, t->from);
}

static sy_copy dense_copy(int64_t bytes) { return (sy_copy){1, 1, {bytes}, {1}, {1}}; }

static sy_error *enqueue(sy_stream *stream, const sy_copy *copy, char *to, const char *from, uint64_t *job) {
  transfer *t = malloc(sizeof *t);
  if (!t) return sy_out_of_memory();
  *t = (transfer){{run_transfer, NULL}, *copy, to, from};
  *job = sy_stream_submit(stream, &t->job);
  return NULL;
}

static void copy_here(const sy_stream *stream, const sy_copy *copy, char *to, const char *from) {
  sy_copy_run(&(sy_machine){stream->machine.kernels, NULL}, copy, to, from);
}

static sy_error *read_type(const PJRT_Client_BufferFromHostBuffer_Args *args, sy_type *type, int64_t *bytes) {
  *type = (sy_type){.dtype = sy_dtype_from_pjrt(args->type), .rank = (int)args->num_dims};
  if (type->dtype == SY_DTYPE_COUNT) {
    return sy_errorf(SY_UNIMPLEMENTED, "the host plugin has no PJRT_Buffer_Type %d", (int)args->type);
  }
  if (args->num_dims > SY_MAX_RANK) {
    return sy_errorf(SY_INVALID, "an array has at most %d dimensions, not %zu", SY_MAX_RANK, args->num_dims);
  }
  int64_t bound = sy_dtype_bytes(type->dtype);
  for (int d = 0; d < type->rank; d++) {
    type->dims[d] = args->dims[d];
    if (args->dims[d] < 0 || __builtin_mul_overflow(bound, sy_max64(1, args->dims[d]), &bound)) {
      return sy_errorf(SY_INVALID, "dimension %d cannot have size %" PRId64, d, args->dims[d]);
    }
  }
  *bytes = sy_type_bytes(type);
  return NULL;
}

// A copy between a dense array and one on the host, whose strides are in bytes and need not be whole elements.
static sy_error *strided_copy(const sy_type *type, const int64_t *byte_strides, bool uploading, sy_copy *copy) {
  int width = sy_dtype_bytes(type->dtype), unit = width;
  for (int d = 0; d < type->rank; d++) {
    if (type->dims[d] > 1 && byte_strides[d] % width) unit = 1;
  }
  *copy = (sy_copy){.element_bytes = unit, .rank = type->rank + (unit < width)};
  if (copy->rank > SY_MAX_RANK) return sy_errorf(SY_UNIMPLEMENTED, "too many dimensions for strides within elements");
  int64_t *host = uploading ? copy->from_strides : copy->to_strides;
  int64_t *dense = uploading ? copy->to_strides : copy->from_strides;
  int64_t stride = 1;
  for (int d = copy->rank - 1; d >= 0; d--) {
    copy->sizes[d] = d < type->rank ? type->dims[d] : width;
    host[d] = d < type->rank ? byte_strides[d] / unit : 1;
    dense[d] = stride;
    stride *= copy->sizes[d];
  }
  sy_copy_simplify(copy);
  return NULL;
}

// The strides of an untiled layout that orders the dimensions in some way.
static sy_error *layout_strides(const PJRT_Buffer_MemoryLayout *layout, const sy_type *type, int64_t *byte_strides) {
  if (layout->type != PJRT_Buffer_MemoryLayout_Type_Tiled || layout->tiled.num_tiles) {
    return sy_errorf(SY_UNIMPLEMENTED, "the host plugin takes a layout only as an order of dimensions, with no tiles");
  }
  unsigned seen = 0;
  int64_t stride = sy_dtype_bytes(type->dtype);
  for (size_t i = 0; i < layout->tiled.minor_to_major_size; i++) {
    int64_t d = layout->tiled.minor_to_major[i];
    if (d < 0 || d >= type->rank || (seen >> d & 1)) return sy_errorf(SY_INVALID, "the layout has a bad dimension");
    seen |= 1U << d;
    byte_strides[d] = stride;
    stride *= type->dims[d];
  }
  return seen + 1 == 1U << type->rank ? NULL : sy_errorf(SY_INVALID, "the layout leaves out a dimension");
}

static sy_error *check_device_layout(const PJRT_Buffer_MemoryLayout *layout, const sy_type *type) {
  int64_t strides[SY_MAX_RANK];
  SY_TRY(layout_strides(layout, type, strides));
  for (int i = 0; i < type->rank; i++) {
    if (layout->tiled.minor_to_major[i] != type->rank - 1 - i) {
      return sy_errorf(SY_UNIMPLEMENTED, "the host plugin keeps buffers only in row-major order");
    }
  }
  return NULL;
}

// Sets *done if the elements have been taken. Otherwise the buffer's memory is ready for the host to write.
static sy_error *prepare_upload(PJRT_Buffer *buffer, const sy_copy *copy, const char *from, bool *done) {
  sy_stream *stream = sy_stream_of(buffer->device);
  SY_TRY(sy_rehearse_buffer(buffer));
  if (!sy_host_buffer_allocate(buffer)) return sy_host_exhausted(stream, "a new buffer", buffer->bytes);
  *done = buffer->bytes == 0;
  if (*done || buffer->extent->fence <= sy_stream_completed(stream)) return NULL;
  if (buffer->bytes > SMALL_TRANSFER && sy_stream_wait_for(stream, buffer->extent->fence, LONGEST_WAIT)) return NULL;
  bool affordable = buffer->bytes <= SMALL_TRANSFER || buffer->bytes < sy_system_memory_available() / 4;
  transfer *t = affordable ? malloc(sizeof *t + (size_t)buffer->bytes) : NULL;
  if (!t) {
    sy_stream_wait(stream, buffer->extent->fence);
    return NULL;
  }
  *t = (transfer){{run_transfer, NULL}, dense_copy(buffer->bytes), buffer->extent->data, t->staged};
  copy_here(stream, copy, t->staged, from);
  buffer->job = buffer->extent->fence = sy_stream_submit(stream, &t->job);
  *done = true;
  return NULL;
}

// Kernels count on the heap's alignment, and less than a page is cheaper to copy. A rehearsed chip has
// memory of its own.
static bool can_borrow(const PJRT_Client_BufferFromHostBuffer_Args *args, const sy_copy *copy, int64_t bytes) {
  enum { ALIGNMENT = 64, PAGE = 4096 };
  return args->host_buffer_semantics == PJRT_HostBufferSemantics_kImmutableZeroCopy && bytes >= PAGE &&
         (uintptr_t)args->data % ALIGNMENT == 0 && copy->rank == 1 && copy->from_strides[0] == 1;
}

sy_error *sy_host_upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
  PJRT_Device *device = args->memory ? args->memory->device : args->device;
  if (!device) return sy_errorf(SY_INVALID, "a new buffer needs a device or a memory");
  sy_type type;
  int64_t bytes = 0;
  SY_TRY(read_type(args, &type, &bytes));
  if (args->device_layout) SY_TRY(check_device_layout(args->device_layout, &type));
  if (args->num_byte_strides && args->num_byte_strides != args->num_dims) {
    return sy_errorf(SY_INVALID, "%zu strides were given for %zu dimensions", args->num_byte_strides, args->num_dims);
  }
  sy_copy copy = dense_copy(bytes);
  if (args->num_byte_strides && bytes) SY_TRY(strided_copy(&type, args->byte_strides, true, &copy));

  sy_stream *stream = sy_stream_of(device);
  SY_TRY(sy_stream_enter(stream));
  PJRT_Buffer *buffer = sy_host_buffer_new(device, &type, bytes);
  PJRT_Event *taken = &sy_ready_event;
  bool done = !device->client->settings.chip && !device->client->copies_uploads && can_borrow(args, &copy, bytes);
  sy_error *error = !buffer ? sy_out_of_memory()
                    : done  ? sy_zero_copy_begin(buffer, args->data, &taken)
                            : prepare_upload(buffer, &copy, args->data, &done);
  sy_stream_leave(stream);
  if (error) {
    free(buffer);
    return error;
  }
  if (!done) copy_here(stream, &copy, buffer->extent->data, args->data);
  args->buffer = buffer;
  args->done_with_host_buffer = taken;
  return NULL;
}

// A small copy of a finished buffer is made at once. Any other takes its turn, which keeps it ahead of later writes.
static sy_error *start_download(PJRT_Buffer *buffer, const sy_copy *copy, char *to, PJRT_Event **event) {
  sy_stream *stream = sy_stream_of(buffer->device);
  if (!buffer->extent) return sy_errorf(SY_INVALID, "the buffer has been deleted or donated");
  *event = &sy_ready_event;
  if (buffer->bytes == 0) return NULL;
  if (buffer->bytes <= SMALL_TRANSFER && buffer->job <= sy_stream_completed(stream)) {
    copy_here(stream, copy, to, buffer->extent->data);
    return NULL;
  }
  SY_TRY(enqueue(stream, copy, to, buffer->extent->data, &buffer->extent->fence));
  *event = sy_event_for(stream, buffer->extent->fence);
  return NULL;
}

sy_error *sy_host_download(PJRT_Buffer_ToHostBuffer_Args *args) {
  PJRT_Buffer *buffer = args->src;
  if (!args->dst) {
    args->dst_size = (size_t)buffer->bytes;
    args->event = NULL;
    return NULL;
  }
  if (args->dst_size < (size_t)buffer->bytes) {
    return sy_errorf(SY_INVALID, "a buffer of %" PRId64 " bytes does not fit into %zu", buffer->bytes, args->dst_size);
  }
  sy_copy copy = dense_copy(buffer->bytes);
  if (args->host_layout && buffer->bytes) {
    int64_t strides[SY_MAX_RANK] = {0};
    SY_TRY(layout_strides(args->host_layout, &buffer->type, strides));
    SY_TRY(strided_copy(&buffer->type, strides, false, &copy));
  }
  SY_TRY(sy_stream_enter(sy_stream_of(buffer->device)));
  sy_error *error = start_download(buffer, &copy, args->dst, &args->event);
  sy_stream_leave(sy_stream_of(buffer->device));
  return error;
}

static sy_error *start_copy(PJRT_Buffer *from, PJRT_Buffer *to) {
  sy_stream *stream = sy_stream_of(from->device);
  if (!from->extent) return sy_errorf(SY_INVALID, "the buffer has been deleted or donated");
  SY_TRY(sy_rehearse_buffer(to));
  if (!sy_host_buffer_allocate(to)) return sy_host_exhausted(stream, "a copy of a buffer", to->bytes);
  if (to->bytes == 0) return NULL;
  sy_copy copy = dense_copy(to->bytes);
  sy_error *error = enqueue(stream, &copy, to->extent->data, from->extent->data, &to->job);
  if (error) {
    sy_host_buffer_vacate(to);
    return error;
  }
  from->extent->fence = to->extent->fence = to->job;
  return NULL;
}

static sy_error *copy_buffer(PJRT_Buffer *from, PJRT_Device *device, PJRT_Buffer **out) {
  if (device->client != from->device->client) return sy_errorf(SY_INVALID, "the device belongs to another client");
  SY_TRY(sy_stream_enter(sy_stream_of(device)));
  PJRT_Buffer *to = sy_host_buffer_new(device, &from->type, from->bytes);
  sy_error *error = to ? start_copy(from, to) : sy_out_of_memory();
  sy_stream_leave(sy_stream_of(device));
  if (error) {
    free(to);
    return error;
  }
  *out = to;
  return NULL;
}

sy_error *sy_host_copy_to_device(PJRT_Buffer_CopyToDevice_Args *args) {
  return copy_buffer(args->buffer, args->dst_device, &args->dst_buffer);
}

sy_error *sy_host_copy_to_memory(PJRT_Buffer_CopyToMemory_Args *args) {
  return copy_buffer(args->buffer, args->dst_memory->device, &args->dst_buffer);
}

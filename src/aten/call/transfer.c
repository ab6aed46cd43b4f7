// Moving elements between the host and cells, and from one cell to another.
#include "aten/call/transfer.h"
#include "aten/launch/launch.h"
#include "aten/program/lowering.h"
#include "aten/record/deferred.h"
#include "aten/tensor/cell.h"
#include "aten/tensor/view.h"
#include "ir/algorithms/nodes.h"

static void lower_pack(sy_lowering *l, const sy_arg *a) {
  sy_list order = sy_storage_order(&a[0].tensor);
  sy_yield(l, sy_flatten(sy_permute(sy_read(l, &a[0]), SY_VIEW(order))));
}

sy_error *sy_pack_view(sy_context *context, const sy_tensor *tensor, sy_cell **out) {
  sy_list sizes = sy_distinct_sizes(tensor);
  sy_arg arg = sy_tensor_arg(tensor, false);
  arg.tensor.sizes = sizes.v;
  sy_results results;
  SY_TRY(sy_run_internal(context, "pack_view", lower_pack, 1, &arg, &results));
  *out = results.items[0].cell;
  return NULL;
}

sy_error *sy_aten_pack(sy_context *context, const sy_tensor *tensor, sy_cell **out) {
  SY_TRY(sy_context_enter(context));
  sy_error *error = sy_flush_cell(context, tensor->cell);
  if (!error) error = sy_pack_view(context, tensor, out);
  pthread_mutex_unlock(&context->lock);
  return error;
}

// A tensor that is viewed as real. A complex one gains a last dimension of size 2.
typedef struct real_tensor {
  sy_tensor tensor;
  int64_t sizes[SY_MAX_RANK], strides[SY_MAX_RANK];
  sy_view_geometry view;
} real_tensor;

static sy_error *as_real(const sy_tensor *tensor, real_tensor *out) {
  bool pairs = sy_is_complex(tensor->dtype);
  SY_TRY(sy_rank_check(tensor->rank + pairs));
  out->tensor = *tensor;
  if (pairs) {
    for (int d = 0; d < tensor->rank; d++) {
      out->sizes[d] = tensor->sizes[d];
      out->strides[d] = 2 * tensor->strides[d];
    }
    out->sizes[tensor->rank] = 2;
    out->strides[tensor->rank] = 1;
    sy_dtype part = sy_part_dtype(tensor->dtype);
    out->tensor = (sy_tensor){tensor->cell, out->sizes, out->strides, 2 * tensor->offset, tensor->rank + 1, part};
  }
  return sy_view_analyze(&out->tensor, &out->view);
}

static void lower_unpack(sy_lowering *l, const sy_arg *a) { sy_write_arg(l, &a[0], sy_read(l, &a[1])); }

sy_error *sy_write_view(sy_context *context, const sy_tensor *to, const sy_tensor *from) {
  sy_arg args[] = {sy_tensor_arg(to, true), sy_tensor_arg(from, false)};
  sy_results none;
  return sy_run_internal(context, "unpack_view", lower_unpack, 2, args, &none);
}

// Moves uploaded elements into their tensor. The caller releases the buffer that is left in `staged`, if any.
static sy_error *place(sy_context *context, const real_tensor *real, sy_cell *staged) {
  if (!real->tensor.cell->lost) SY_TRY(sy_flush_cell(context, real->tensor.cell)); // a lost cell can be filled anew
  if (real->view.kind == SY_VIEW_WHOLE) {
    sy_cell_replace(real->tensor.cell, staged->buffer);
    staged->buffer = NULL;
    return NULL;
  }
  int64_t strides[SY_MAX_RANK];
  sy_packed_strides(&real->tensor, strides);
  sy_tensor source = {staged, real->tensor.sizes, strides, 0, real->tensor.rank, real->tensor.dtype};
  return sy_write_view(context, &real->tensor, &source);
}

sy_error *sy_aten_upload(sy_context *context, const sy_tensor *tensor, const void *packed) {
  real_tensor real;
  SY_TRY(as_real(tensor, &real));
  if (real.view.kind == SY_VIEW_EMPTY) return NULL;
  sy_list order = sy_storage_order(&real.tensor), sizes = sy_distinct_sizes(&real.tensor);
  sy_type type = {.dtype = real.tensor.dtype, .rank = order.n};
  for (int i = 0; i < order.n; i++) type.dims[i] = sizes.v[order.v[i]];
  sy_cell staged = {.bytes = sy_type_bytes(&type)};
  SY_TRY(sy_device_pace(context->device));
  SY_TRY(sy_buffer_upload(context->device, &type, packed, &staged.buffer));
  pthread_mutex_lock(&context->lock);
  sy_error *error = place(context, &real, &staged);
  pthread_mutex_unlock(&context->lock);
  sy_buffer_release(staged.buffer);
  return error;
}

static sy_error *start_download(sy_context *context, const real_tensor *real, void *packed, sy_transfer **out) {
  SY_TRY(sy_flush_cell(context, real->tensor.cell));
  if (!real->tensor.cell->buffer) {
    memset(packed, 0, (size_t)(real->view.count * sy_dtype_bytes(real->tensor.dtype)));
    return NULL;
  }
  if (real->view.kind == SY_VIEW_WHOLE) return sy_buffer_download(real->tensor.cell->buffer, packed, out);
  sy_cell *cell = NULL;
  SY_TRY(sy_pack_view(context, &real->tensor, &cell));
  sy_error *error = sy_buffer_download(cell->buffer, packed, out);
  sy_cell_release(cell);
  return error;
}

sy_error *sy_aten_download(sy_context *context, const sy_tensor *tensor, void *packed) {
  real_tensor real;
  SY_TRY(as_real(tensor, &real));
  if (real.view.kind == SY_VIEW_EMPTY) return NULL;
  SY_TRY(sy_context_flush(context));       // so that a read reports the mistakes of every call before it
  SY_TRY(sy_device_wait(context->device)); // first, since a copy that has begun cannot be abandoned
  sy_transfer *transfer = NULL;
  pthread_mutex_lock(&context->lock);
  sy_error *error = start_download(context, &real, packed, &transfer);
  pthread_mutex_unlock(&context->lock);
  return transfer ? sy_transfer_finish(transfer) : error;
}

static void lower_resize(sy_lowering *l, const sy_arg *a) {
  sy_node *old = sy_read(l, &a[0]);
  sy_node *zero = sy_splat_int(sy_main(l), old->type.dtype, SY_NO_INTS, 0);
  sy_yield(l, sy_pad(old, zero, SY_INTS(0), SY_INTS(a[1].integer - a[0].tensor.sizes[0]), SY_NO_INTS));
}

static sy_error *resize(sy_context *context, sy_cell *cell, int64_t bytes, sy_cell **out) {
  SY_TRY(sy_flush_cell(context, cell));
  if (!cell->buffer || bytes == 0) return sy_cell_create(bytes, out);
  sy_dtype dtype = bytes % sy_dtype_bytes(cell->buffer->type.dtype) ? SY_U8 : cell->buffer->type.dtype;
  int64_t length = cell->bytes / sy_dtype_bytes(dtype), stride = 1;
  sy_arg args[] = {sy_tensor_arg(&(sy_tensor){cell, &length, &stride, 0, 1, dtype}, false),
                   {.kind = SY_ARG_INT, .integer = bytes / sy_dtype_bytes(dtype)}};
  sy_results results;
  SY_TRY(sy_run_internal(context, "resize_storage", lower_resize, 2, args, &results));
  *out = results.items[0].cell;
  return NULL;
}

sy_error *sy_aten_resized(sy_context *context, sy_cell *cell, int64_t bytes, sy_cell **out) {
  SY_TRY(sy_context_enter(context));
  sy_error *error = resize(context, cell, bytes, out);
  pthread_mutex_unlock(&context->lock);
  return error;
}

static void lower_copy(sy_lowering *l, const sy_arg *a) { sy_yield(l, sy_read(l, &a[0])); }

sy_error *sy_copy_view(sy_context *context, const sy_tensor *tensor, sy_cell **out) {
  sy_arg arg = sy_tensor_arg(tensor, false);
  sy_results results;
  SY_TRY(sy_run_internal(context, "copy_view", lower_copy, 1, &arg, &results));
  *out = results.items[0].cell;
  return NULL;
}

static sy_error *snapshot(sy_context *context, const sy_tensor *tensor, sy_cell **out) {
  SY_TRY(sy_flush_cell(context, tensor->cell));
  if (sy_is_dense(tensor)) {
    SY_TRY(sy_cell_create(tensor->cell->bytes, out));
    if (tensor->cell->buffer) (*out)->buffer = sy_buffer_share(tensor->cell->buffer);
    return NULL;
  }
  return sy_copy_view(context, tensor, out);
}

sy_error *sy_aten_snapshot(sy_context *context, const sy_tensor *tensor, sy_cell **out) {
  SY_TRY(sy_rank_check(tensor->rank));
  SY_TRY(sy_context_enter(context));
  sy_error *error = snapshot(context, tensor, out);
  pthread_mutex_unlock(&context->lock);
  return error;
}

sy_error *sy_aten_borrow(sy_context *context, const sy_type *type, const void *elements, void (*release)(void *owner),
                         void *owner, sy_cell **out) {
  sy_type stored = sy_stored_type(type);
  sy_buffer *buffer = NULL;
  SY_TRY(sy_buffer_borrow(context->device, &stored, elements, release, owner, &buffer));
  sy_error *error = sy_cell_create(buffer->bytes, out);
  if (error) sy_buffer_release(buffer);
  if (!error) (*out)->buffer = buffer;
  return error;
}

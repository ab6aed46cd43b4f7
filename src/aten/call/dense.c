#include "aten/call/dense.h"

#include "aten/program/lowering.h"
#include "aten/record/context.h"
#include "aten/tensor/cell.h"

sy_type sy_stored_type(const sy_type *type) {
  sy_type stored = *type;
  stored.dtype = sy_part_dtype(type->dtype);
  if (sy_is_complex(type->dtype)) stored.dims[stored.rank++] = 2;
  return stored;
}

sy_type sy_tensor_type(const sy_tensor *tensor) {
  sy_type type = {.dtype = tensor->dtype, .rank = tensor->rank};
  for (int d = 0; d < tensor->rank; d++) type.dims[d] = tensor->sizes[d];
  return type;
}

sy_tensor sy_dense_tensor(sy_cell *cell, const sy_type *type, int64_t *strides) {
  sy_list order = sy_range(0, type->rank);
  sy_dense_strides((sy_ints){type->rank, type->dims}, SY_VIEW(order), strides);
  return (sy_tensor){cell, type->dims, strides, 0, type->rank, type->dtype};
}

bool sy_is_dense(const sy_tensor *tensor) {
  return sy_numel(tensor) * sy_dtype_bytes(tensor->dtype) == tensor->cell->bytes && sy_is_contiguous(tensor);
}

static void lower_copy(sy_lowering *l, const sy_arg *a) { sy_yield(l, sy_read(l, &a[0])); }

static sy_error *snapshot(sy_context *context, const sy_tensor *tensor, sy_cell **out) {
  SY_TRY(sy_settle(context, tensor->cell));
  if (sy_is_dense(tensor)) {
    SY_TRY(sy_cell_create(tensor->cell->bytes, out));
    if (tensor->cell->buffer) (*out)->buffer = sy_buffer_share(tensor->cell->buffer);
    return NULL;
  }
  sy_arg arg = {.kind = SY_ARG_TENSOR, .tensor = *tensor};
  sy_results results;
  SY_TRY(sy_run_own(context, "copy_view", lower_copy, 1, &arg, &results));
  *out = results.items[0].cell;
  return NULL;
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

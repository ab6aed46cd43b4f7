#include "aten/tensor/view.h"

#include <inttypes.h>

#include "aten/tensor/cell.h"
#include "aten/tensor/layout.h"

sy_error *sy_rank_check(int64_t rank) {
  if (rank <= SY_MAX_TENSOR_RANK) return NULL;
  return sy_errorf(SY_FAILED_PRECONDITION, "a tensor on the tpu has at most %d dimensions, or %d if it is complex",
                   SY_MAX_TENSOR_RANK, SY_MAX_TENSOR_RANK - 1);
}

static int64_t gcd(int64_t a, int64_t b) {
  while (b) {
    int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static void find_axes(const sy_tensor *tensor, sy_view_geometry *view) {
  sy_list order = sy_storage_order(tensor);
  view->naxes = 0;
  view->count = 1;
  for (int i = 0; i < order.n; i++) {
    int64_t size = tensor->sizes[order.v[i]], stride = tensor->strides[order.v[i]];
    if (size == 1 || stride == 0) continue;
    view->count *= size;
    if (view->naxes && view->axes[view->naxes - 1].stride == size * stride) size *= view->axes[--view->naxes].size;
    view->axes[view->naxes++] = (sy_view_axis){.size = size, .stride = stride};
  }
}

// Tries to factor `length` into one extent for each axis, such that moving along an axis never carries into the axis
// before it.
static bool fit_grid(sy_view_geometry *view, int64_t length, int64_t offset) {
  for (int i = 0; i < view->naxes; i++) {
    sy_view_axis *axis = &view->axes[i];
    axis->unit = gcd(length, axis->stride);
    axis->extent = length / axis->unit;
    if (offset + (axis->size - 1) * axis->stride >= length) return false;
    length = axis->unit;
    offset %= length;
  }
  if (length > 1) view->axes[view->naxes++] = (sy_view_axis){.size = 1, .stride = 1, .extent = length, .unit = 1};
  return true;
}

sy_error *sy_view_analyze(const sy_tensor *tensor, sy_view_geometry *out) {
  int64_t width = sy_dtype_bytes(tensor->dtype), bytes = tensor->cell->bytes;
  out->window = 0;
  out->count = out->length = sy_numel(tensor);
  out->kind = out->count ? SY_VIEW_WHOLE : SY_VIEW_EMPTY;
  if (!out->count || (out->count * width == bytes && !tensor->offset && sy_is_contiguous(tensor))) return NULL;

  find_axes(tensor, out);
  out->length = bytes / width;
  int64_t last = tensor->offset;
  for (int i = 0; i < out->naxes; i++) last += (out->axes[i].size - 1) * out->axes[i].stride;
  if (last >= out->length) {
    return sy_errorf(SY_FAILED_PRECONDITION, "the tensor needs %" PRId64 " bytes of storage, but has only %" PRId64,
                     (last + 1) * width, bytes);
  }
  if (out->count * width == bytes && out->naxes <= 1) return NULL;

  out->kind = SY_VIEW_GRID;
  if (fit_grid(out, out->length, tensor->offset)) return NULL;
  out->kind = SY_VIEW_WINDOW;
  out->window = sy_min64(out->axes[0].size * out->axes[0].stride, out->length - tensor->offset);
  if (fit_grid(out, out->window, 0)) return NULL;
  out->kind = SY_VIEW_SCATTERED;
  out->window = 0;
  return NULL;
}

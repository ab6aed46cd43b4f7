#include "aten/tensor/layout.h"

bool sy_is_contiguous(const sy_tensor *tensor) {
  int64_t expected = 1;
  for (int d = tensor->rank - 1; d >= 0; d--) {
    if (tensor->sizes[d] != 1 && tensor->strides[d] != expected) return sy_numel(tensor) == 0;
    expected *= tensor->sizes[d];
  }
  return true;
}

sy_list sy_format_order(int rank, bool channels_last) {
  if (!channels_last || rank < 3) return sy_range(0, rank);
  sy_list order = sy_all_but(rank, 1);
  sy_push(&order, 1);
  return order;
}

bool sy_is_channels_last(const sy_tensor *tensor) {
  if ((tensor->rank != 4 && tensor->rank != 5) || tensor->strides[1] == 0) return false;
  sy_list order = sy_format_order(tensor->rank, true);
  int64_t least = 0;
  for (int i = order.n - 1; i >= 0; i--) {
    int64_t d = order.v[i];
    if (tensor->sizes[d] == 0 || tensor->strides[d] < least) return false;
    if (d == 0 && least == tensor->strides[1]) return false; // N x 1 x 1 x 1 fits both; it counts as contiguous
    least = tensor->strides[d] * tensor->sizes[d];
  }
  return true;
}

sy_list sy_storage_order(const sy_tensor *tensor) {
  sy_list order = sy_range(0, tensor->rank);
  int slots[SY_MAX_RANK], nslots = 0;
  for (int d = 0; d < tensor->rank; d++) {
    if (tensor->sizes[d] == 1 || tensor->strides[d] == 0) continue;
    int i = nslots++;
    slots[i] = d;
    for (; i > 0 && tensor->strides[order.v[slots[i - 1]]] < tensor->strides[d]; i--) {
      order.v[slots[i]] = order.v[slots[i - 1]];
    }
    order.v[slots[i]] = d;
  }
  return order;
}

static int64_t broadcast_stride(const sy_tensor *tensor, sy_ints sizes, int64_t dim) {
  int64_t own = dim - (sizes.n - tensor->rank);
  return own < 0 || tensor->sizes[own] != sizes.v[dim] ? 0 : tensor->strides[own];
}

// Returns a positive number if `inner` belongs outside `outer`, a negative one if it does not, and 0 if no tensor's
// strides tell. The first tensor whose strides tell decides.
static int misplaced(sy_ints sizes, int count, const sy_tensor *const *tensors, int64_t inner, int64_t outer) {
  for (int i = 0; i < count; i++) {
    int64_t a = broadcast_stride(tensors[i], sizes, inner), b = broadcast_stride(tensors[i], sizes, outer);
    if (a == 0 || b == 0) continue;
    if (a != b) return a > b ? 1 : -1;
    if (sizes.v[inner] > sizes.v[outer]) return 1;
  }
  return 0;
}

sy_list sy_pointwise_order(sy_ints sizes, int count, const sy_tensor *const *tensors) {
  sy_list order = sy_range(0, sizes.n);
  bool plain = true;
  for (int i = 0; i < count; i++) {
    plain = plain && sy_ints_equal(sy_sizes(tensors[i]), sizes) && sy_is_contiguous(tensors[i]);
  }
  for (int i = plain ? -1 : order.n - 2; i >= 0; i--) {
    for (int at = i, next = i + 1; next < order.n; next++) {
      int verdict = misplaced(sizes, count, tensors, order.v[next], order.v[at]);
      if (verdict < 0) break;
      if (verdict == 0) continue;
      int64_t dim = order.v[at];
      order.v[at] = order.v[next];
      order.v[next] = dim;
      at = next;
    }
  }
  return order;
}

void sy_dense_strides(sy_ints sizes, sy_ints order, int64_t *strides) {
  int64_t stride = 1;
  for (int i = order.n - 1; i >= 0; i--) {
    strides[order.v[i]] = stride;
    stride *= sy_max64(sizes.v[order.v[i]], 1);
  }
}

sy_list sy_distinct_sizes(const sy_tensor *tensor) {
  sy_list sizes = sy_list_of(sy_sizes(tensor));
  for (int d = 0; d < tensor->rank; d++) {
    if (tensor->strides[d] == 0 && sizes.v[d] > 1) sizes.v[d] = 1;
  }
  return sizes;
}

int64_t sy_packed_strides(const sy_tensor *tensor, int64_t *strides) {
  sy_list sizes = sy_distinct_sizes(tensor), order = sy_storage_order(tensor);
  sy_dense_strides(SY_VIEW(sizes), SY_VIEW(order), strides);
  for (int d = 0; d < tensor->rank; d++) {
    if (sizes.v[d] != tensor->sizes[d]) strides[d] = 0;
  }
  return sy_product(sizes.n, sizes.v);
}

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
  return sy_numel(tensor) * sy_dtype_bytes(tensor->dtype) == sy_cell_bytes(tensor->cell) && sy_is_contiguous(tensor);
}

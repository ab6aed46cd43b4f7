#include "host/core/layout.h"

sy_layout sy_layout_line(int64_t size, int64_t stride) {
  return (sy_layout){.n = size > 1, .sizes = {size}, .strides = {stride}};
}

bool sy_layout_push(sy_layout *layout, int64_t size, int64_t stride) {
  if (size == 1) return true;
  int last = layout->n - 1;
  if (last >= 0 && layout->strides[last] == size * stride) {
    layout->sizes[last] *= size;
    layout->strides[last] = stride;
    return true;
  }
  if (layout->n == SY_MAX_RANK) return false;
  layout->sizes[layout->n] = size;
  layout->strides[layout->n++] = stride;
  return true;
}

bool sy_layout_append(sy_layout *layout, const sy_layout *inner) {
  for (int i = 0; i < inner->n; i++) {
    if (!sy_layout_push(layout, inner->sizes[i], inner->strides[i])) return false;
  }
  return true;
}

bool sy_layout_equal(const sy_layout *a, const sy_layout *b) {
  size_t bytes = (size_t)a->n * sizeof(int64_t);
  return a->n == b->n && !memcmp(a->sizes, b->sizes, bytes) && !memcmp(a->strides, b->strides, bytes);
}

bool sy_layout_is_permutation(const sy_layout *layout) {
  int64_t inner = 1;
  for (int placed = 0; placed < layout->n; placed++) {
    int i = 0;
    while (i < layout->n && layout->strides[i] != inner) i++;
    if (i == layout->n) return false;
    inner *= layout->sizes[i];
  }
  return true;
}

bool sy_layout_split(const sy_layout *layout, sy_ints dims, sy_layout *parts) {
  int factor = -1;
  int64_t left = 1;
  for (int d = 0; d < dims.n; d++) {
    parts[d].n = 0;
    for (int64_t wanted = dims.v[d]; wanted > 1;) {
      if (left == 1) {
        if (++factor >= layout->n) return false;
        left = layout->sizes[factor];
      }
      int64_t taken = sy_min64(wanted, left);
      if (wanted % taken || left % taken) return false;
      wanted /= taken;
      left /= taken;
      sy_layout_push(&parts[d], taken, layout->strides[factor] * left);
    }
  }
  return true;
}

bool sy_layout_fit(const sy_layout *layout, sy_ints dims, int64_t *strides) {
  sy_layout parts[SY_MAX_RANK];
  if (!sy_layout_split(layout, dims, parts)) return false;
  for (int d = dims.n - 1; d >= 0; d--) {
    if (parts[d].n > 1) return false;
    // A dimension of size 1 gets the stride that it would have in a dense array, which kernels look for.
    strides[d] = parts[d].n ? parts[d].strides[0] : d + 1 < dims.n ? strides[d + 1] * dims.v[d + 1] : 1;
  }
  return true;
}

bool sy_layout_refine(const sy_layout *layout, int *rank, int64_t *axes) {
  sy_layout parts[SY_MAX_RANK];
  if (!sy_layout_split(layout, (sy_ints){*rank, axes}, parts)) return false;
  int64_t finer[SY_MAX_RANK];
  int count = 0;
  for (int d = 0; d < *rank; d++) {
    if (count + parts[d].n > SY_MAX_RANK) return false;
    for (int i = 0; i < parts[d].n; i++) finer[count++] = parts[d].sizes[i];
  }
  memcpy(axes, finer, (size_t)count * sizeof *axes);
  *rank = count;
  return true;
}

static int64_t offset_of(const sy_layout *layout, int64_t position) {
  int64_t offset = 0;
  for (int i = layout->n - 1; i >= 0; i--) {
    offset += position % layout->sizes[i] * layout->strides[i];
    position /= layout->sizes[i];
  }
  return offset;
}

bool sy_layout_narrow(sy_layout *layout, int64_t start, int64_t size, int64_t step, int64_t *offset) {
  *offset += offset_of(layout, start);
  int64_t last = start + (size - 1) * step;
  int64_t inner = sy_product(layout->n, layout->sizes);
  sy_layout kept = {0};
  for (int i = 0; i < layout->n; i++) {
    inner /= layout->sizes[i];
    if (start / inner == last / inner) continue; // all lie within one entry of this factor
    if (step % inner == 0) {
      sy_layout_push(&kept, size, step / inner * layout->strides[i]);
      break;
    }
    bool whole_entries = (step == 1 || step == -1) && sy_min64(start, last) % inner == 0 && size % inner == 0;
    if (!whole_entries) return false;
    sy_layout_push(&kept, size / inner, step * layout->strides[i]);
    while (++i < layout->n) sy_layout_push(&kept, layout->sizes[i], step * layout->strides[i]);
  }
  *layout = kept;
  return true;
}

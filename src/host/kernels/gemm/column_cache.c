// The memory starts with the first column of the group in each slot, or -1.
#include "host/kernels/gemm/column_cache.h"

int64_t sy_column_cache_reserve(sy_column_cache *shelf) {
  int64_t used = 0;
  sy_reserve(&used, shelf->slots * (int64_t)sizeof(int64_t));
  shelf->scratch_at = sy_reserve(&used, shelf->producer->scratch_bytes);
  shelf->columns_at = sy_reserve(&used, shelf->slots * shelf->width * shelf->b.column_stride);
  return used;
}

void sy_column_cache_clear(const sy_column_cache *shelf, char *memory) {
  memset(memory, -1, (size_t)shelf->slots * sizeof(int64_t));
}

sy_block sy_column_cache_get(const sy_column_cache *shelf, char *memory, int64_t first) {
  const int64_t slot = first / shelf->width % shelf->slots;
  int64_t *held = (int64_t *)memory + slot;
  char *columns = memory + shelf->columns_at + slot * shelf->width * shelf->b.column_stride;
  sy_block group = shelf->b;
  group.data = columns;
  group.columns = sy_min64(shelf->width, shelf->b.columns - first);
  if (*held != first) {
    shelf->producer->make(shelf->producer->context, first, group.columns, columns, memory + shelf->scratch_at);
  }
  *held = first;
  return group;
}

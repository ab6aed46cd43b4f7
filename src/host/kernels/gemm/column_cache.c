// The cache's memory starts with a tag for each slot: the first column of the group that it holds, or -1.
#include "host/kernels/gemm/column_cache.h"

int64_t sy_column_cache_reserve(sy_column_cache *cache, int64_t producer_bytes) {
  int64_t used = 0;
  sy_reserve(&used, cache->slots * (int64_t)sizeof(int64_t));
  cache->scratch_at = sy_reserve(&used, producer_bytes);
  cache->columns_at = sy_reserve(&used, cache->slots * cache->width * cache->b.column_stride);
  return used;
}

void sy_column_cache_clear(const sy_column_cache *cache, char *memory) {
  memset(memory, -1, (size_t)cache->slots * sizeof(int64_t));
}

sy_block sy_column_cache_get(const sy_column_cache *cache, const sy_producer *producer, char *memory, int64_t first) {
  const int64_t slot = first / cache->width % cache->slots;
  int64_t *tag = (int64_t *)memory + slot;
  char *columns = memory + cache->columns_at + slot * cache->width * cache->b.column_stride;
  sy_block group = cache->b;
  group.data = columns;
  group.columns = sy_min64(cache->width, cache->b.columns - first);
  if (*tag != first) producer->make(producer->context, first, group.columns, columns, memory + cache->scratch_at);
  *tag = first;
  return group;
}

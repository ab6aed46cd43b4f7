// Where one thread keeps the columns that a producer has made, while its task passes along them stretch by stretch.
#pragma once

#include "host/kernels/produced.h"
#include "host/kernels/vector/routines.h"

// Columns are made `width` at a time, and each such group has one slot that it may lie in.
typedef struct sy_column_cache {
  const sy_producer *producer;
  sy_block b; // its data is not used
  int64_t width, slots;
  int64_t scratch_at, columns_at;
} sy_column_cache;

int64_t sy_column_cache_reserve(
    sy_column_cache *shelf); // works out the last two fields, and returns the bytes for each thread
void sy_column_cache_clear(const sy_column_cache *shelf, char *memory);
// All of k, for the columns from `first`, a multiple of the width, to the end of their group.
sy_block sy_column_cache_get(const sy_column_cache *shelf, char *memory, int64_t first);

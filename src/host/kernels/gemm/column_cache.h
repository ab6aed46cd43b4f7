// A thread's cache of the columns of b that a producer has made. A producer makes whole columns, and the driver packs
// them one block of k at a time, so they are kept while a task passes along them.
#pragma once

#include "host/kernels/block.h"

// Columns are made in groups of `width`. The cache is direct-mapped: each group has one slot that it may lie in.
typedef struct sy_column_cache {
  sy_block b; // its data is not used
  int64_t width, slots;
  int64_t scratch_at, columns_at;
} sy_column_cache;

// Works out the last two fields, and returns the bytes that each thread needs.
int64_t sy_column_cache_reserve(sy_column_cache *cache, int64_t producer_bytes);
void sy_column_cache_clear(const sy_column_cache *cache, char *memory);
// All of k, for the group of columns that starts at `first`.
sy_block sy_column_cache_get(const sy_column_cache *cache, const sy_producer *producer, char *memory, int64_t first);

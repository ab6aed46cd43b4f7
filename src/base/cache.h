// A cache from byte strings to pointers that evicts the least recently used entry first. Every cache of programs in
// memory is one of these.
//
// The cache never releases a value: it hands each one back, so that the caller can release it outside any lock. A
// zeroed sy_cache is empty and ready, and an empty one holds no memory. It is not thread-safe.
#pragma once

#include "base/map.h"

typedef struct sy_cache {
  sy_map entries;
  struct sy_cache_entry *oldest, *newest;
  int64_t bytes; // of the values, the keys and the bookkeeping
} sy_cache;

// Zeroed limits evict everything.
typedef struct sy_cache_limits {
  int64_t bytes;
  size_t min_entries; // so many stay even if they exceed `bytes`
  size_t max_entries; // 0 allows any number
} sy_cache_limits;

// Returns the value under a key and marks it as the most recently used, or returns NULL.
void *sy_cache_find(sy_cache *cache, const void *key, size_t key_bytes);
// Adds a value that holds `bytes` of memory, under a key that is not in the cache. The key is copied.
sy_error *sy_cache_put(sy_cache *cache, const void *key, size_t key_bytes, void *value, int64_t bytes);
// Removes and returns the value under a key, or returns NULL.
void *sy_cache_remove(sy_cache *cache, const void *key, size_t key_bytes);
// Removes and returns the least recently used value if the cache exceeds the limits, and otherwise returns NULL.
void *sy_cache_evict(sy_cache *cache, sy_cache_limits limits);

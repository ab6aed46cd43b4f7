#include "base/cache.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct sy_cache_entry {
  struct sy_cache_entry *older, *newer;
  void *value;
  int64_t bytes;
  size_t key_bytes;
  char key[];
} entry;

static void unlink_entry(sy_cache *cache, const entry *e) {
  *(e->older ? &e->older->newer : &cache->oldest) = e->newer;
  *(e->newer ? &e->newer->older : &cache->newest) = e->older;
}

static void link_as_newest(sy_cache *cache, entry *e) {
  e->older = cache->newest;
  e->newer = NULL;
  *(cache->newest ? &cache->newest->newer : &cache->oldest) = e;
  cache->newest = e;
}

void *sy_cache_find(sy_cache *cache, const void *key, size_t key_bytes) {
  entry *e = sy_map_find(&cache->entries, key, key_bytes);
  if (!e) return NULL;
  unlink_entry(cache, e);
  link_as_newest(cache, e);
  return e->value;
}

sy_error *sy_cache_put(sy_cache *cache, const void *key, size_t key_bytes, void *value, int64_t bytes) {
  entry *e = malloc(sizeof *e + key_bytes);
  sy_error *error = e ? sy_map_put(&cache->entries, key, key_bytes, e) : sy_out_of_memory();
  if (!e || error) {
    free(e);
    return error;
  }
  // The entry and the map each hold a copy of the key.
  *e = (entry){.value = value, .bytes = bytes + (int64_t)(sizeof *e + 2 * key_bytes), .key_bytes = key_bytes};
  memcpy(e->key, key, key_bytes);
  link_as_newest(cache, e);
  cache->bytes += e->bytes;
  return NULL;
}

static void *remove_entry(sy_cache *cache, entry *e) {
  void *value = e->value;
  sy_map_remove(&cache->entries, e->key, e->key_bytes);
  if (cache->entries.count == 0) sy_map_clear(&cache->entries, NULL);
  unlink_entry(cache, e);
  cache->bytes -= e->bytes;
  free(e);
  return value;
}

void *sy_cache_remove(sy_cache *cache, const void *key, size_t key_bytes) {
  entry *e = sy_map_find(&cache->entries, key, key_bytes);
  return e ? remove_entry(cache, e) : NULL;
}

void *sy_cache_evict(sy_cache *cache, sy_cache_limits limits) {
  size_t count = cache->entries.count;
  bool too_large = cache->bytes > limits.bytes && count > limits.min_entries;
  bool too_many = limits.max_entries && count > limits.max_entries;
  return too_large || too_many ? remove_entry(cache, cache->oldest) : NULL;
}

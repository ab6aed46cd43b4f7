// A hash map from byte strings to pointers. A zeroed sy_map is empty and ready. Not thread-safe.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct sy_map {
  struct sy_map_slot *slots;
  size_t capacity, count;
} sy_map;

uint64_t sy_hash(const void *data, size_t bytes, uint64_t seed);

void *sy_map_find(const sy_map *map, const void *key, size_t bytes); // NULL when absent
// Copies the key. A value already under it is replaced, and stays the caller's to release.
sy_error *sy_map_put(sy_map *map, const void *key, size_t bytes, void *value);
void sy_map_remove(sy_map *map, const void *key, size_t bytes);
void sy_map_clear(sy_map *map, void (*release)(void *value)); // release may be NULL

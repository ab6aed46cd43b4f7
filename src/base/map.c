#include "base/map.h"

#include <stdlib.h>
#include <string.h>

// Open addressing with linear probing, at most half full. A slot without a key is free.
typedef struct sy_map_slot {
  uint64_t hash;
  void *key;
  size_t bytes;
  void *value;
} slot;

static uint64_t fold(uint64_t a, uint64_t b) {
  __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15U) * (b ^ 0xc2b2ae3d27d4eb4fU);
  return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

uint64_t sy_hash(const void *data, size_t bytes, uint64_t seed) {
  const char *at = data;
  uint64_t hash = fold(seed, bytes), words[2];
  for (; bytes >= 16; at += 16, bytes -= 16) {
    memcpy(words, at, 16);
    hash += fold(words[0], words[1] ^ hash);
  }
  words[0] = words[1] = 0;
  if (bytes >= 8) {
    memcpy(words, at, 8);
    memcpy(words + 1, at + bytes - 8, 8);
  } else {
    for (size_t i = 0; i < bytes; i++) words[0] = words[0] << 8 | (unsigned char)at[i];
  }
  return fold(hash + fold(words[0], words[1] ^ hash), 0);
}

// The slot that has this key, or the free one where it belongs.
static slot *probe(const sy_map *map, uint64_t hash, const void *key, size_t bytes) {
  for (size_t i = hash;; i++) {
    slot *s = &map->slots[i & (map->capacity - 1)];
    if (!s->key || (s->hash == hash && s->bytes == bytes && (!bytes || memcmp(s->key, key, bytes) == 0))) return s;
  }
}

void *sy_map_find(const sy_map *map, const void *key, size_t bytes) {
  return map->count ? probe(map, sy_hash(key, bytes, 0), key, bytes)->value : NULL;
}

static sy_error *grow(sy_map *map) {
  sy_map larger = {.capacity = map->capacity ? 2 * map->capacity : 16, .count = map->count};
  larger.slots = calloc(larger.capacity, sizeof(slot));
  if (!larger.slots) return sy_out_of_memory();
  for (size_t i = 0; i < map->capacity; i++) {
    const slot *s = &map->slots[i];
    if (s->key) *probe(&larger, s->hash, s->key, s->bytes) = *s;
  }
  free(map->slots);
  *map = larger;
  return NULL;
}

sy_error *sy_map_put(sy_map *map, const void *key, size_t bytes, void *value) {
  if (2 * map->count >= map->capacity) SY_TRY(grow(map));
  uint64_t hash = sy_hash(key, bytes, 0);
  slot *s = probe(map, hash, key, bytes);
  if (!s->key) {
    void *copy = malloc(bytes + 1);
    if (!copy) return sy_out_of_memory();
    if (bytes) memcpy(copy, key, bytes);
    *s = (slot){.hash = hash, .key = copy, .bytes = bytes};
    map->count++;
  }
  s->value = value;
  return NULL;
}

void sy_map_remove(sy_map *map, const void *key, size_t bytes) {
  slot *found = map->count ? probe(map, sy_hash(key, bytes, 0), key, bytes) : NULL;
  if (!found || !found->key) return;
  free(found->key);
  map->count--;
  // A lookup stops at a free slot, so each later entry that would be looked for past the gap is moved into it.
  size_t mask = map->capacity - 1, gap = (size_t)(found - map->slots);
  for (size_t i = (gap + 1) & mask; map->slots[i].key; i = (i + 1) & mask) {
    if (((i - map->slots[i].hash) & mask) < ((i - gap) & mask)) continue;
    map->slots[gap] = map->slots[i];
    gap = i;
  }
  map->slots[gap] = (slot){0};
}

void sy_map_clear(sy_map *map, void (*release)(void *value)) {
  for (size_t i = 0; i < map->capacity; i++) {
    if (map->slots[i].key && release) release(map->slots[i].value);
    free(map->slots[i].key);
  }
  free(map->slots);
  *map = (sy_map){0};
}

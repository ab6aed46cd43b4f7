#include "aten/program/cache.h"

static void unlink_recipe(sy_cache *cache, const sy_recipe *recipe) {
  *(recipe->older ? &recipe->older->newer : &cache->oldest) = recipe->newer;
  *(recipe->newer ? &recipe->newer->older : &cache->newest) = recipe->older;
}

static void link_newest(sy_cache *cache, sy_recipe *recipe) {
  recipe->older = cache->newest;
  recipe->newer = NULL;
  *(cache->newest ? &cache->newest->newer : &cache->oldest) = recipe;
  cache->newest = recipe;
}

static void evict(sy_cache *cache, sy_recipe *recipe) {
  sy_map_remove(&cache->map, recipe->key, recipe->key_bytes);
  unlink_recipe(cache, recipe);
  cache->bytes -= recipe->bytes;
  sy_recipe_release(recipe);
}

sy_recipe *sy_cache_find(sy_cache *cache, const void *key, size_t bytes) {
  sy_recipe *recipe = sy_map_find(&cache->map, key, bytes);
  if (recipe) {
    unlink_recipe(cache, recipe);
    link_newest(cache, recipe);
  }
  return recipe;
}

sy_error *sy_cache_put(sy_cache *cache, const void *key, size_t bytes, sy_recipe *recipe) {
  sy_recipe *old = sy_map_find(&cache->map, key, bytes);
  if (old) evict(cache, old);
  recipe->key = sy_arena_copy(&recipe->arena, key, bytes);
  sy_error *error = recipe->key ? sy_map_put(&cache->map, key, bytes, recipe) : sy_out_of_memory();
  if (error) {
    sy_recipe_release(recipe);
    return error;
  }
  recipe->key_bytes = bytes;
  recipe->bytes = sy_recipe_bytes(recipe) + (int64_t)bytes; // the map has a copy of the key
  sy_cache_shrink(cache, cache->bound - recipe->bytes);
  cache->bytes += recipe->bytes;
  link_newest(cache, recipe);
  return NULL;
}

void sy_cache_shrink(sy_cache *cache, int64_t bytes) {
  while (cache->oldest && cache->bytes > bytes) evict(cache, cache->oldest);
}

void sy_cache_clear(sy_cache *cache) {
  sy_cache_shrink(cache, 0);
  sy_map_clear(&cache->map, NULL);
}

bool sy_recipe_serves(const sy_recipe *recipe, int count, int64_t *offsets) {
  bool all = true;
  for (int i = 0; i < count; i++) {
    if (recipe->offsets[i] == offsets[i]) continue;
    all = all && recipe->offsets[i] == SY_OFFSET_VARIES;
    offsets[i] = SY_OFFSET_VARIES;
  }
  return all;
}

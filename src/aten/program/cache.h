// The recipes that were used last, by key. A zeroed sy_cache with a bound is empty and ready.
#pragma once

#include "aten/program/recipe.h"
#include "base/map.h"

typedef struct sy_cache {
  sy_map map;
  sy_recipe *oldest, *newest;
  int64_t bytes, bound; // only a single recipe may pass the bound
} sy_cache;

sy_recipe *sy_cache_find(sy_cache *cache, const void *key, size_t bytes); // borrowed until the next put
// Takes the recipe, also on failure. It replaces one with the same key, and outlasts all others.
sy_error *sy_cache_put(sy_cache *cache, const void *key, size_t bytes, sy_recipe *recipe);
void sy_cache_shrink(sy_cache *cache, int64_t bytes); // drops the oldest until at most that much is left
void sy_cache_clear(sy_cache *cache);

// Whether a recipe serves these offsets. Each that differs from the recipe's is changed to SY_OFFSET_VARIES, so an
// offset is part of the program until it has changed once.
bool sy_recipe_serves(const sy_recipe *recipe, int count, int64_t *offsets);

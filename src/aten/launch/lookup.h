// Finds the recipe of one call by a key that holds everything its lowering may look at. The caller holds the context's
// lock.
#pragma once

#include "aten/launch/context.h"

typedef enum sy_lookup {
  SY_FIND_PROGRAM,
  SY_FIND_MOVABLE,   // a program that takes the offsets of its views as inputs from the first call on
  SY_FIND_SIGNATURE, // a recipe that describes the results and is not compiled
} sy_lookup;

// Finds the recipe for a request in the cache, or lowers the call. The recipe is borrowed until the next lookup.
sy_error *sy_find_recipe(sy_context *context, const sy_lower_request *request, sy_lookup lookup, sy_recipe **out);
// Writes a key for a list of tensors to context->key, leaving out the types of their buffers. It also gives each cell
// its slot, as a lookup does.
sy_error *sy_key_tensors(sy_context *context, int count, const sy_tensor *tensors, size_t *bytes);
// Appends the type of a cell's buffer to a key, in at most SY_MAX_RANK + 1 words, and returns the key's new end.
int64_t *sy_key_contents(int64_t *key, const sy_cell *cell);

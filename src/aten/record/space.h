// An array that only grows, and is reused from call to call. A zeroed sy_space is empty; free `items` at the end.
#pragma once

#include <stdlib.h>

#include "base/error.h"

typedef struct sy_space {
  void *items;
  size_t bytes;
} sy_space;

// Keeps the contents.
static inline sy_error *sy_space_reserve(sy_space *space, size_t count, size_t each) {
  if (count * each < space->bytes) return NULL;
  size_t bytes = 2 * (count + 1) * each;
  void *items = realloc(space->items, bytes);
  if (!items) return sy_out_of_memory();
  *space = (sy_space){items, bytes};
  return NULL;
}

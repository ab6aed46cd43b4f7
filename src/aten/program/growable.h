// An array that only grows, and is reused from call to call. A zeroed sy_growable is empty; free `items` at the end.
#pragma once

#include <stdlib.h>

#include "base/error.h"

typedef struct sy_growable {
  void *items;
  size_t bytes;
} sy_growable;

// Makes room for `count` items, and keeps the contents.
static inline sy_error *sy_growable_reserve(sy_growable *array, size_t count, size_t each) {
  if (count * each < array->bytes) return NULL;
  size_t bytes = 2 * (count + 1) * each;
  void *items = realloc(array->items, bytes);
  if (!items) return sy_out_of_memory();
  *array = (sy_growable){items, bytes};
  return NULL;
}

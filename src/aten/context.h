// The inside of an sy_context. Everything here is called with its lock held.
#pragma once

#include <pthread.h>

#include "aten/recipe.h"
#include "base/map.h"

// An array that only grows, and is reused from call to call.
typedef struct sy_space {
  void *items;
  size_t bytes;
} sy_space;

sy_error *sy_space_grow(sy_space *space, size_t bytes); // keeps the contents

static inline sy_error *sy_space_reserve(sy_space *space, size_t bytes) {
  return bytes <= space->bytes ? NULL : sy_space_grow(space, bytes);
}

// A scalar on the device, kept because programs are given the same few again and again.
typedef struct sy_scalar_slot {
  sy_buffer *buffer;
  uint64_t bits;
} sy_scalar_slot;

enum { SY_SCALAR_SLOT_BITS = 10 };

typedef struct sy_tally {
  struct sy_tally *next;
  const char *name;
  int64_t count;
} sy_tally;

struct sy_context {
  sy_device *device;
  pthread_mutex_t lock;
  sy_map recipes;
  sy_tally *compiled;
  uint64_t calls;
  sy_space key, offsets, buffers;
  sy_scalar_slot scalars[1 << SY_SCALAR_SLOT_BITS];
};

// The recipe for a request, from the cache or newly lowered. It is borrowed until the next lookup.
// With `any_offset`, the offsets of views are inputs from the first call on.
sy_error *sy_find_recipe(sy_context *context, const sy_request *request, bool any_offset, const sy_recipe **out);
sy_error *sy_run_recipe(sy_context *context, const sy_recipe *recipe, const sy_call *call, sy_results *out);
// Both of the above, for a call that is not an ATen op: `lower` gets the arguments as they are.
sy_error *sy_run_own(sy_context *context, const char *name, sy_lower_fn lower, int nargs, sy_arg *args,
                     sy_results *out);

// Copies a partial view into a new cell, in its packed layout.
sy_error *sy_pack_view(sy_context *context, const sy_tensor *tensor, sy_cell **out);

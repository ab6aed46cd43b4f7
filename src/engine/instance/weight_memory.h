// Where an engine keeps its weights while they are on the host.
#pragma once

#include <stdatomic.h>

#include "engine/engine.h"

// A counted reference to host memory. The last release hands the memory back to its owner.
typedef struct sy_host_memory {
  atomic_int users;
  void (*release)(void *owner);
  void *owner;
} sy_host_memory;

// If there is no memory for the count, this calls `release` at once and returns NULL.
sy_host_memory *sy_host_memory_create(void (*release)(void *owner), void *owner);
void sy_host_memory_release(void *memory);

// A weight is on the device, in host memory, or only in the engine's file. It gets its cell when it is first needed.
typedef struct sy_weight_storage {
  sy_cell *cell;
  const char *elements;       // NULL once it has a cell
  sy_host_memory *memory_ref; // keeps the elements alive
  int64_t offset;             // in the engine's file if it is only there, or else 0
  bool unverified;            // it comes from a file, and has not been compared with `checksum`
  uint32_t checksum;
} sy_weight_storage;

// Memory for an engine's own copy of weights whose source may change or vanish. If the system has no room for them,
// it is the mapping of a temporary file without a name, whose pages the kernel can drop and read again.
typedef struct sy_weight_arena {
  sy_host_memory *mapping; // the creator releases it, and it lasts while any weight has a part of it
  char *next;
} sy_weight_arena;

int64_t sy_weight_arena_bytes(const sy_weight *weight); // what one weight takes of the arena, padding included
sy_error *sy_weight_arena_create(int64_t bytes, sy_weight_arena *out);
// Gives the next part to a weight that has no host memory yet, and returns its address for the caller to fill. The
// part's pages go back to the system with its last reader.
sy_error *sy_weight_arena_take(sy_weight_arena *memory, const sy_weight *weight, sy_weight_storage *storage,
                               char **out);

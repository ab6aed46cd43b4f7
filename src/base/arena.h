// Memory that is freed all at once. A zeroed sy_arena is empty and ready.
#pragma once

#include <stddef.h>

typedef struct sy_arena {
  struct sy_arena_block *blocks;
} sy_arena;

// Both give 16-byte aligned memory, or NULL when there is none. A size of 0 still gives a pointer.
void *sy_arena_zalloc(sy_arena *arena, size_t bytes);
void *sy_arena_copy(sy_arena *arena, const void *data, size_t bytes);
size_t sy_arena_bytes(const sy_arena *arena); // that it has taken from the system
void sy_arena_destroy(sy_arena *arena);       // leaves it empty

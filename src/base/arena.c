#include "base/arena.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, FIRST_BLOCK = 4096, LARGEST_BLOCK = 1 << 20 };

typedef struct sy_arena_block {
  struct sy_arena_block *next;
  size_t used, size;
  _Alignas(ALIGNMENT) char bytes[];
} block;

void *sy_arena_zalloc(sy_arena *arena, size_t bytes) {
  if (bytes > SIZE_MAX / 2) return NULL;
  bytes = (bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
  block *top = arena->blocks;
  if (!top || top->size - top->used < bytes) {
    size_t size = !top ? FIRST_BLOCK : top->size < LARGEST_BLOCK ? 2 * top->size : LARGEST_BLOCK;
    if (size < bytes) size = bytes;
    top = malloc(sizeof *top + size);
    if (!top) return NULL;
    *top = (block){.next = arena->blocks, .size = size};
    arena->blocks = top;
  }
  void *memory = top->bytes + top->used;
  top->used += bytes;
  return memset(memory, 0, bytes);
}

void *sy_arena_copy(sy_arena *arena, const void *data, size_t bytes) {
  void *copy = sy_arena_zalloc(arena, bytes);
  return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

size_t sy_arena_bytes(const sy_arena *arena) {
  size_t bytes = 0;
  for (const block *b = arena->blocks; b; b = b->next) bytes += sizeof *b + b->size;
  return bytes;
}

void sy_arena_destroy(sy_arena *arena) {
  while (arena->blocks) {
    block *top = arena->blocks;
    arena->blocks = top->next;
    free(top);
  }
}

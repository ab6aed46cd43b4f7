#include "aten/cell.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

// Addresses lie where no process has memory, so that a stray dereference cannot read someone else's data.
#define FIRST_ADDRESS (UINT64_C(1) << 62)
#define LARGEST_CELL (INT64_C(1) << 46)
enum { ADDRESS_ALIGNMENT = 256 };

static _Atomic uint64_t addresses_used;

sy_error *sy_cell_create(int64_t bytes, sy_cell **out) {
  if (bytes < 0 || bytes > LARGEST_CELL) {
    return sy_errorf(SY_EXHAUSTED, "out of memory: tried to allocate %" PRIu64 " bytes", (uint64_t)bytes);
  }
  sy_cell *cell = malloc(sizeof *cell);
  if (!cell) return sy_out_of_memory();
  uint64_t span = (uint64_t)sy_round_up(bytes + 1, ADDRESS_ALIGNMENT);
  uint64_t start = atomic_fetch_add_explicit(&addresses_used, span, memory_order_relaxed);
  *cell = (sy_cell){.bytes = bytes, .address = FIRST_ADDRESS + start % (FIRST_ADDRESS / 2)};
  *out = cell;
  return NULL;
}

void sy_cell_release(sy_cell *cell) {
  if (!cell) return;
  sy_buffer_release(cell->buffer);
  free(cell);
}

int64_t sy_cell_bytes(const sy_cell *cell) { return cell->bytes; }

uintptr_t sy_cell_address(const sy_cell *cell) { return cell->address; }

void sy_cell_replace(sy_cell *cell, sy_buffer *buffer) {
  sy_buffer_release(cell->buffer);
  cell->buffer = buffer;
}

// What a cell holds. Its fields change only under the lock of the context that uses it.
#pragma once

#include "aten/aten.h"

struct sy_cell {
  int64_t bytes;
  uintptr_t address;
  // The elements in storage order, `bytes` in all, in whatever shape and real type they were last written. Complex
  // numbers lie in it as pairs. NULL until the first write; until then the cell reads as zeros.
  sy_buffer *buffer;
  // The last call that passed it, and its first place among that call's arguments.
  uint64_t last_call;
  int first_place;
  sy_cell *older, *newer; // in the list of live cells, under that list's own lock
};

void sy_cell_replace(sy_cell *cell, sy_buffer *buffer); // takes the buffer and releases the old one

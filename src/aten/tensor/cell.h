// The inside of a cell. Its fields change only under the lock of the context that uses it.
#pragma once

#include "aten/tensor/tensor.h"
#include "runtime/client/runtime.h"

struct sy_cell {
  _Atomic int users; // its PyTorch storage, and any recording or capture that holds it
  int64_t bytes;
  uintptr_t address;
  sy_cell *older, *newer; // in the list of live cells, under that list's own lock
  // The buffer holds the elements in storage order, in whatever shape and real type they were last written, with
  // complex numbers as pairs. It is NULL until the first write, and the cell then reads as zeros.
  sy_buffer *buffer;
  sy_error *lost; // why it has no contents, if a recorded call that was to write it never will

  uint64_t last_call; // the number of the last lookup that saw this cell
  int slot;           // its index in that call, or in the recording that is being lowered

  const struct sy_recording *recording;
  int recorded_slot;
  bool stale; // the recording writes to the cell, so its buffer is out of date
};

static inline sy_cell *sy_cell_retain(sy_cell *cell) {
  cell->users++;
  return cell;
}

void sy_cell_replace(sy_cell *cell, sy_buffer *buffer); // takes the buffer and releases the old one
void sy_cell_lose(sy_cell *cell, const sy_error *cause);

sy_error *sy_cell_loss(const sy_cell *cell);
static inline sy_error *sy_cell_check(const sy_cell *cell) { return cell->lost ? sy_cell_loss(cell) : NULL; }

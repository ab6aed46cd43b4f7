#include "aten/tensor/cell.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

// Addresses lie where no process has memory, so that a stray dereference cannot read someone else's data.
#define FIRST_ADDRESS (UINT64_C(1) << 62)
#define LARGEST_CELL (INT64_C(1) << 46)
enum { ADDRESS_ALIGNMENT = 256 };

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static sy_cell *newest;
static uint64_t addresses_used;

static void lock(void) { pthread_mutex_lock(&list_lock); }
static void unlock(void) { pthread_mutex_unlock(&list_lock); }

// A forked child still frees its tensors, so it must not inherit the lock from another thread.
static void guard_forks(void) { pthread_atfork(lock, unlock, unlock); }

sy_error *sy_cell_create(int64_t bytes, sy_cell **out) {
  if (bytes < 0 || bytes > LARGEST_CELL) {
    return sy_errorf(SY_EXHAUSTED, "out of memory: tried to allocate %" PRIu64 " bytes", (uint64_t)bytes);
  }
  sy_cell *cell = malloc(sizeof *cell);
  if (!cell) return sy_out_of_memory();
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, guard_forks);
  lock();
  *cell = (sy_cell){
      .users = 1, .bytes = bytes, .address = FIRST_ADDRESS + addresses_used % (FIRST_ADDRESS / 2), .older = newest};
  addresses_used += (uint64_t)sy_round_up(bytes + 1, ADDRESS_ALIGNMENT);
  if (newest) newest->newer = cell;
  newest = cell;
  unlock();
  *out = cell;
  return NULL;
}

void sy_cell_release(sy_cell *cell) {
  if (!cell || --cell->users > 0) return;
  lock();
  if (cell->older) cell->older->newer = cell->newer;
  *(cell->newer ? &cell->newer->older : &newest) = cell->older;
  unlock();
  sy_cell_replace(cell, NULL);
  free(cell);
}

int64_t sy_cell_bytes(const sy_cell *cell) { return cell->bytes; }

uintptr_t sy_cell_address(const sy_cell *cell) { return cell->address; }

sy_cell *sy_cell_find(uintptr_t address) {
  lock();
  sy_cell *cell = newest;
  while (cell && address - cell->address > (uint64_t)cell->bytes) cell = cell->older;
  unlock();
  return cell;
}

void sy_cell_replace(sy_cell *cell, sy_buffer *buffer) {
  sy_buffer_release(cell->buffer);
  cell->buffer = buffer;
  if (cell->lost) sy_error_release(cell->lost);
  cell->lost = NULL;
}

void sy_cell_lose(sy_cell *cell, const sy_error *cause) {
  sy_cell_replace(cell, NULL);
  cell->lost = sy_error_clone(cause);
}

sy_error *sy_cell_loss(const sy_cell *cell) {
  return sy_errorf(SY_FAILED_PRECONDITION, "a tensor has no contents, because what was to write it did not (%s)",
                   sy_error_message(cell->lost));
}

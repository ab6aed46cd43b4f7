// A stable sort of the positions in each row.
//
// If the comparator has integer keys, this is a radix sort of those keys. Any other comparator is run for each
// comparison of a merge sort. Where only the start of each row is used, as in a top-k, the rest is not sorted.
#pragma once

#include "host/exec/routine.h"

typedef struct sy_sort_entry {
  int64_t key, position;
} sy_sort_entry;

// The operands of a sort's step are the scratch, the n results, the n inputs and the keys. The arrays are [rows,
// length], and a result that nothing uses is NULL.
typedef struct sy_sort_step {
  int n;
  int *widths;
  int64_t rows, rows_per_tile, length;
  int64_t wanted; // of each row's results; the others stay unwritten
  int64_t held;   // entries that a row needs, with as many to spare
  bool keyed;
  sy_routine routine;
  const char *const *constants;
} sy_sort_step;

void sy_run_sort(const sy_machine *machine, const void *params, char *const *operands);

// The part of the packed product that works on 16-bit integers. Only product.c uses it.
#pragma once

#include "host/kernels/gemm/driver.h"

// One stretch of k in one task.
typedef struct sy_pass {
  int64_t slab, batch;
  sy_interval m, n, k;
} sy_pass;

static inline sy_block sy_strip_of(sy_block a, const sy_pass *p, int64_t row) {
  return sy_block_part(a, p->m.start + row, sy_min64(SY_TILE_ROWS, p->m.count - row), p->k.start, p->k.count);
}

// Adds to the scratch of a plan whose tasks have at most these columns, and returns the bytes of all of it.
int64_t sy_integer_reserve(sy_driver *plan, int64_t columns);
// Quantises the rows of a that the plan's current slabs have, for all their tasks.
void sy_integer_share(const sy_driver *plan);
char *sy_shared_record(const sy_driver *plan, const sy_pass *p, int64_t row);

// Quantises the pass's part of b in a worker's scratch. Returns the allowance: any row with less noise than that passes
// the guard of rows. It is NaN if no row can.
float sy_integer_pack(const sy_driver *plan, const sy_pass *p, char *scratch);
// Multiplies the strip at a row of the pass into tiles->c, unless its error might pass the tolerance.
bool sy_integer_multiply(const sy_driver *plan, const sy_pass *p, int64_t row, const sy_block *strip, float allowance,
                         sy_tiles *tiles, char *scratch);

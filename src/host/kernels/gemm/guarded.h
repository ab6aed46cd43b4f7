// The product of floats on 16-bit integers, under two guards on its error.
//
// vpmaddwd and vpdpwssd do twice as many products as an f32 multiply-add. At DEFAULT precision the driver therefore
// quantises bf16 and f32 operands while it packs them (vector/int16.h), and measures the noise that this adds. The
// guards, which guarded.c derives, judge a strip of a against up to 128 columns of b and one block along k.
//
// A strip that fails either guard is multiplied in f32 for that block and those columns. So are infinities, NaN, norms
// above 2^40, and values so small that a test would underflow. A row's last bits can therefore depend on the rows
// beside it. The guards hold however the values are paired, so one-hot, sparse and block-diagonal operands cannot
// deceive them; those mostly fail, and run in f32.
#pragma once

#include "host/kernels/gemm/driver.h"

// One block along k of one task.
typedef struct sy_gemm_pass {
  int64_t slab, batch, n_part;
  sy_interval m, n, k;
} sy_gemm_pass;

// The strip that starts `row` rows into a pass.
static inline sy_block sy_strip_of(const sy_driver *d, sy_block a, const sy_gemm_pass *p, int64_t row) {
  return sy_block_part(a, p->m.start + row, sy_min64(d->mr, p->m.count - row), p->k.start, p->k.count);
}

// The int16 micro-kernel, if the driver has a tolerance and sizes with which it beats driver->ukernel. Otherwise NULL.
const sy_ukernel *sy_guarded_ukernel(const sy_kernels *kernels, const sy_driver *d);

// Adds to each worker's scratch, for tasks of at most these columns. Returns the bytes that the workers share.
int64_t sy_guarded_reserve(sy_driver *d, int64_t columns);

// Quantises the rows of a in the driver's current slabs, for all of their tasks.
void sy_guarded_share_strips(const sy_driver *d);
char *sy_guarded_shared_strip(const sy_driver *d, const sy_gemm_pass *p, int64_t row);

// The pass's part of b, quantised in a worker's scratch unless it was kept. It is NULL if no strip can pass the guards.
const char *sy_guarded_block(const sy_driver *d, const sy_gemm_pass *p, char *scratch);
// Multiplies the strip at a row of the pass with that block, into tiles->c. Returns false if the guards refuse.
bool sy_guarded_multiply(const sy_driver *d, const sy_gemm_pass *p, int64_t row, const sy_block *strip,
                         const char *block, const sy_tiles *tiles, char *scratch);

// A b that all batches share can be quantised once and kept. Its records do not depend on m or on the threads.
int64_t sy_guarded_kept_bytes(const sy_driver *d);
void sy_guarded_pack_all(const sy_driver *d, char *to);
const char *sy_guarded_kept_block(const sy_driver *d, const sy_gemm_pass *p);

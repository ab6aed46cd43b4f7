// The blocked, threaded driver of the matrix product c[m, n] = a[m, k] b[k, n]. Matmul, the quantised linear layer and
// direct convolution are its clients: they say where a lies, how b is packed, and where finished results go. Attention
// and Winograd's method have outer loops of their own around the same packers and micro-kernels.
//
//   pack what many tasks would pack alike, once                       (threads)
//   for each task: a batch, up to 2046 rows and up to 256 columns     (threads)
//     for each block of kc along k
//       pack b[kc, columns] into panels of nr columns                 stays in the L2 cache
//       for each strip of mr rows
//         pack a[mr, kc], or read it in place                         stays in the L1 cache
//         for each panel                                              this loop is the micro-kernel, which also
//           accumulators[mr, nr] += strip * panel                     fetches the next strip and the next block
//         after the last block: finish a band of strips               bias, rounding or the epilogue
//
// Operands stay in their stored type, and are converted while they are packed. Tasks never wait for each other, and a
// thread's own scratch is about 3 MB at most. kc depends only on the shape, so the way that the result is divided among
// tasks changes no bit of it.
//
// What is packed once is b, if the rows are cut among tasks and its panels take at most 16 MB. In a product on 16-bit
// integers (guarded.h) it is a, in rounds of at most 16 MB for each thread.
#pragma once

#include "host/kernels/ukernels/ukernel.h"

// The rows of a band. The longer one is for results that are transposed on their way out, in whole vectors.
enum { SY_SHORT_BAND = 24, SY_LONG_BAND = 6 * SY_MOST_LANES };

typedef struct sy_driver sy_driver;

// A client keeps its state in a struct that starts with the driver.
typedef struct sy_driver_client {
  sy_block (*a)(const sy_driver *driver, int64_t batch); // all of a[m, k]
  // Packs a block of b for this micro-kernel. It is NULL if the client fills sy_shared_panels itself, before the run.
  void (*pack_b)(const sy_driver *driver, const sy_ukernel *ukernel, int64_t batch, sy_interval k, sy_interval n,
                 float *panels, float *spare);
  sy_block (*b_source)(const sy_driver *driver, int64_t batch, sy_interval k, sy_interval n); // what pack_b will read
  // Takes finished accumulators, whose rows lie c_stride apart. It may change them.
  void (*finish)(const sy_driver *driver, int64_t batch, sy_interval m, sy_interval n, float *c, int worker);
} sy_driver_client;

// The memory of a product on 16-bit integers, as offsets in bytes.
typedef struct sy_guarded_layout {
  int64_t depth; // kc, in whole blocks of SY_INT16_BLOCK
  // A strip of a is quantised into one record for each block along k. It starts with the integers.
  struct {
    int64_t scales_at, figures_at, samples_at, bytes;
  } a;
  // A task's columns of b are quantised into one record for each block along k. It starts with the allowance.
  struct {
    int64_t panels_at, scales_at, budget_at, figures_at, bytes;
  } b;
  int64_t a_at, b_at, staged_at, profile_at;                // within each worker's scratch
  int64_t slab_strips, slab_bytes, shared_slabs, shared_at; // the records of a that tasks share, if shared_slabs > 0
} sy_guarded_layout;

struct sy_driver {
  sy_product_plan plan;

  // Given by the client.
  const sy_driver_client *client;
  const sy_ukernel *ukernel;
  const sy_ukernel *guarded; // from sy_guarded_ukernel; if not NULL, `ukernel` serves only where the guards refuse it
  float tolerance;           // for `guarded`
  bool stages_pairs;         // for `guarded`: b is first packed as pairs of bf16, which takes half the shuffles
  int64_t batches, m, n, k;
  int64_t k_unit;      // kc should be a multiple of this many vectors, if it can be
  int64_t band_rows;   // the rows that are finished together; planning rounds them up to whole strips
  int64_t spare_bytes; // for pack_b
  bool unsigned_a;     // for int8: a holds u8
  int32_t b_offset;    // for int8: as in sy_tiles

  // Worked out by sy_driver_plan.
  bool large;         // the product is worth threads and prefetching
  bool shares_panels; // all of b is packed first, after the workers' scratch
  int64_t mr, kc, m_parts, n_parts, c_stride;
  int64_t panels_at, strip_at, c_at, offsets_at, limits_at, spare_at, worker_bytes; // within each worker's scratch
  sy_guarded_layout layout;

  // Set by the client for each run, in a copy of the plan.
  sy_pool *pool;
  char *scratch;
  const char *packed; // NULL, or the records that sy_guarded_pack_all made

  sy_interval slabs; // those that are being run; a slab is one part of the rows of one batch
};

// Chooses the blocking and the tasks, and sets plan.threads and plan.scratch_bytes.
void sy_driver_plan(sy_driver *d, int threads);
void sy_driver_run(sy_driver *d);

// Where the packed block `k` of b has its panel for this column, which is a multiple of nr.
float *sy_shared_panels(const sy_driver *driver, int64_t batch, sy_interval k, int64_t column);

static inline char *sy_worker_scratch(const sy_driver *driver, int worker) {
  return driver->scratch + worker * driver->worker_bytes;
}

// Copies a finished plan of this size into the arena. Returns NULL if that is out of memory.
static inline const sy_product_plan *sy_keep_product_plan(sy_arena *arena, sy_product_plan *plan, size_t bytes) {
  plan->bytes = bytes;
  return sy_arena_copy(arena, plan, bytes);
}

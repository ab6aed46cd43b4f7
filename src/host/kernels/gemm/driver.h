// The packed, threaded matrix product under matmul and convolution, and the packing that attention shares with them.
//
// A task owns a block of the result, which it sums in f32 scratch. For each stretch of k it packs its columns of b into
// panels that stay in the L2 cache, and then takes the rows of a a strip at a time. Tasks never wait. What many of them
// would pack alike is packed once, before they start: a modest b, or a when it is quantised (integer_pass.h).
// The stretches depend only on the shape, so the way the result is divided among tasks changes no bit of it.
#pragma once

#include "host/kernels/vector/routines.h"

enum {
  SY_SMALL_PRODUCT = 1 << 20, // multiply-adds that are not worth waking a thread for
  SY_PACK_SPARE_BYTES = 32 * SY_WIDEST_PANEL * SY_FLOAT_BYTES,
};

// How two operands meet in the register tile: as f32, or as pairs of bf16 along k.
typedef struct sy_method {
  const sy_routines *routines;
  sy_multiply_fn multiply;
  bool pairs;
  sy_multiply_fn multiply_integers; // what may take the place of f32 in a product with a tolerance, or NULL
} sy_method;

// Pairs are chosen only if k is even and the rows of a are contiguous.
sy_method sy_method_for(const sy_kernels *kernels, sy_precision precision, sy_dtype dtype, int64_t k, int64_t k_stride);

// Packs b[k, columns] into panels, with SY_PACK_SPARE_BYTES of `spare` to work in.
void sy_pack_panels(const sy_method *method, float *panels, const sy_block *b, float *spare);
// Points tiles->a at the rows of `a`: in place if the tile can read them, or else widened into `spare`.
void sy_point_at_rows(const sy_method *method, sy_tiles *tiles, const sy_block *a, float *spare);
// The memory of a block, if its rows or its columns are contiguous; otherwise nothing.
sy_prefetch sy_prefetch_of(sy_block block);
// The floats from one widened row to the next: an odd number of cache lines, so that rows fall in different sets.
static inline int64_t sy_row_pitch(int64_t columns) { return sy_round_up(columns, SY_MOST_LANES) | SY_MOST_LANES; }

// Where finished sums go: to the epilogue if there is one, or else into `data`.
typedef struct sy_destination {
  const sy_epilogue *epilogue;
  char *data;
  sy_dtype dtype;
} sy_destination;

// Like an epilogue's sums, except that neighbours in a line lie `out_step` elements apart in the output.
void sy_deliver(const sy_routines *routines, const sy_destination *output, const sy_accumulators *sums,
                int64_t out_step, int worker);

typedef struct sy_driver sy_driver;

// The scratch of a product on integers. A strip of a is quantised into a record for each stretch of k.
typedef struct sy_integer_layout {
  int64_t row_pitch, scales_at, figures_at, samples_at, record_bytes;                          // within a record
  int64_t panels_at, panel_scales_at, staged_at, profile_at, budget_at, columns_at, record_at; // each worker's
  int64_t slab_strips, slab_bytes, shared_slabs, shared_at; // the records that tasks share; none without shared_slabs
} sy_integer_layout;

// The client's half. Its state is in a struct that starts with the plan.
typedef struct sy_driver_client {
  sy_block (*a)(const sy_driver *plan, int64_t batch); // all of a[m, k]
  void (*pack_b)(const sy_driver *plan, const sy_method *method, int64_t batch, sy_interval k, sy_interval n,
                 float *panels, float *spare);
  sy_block (*b_source)(const sy_driver *plan, int64_t batch, sy_interval k, sy_interval n); // what pack_b will read
  // Takes finished sums, which lie sums_stride apart and which it may change.
  void (*finish)(const sy_driver *plan, int64_t batch, sy_interval m, sy_interval n, float *sums, int worker);
} sy_driver_client;

struct sy_driver {
  // Given by the client.
  const sy_driver_client *client;
  sy_method method;
  int64_t batches, m, n, k;
  int64_t k_unit;      // stretches of k pack best if they are whole vectors of this many
  int64_t finish_rows; // a multiple of SY_TILE_ROWS
  int64_t spare_bytes; // for pack_b
  float tolerance;     // from sy_int16_tolerance, or 0
  bool stages_pairs;   // on its way to integers, b is packed as pairs of bf16, which takes half the shuffles

  // Worked out by sy_driver_plan.
  bool large; // worth threads, and fetching early
  bool integers;
  bool shares_panels; // all of b is packed first, after the workers' scratch
  sy_pool *pool;
  int64_t stretch, m_parts, n_parts, sums_stride;
  int64_t panels_at, strip_at, sums_at, spare_at, worker_bytes; // each worker's scratch
  sy_integer_layout layout;
  char *scratch;
  sy_interval slabs; // those that are being run; a slab is one part of the rows of one batch
};

// Whether a product is large enough to gain from integers, and may use them. It needs the method, sizes and tolerance.
bool sy_product_takes_integers(const sy_driver *plan);

size_t sy_driver_plan(sy_driver *plan, sy_pool *pool); // returns the bytes of scratch
void sy_driver_run(sy_driver *plan, void *scratch);

// Into how many tasks each batch of a matmul of f16, bf16 or f32 is cut.
typedef struct sy_grid {
  int64_t down, across;
} sy_grid;

sy_grid sy_gemm_grid(const sy_machine *machine, const sy_gemm *gemm);

#include "host/kernels/gemm/driver.h"

#include "host/kernels/gemm/guarded.h"

enum {
  BLOCK_COLUMNS = 256,
  NARROW_COLUMNS = 128,
  BLOCK_ROWS = 2046,    // keeps a task's accumulators within 2 MiB
  AMPLE_ROWS = 512,     // with this many rows in a task, packing b costs little
  SHARING_ROWS = 128,   // with this many, reading panels that were packed for all tasks costs little
  FETCHING_STRIPS = 48, // the last strips of a block, which prefetch the next block of b
  MEASURING_ROWS = 48,  // with fewer rows in a task, a micro-kernel's measure_b costs more than it saves
  SHARED_PANEL_BYTES = 16 << 20,
  LONGEST_STEPS = 1024 // keeps a strip of a within the L1 cache
};

_Static_assert(LONGEST_STEPS + LONGEST_STEPS / 4 <= SY_MOST_STEPS, "choose_kc may pass its limit by a quarter");

// Cuts k into equal blocks, each as long as the caches allow. A narrow b leaves room for longer ones.
static int64_t choose_kc(const sy_driver *d) {
  const sy_ukernel *ukernel = d->guarded ? d->guarded : d->ukernel;
  int64_t steps = ukernel->kc_steps;
  for (int64_t columns = BLOCK_COLUMNS / 2; !d->guarded && columns >= d->n && steps < LONGEST_STEPS; columns /= 2)
    steps *= 2;
  const int64_t longest = steps * ukernel->kr;
  if (d->k <= longest + longest / 4) return d->k; // with one block, no accumulators wait in the cache
  int64_t unit = (int64_t)ukernel->routines->lanes * ukernel->kr;
  if (unit * d->k_unit <= longest) unit *= d->k_unit;
  if (d->guarded) unit = SY_INT16_BLOCK;
  return sy_largest_part(d->k, unit, sy_ceil_div(d->k, longest / unit * unit));
}

// Shared panels lie batch after batch, and within a batch block after block. This counts the floats before a block.
static int64_t floats_before(const sy_driver *d, int64_t batch, int64_t k) {
  const int64_t steps = batch * sy_ukernel_steps(d->ukernel, d->k) + sy_ukernel_steps(d->ukernel, k);
  return steps * sy_round_up(d->n, d->ukernel->nr);
}

// Splits the result into more tasks until each thread has one, and further while that adds little packing, because
// small tasks let the threads finish together. Splitting the rows repeats the packing of b, so wide tasks are split by
// columns first. The columns of a guarded task share one guard, so the number of threads must never change those.
static void split_into_tasks(sy_driver *d, int64_t threads, int64_t ample_rows) {
  const int64_t nr = d->ukernel->nr;
  for (int64_t tasks; (tasks = d->batches * d->m_parts * d->n_parts) < 8 * threads;) {
    const int64_t rows = sy_largest_part(d->m, d->mr, d->m_parts), columns = sy_largest_part(d->n, nr, d->n_parts);
    const bool even = tasks % threads == 0 && (d->guarded || sy_ceil_div(d->n, nr) % d->n_parts == 0);
    const bool nearly_even = tasks >= 4 * threads && sy_round_up(tasks, threads) - tasks <= tasks / 16;
    if (rows < 2 * ample_rows && (even || nearly_even)) return;
    const bool wide = columns >= rows || (!d->shares_panels && columns > NARROW_COLUMNS);
    if (!d->guarded && columns > nr && wide) {
      d->n_parts++;
    } else if (rows > d->mr) {
      d->m_parts++;
    } else {
      return;
    }
  }
}

static void reserve_scratch(sy_driver *d) {
  const int64_t columns = sy_largest_part(d->n, d->ukernel->nr, d->n_parts),
                steps = sy_ukernel_steps(d->ukernel, d->kc);
  int64_t rows = sy_largest_part(d->m, d->mr, d->m_parts), *used = &d->worker_bytes;
  if (d->kc == d->k) rows = sy_min64(rows, d->band_rows);
  d->c_stride = sy_row_pitch(columns);
  d->panels_at = sy_reserve(used, d->shares_panels ? 0 : steps * columns * SY_STEP_BYTES);
  d->strip_at = sy_reserve(used, d->mr * sy_row_pitch(d->guarded ? d->kc : steps) * SY_STEP_BYTES);
  d->c_at = sy_reserve(used, rows * d->c_stride * SY_FLOAT_BYTES);
  d->offsets_at = sy_reserve(used, d->unsigned_a ? d->c_stride * SY_FLOAT_BYTES : 0);
  d->limits_at = sy_reserve(used, d->ukernel->measure_b ? steps / 4 * SY_FLOAT_BYTES : 0);
  d->spare_at = sy_reserve(used, d->spare_bytes);
  int64_t shared = d->shares_panels ? floats_before(d, d->batches, 0) * SY_STEP_BYTES : 0;
  if (d->guarded) shared = sy_guarded_reserve(d, columns);
  d->plan.scratch_bytes = (size_t)(*used * d->plan.threads + shared);
}

void sy_driver_plan(sy_driver *d, int threads) {
  d->plan.threads = 1;
  if (d->batches == 0 || d->m == 0 || d->n == 0) return;
  const double work = (double)d->batches * (double)d->m * (double)(d->n + d->ukernel->nr) * (double)(d->k + 1);
  d->large = work >= SY_SMALL_PRODUCT;
  d->plan.threads = threads = d->large ? threads : 1;
  d->mr = (d->guarded ? d->guarded : d->ukernel)->mr;
  d->band_rows = sy_round_up(d->band_rows, d->mr);
  d->kc = choose_kc(d);
  d->m_parts = sy_ceil_div(d->m, BLOCK_ROWS);
  d->n_parts = sy_ceil_div(d->n, d->guarded ? NARROW_COLUMNS : BLOCK_COLUMNS);
  const bool prepacked = !d->client->pack_b,
             modest = floats_before(d, d->batches, 0) <= SHARED_PANEL_BYTES / SY_STEP_BYTES;
  d->shares_panels = prepacked || (!d->guarded && d->large && d->k > 0 && modest);
  if (threads > 1) split_into_tasks(d, threads, AMPLE_ROWS);
  d->shares_panels &= prepacked || d->m_parts > 1;
  if (threads > 1 && d->shares_panels) split_into_tasks(d, threads, SHARING_ROWS);
  reserve_scratch(d);
}

float *sy_shared_panels(const sy_driver *driver, int64_t batch, sy_interval k, int64_t column) {
  return (float *)sy_worker_scratch(driver, driver->plan.threads) + floats_before(driver, batch, k.start) +
         column * sy_ukernel_steps(driver->ukernel, k.count);
}

// A task packs one panel along all of k. Where that gives too few tasks, k is cut into this many parts.
static int64_t shared_panel_parts(const sy_driver *d) {
  const int64_t panels = d->batches * sy_ceil_div(d->n, d->ukernel->nr);
  return sy_min64(sy_ceil_div(d->k, d->kc), sy_ceil_div(4 * d->plan.threads, panels));
}

static void pack_shared(const void *context, int64_t task, int worker) {
  const sy_driver *d = context;
  const int64_t nr = d->ukernel->nr, parts = shared_panel_parts(d), panels = sy_ceil_div(d->n, nr);
  const int64_t batch = task / parts / panels, column = task / parts % panels * nr;
  const sy_interval depth = sy_part(d->k, d->kc, parts, task % parts), n = {column, sy_min64(nr, d->n - column)};
  float *spare = (float *)(sy_worker_scratch(d, worker) + d->spare_at);
  for (int64_t done = 0; done < depth.count; done += d->kc) {
    const sy_interval k = sy_interval_part(depth, done, d->kc);
    d->client->pack_b(d, d->ukernel, batch, k, n, sy_shared_panels(d, batch, k, column), spare);
  }
}

// Tasks are numbered so that neighbours read the same part of b, unless they share quantised rows of a.
static sy_gemm_pass first_pass(const sy_driver *d, int64_t task) {
  const int64_t block = task / d->m_parts;
  const int64_t slab =
      d->layout.shared_slabs ? d->slabs.start + task / d->n_parts : block / d->n_parts * d->m_parts + task % d->m_parts;
  const int64_t n_part = (d->layout.shared_slabs ? task : block) % d->n_parts;
  return (sy_gemm_pass){slab,
                        slab / d->m_parts,
                        n_part,
                        sy_part(d->m, d->mr, d->m_parts, slab % d->m_parts),
                        sy_part(d->n, d->ukernel->nr, d->n_parts, n_part),
                        {0, d->kc}};
}

static sy_prefetch strip_prefetch(const sy_driver *d, const sy_gemm_pass *p, sy_block a, int64_t row) {
  if (!d->layout.shared_slabs) return sy_prefetch_of(sy_strip_of(d, a, p, row));
  return sy_prefetch_of_bytes(sy_guarded_shared_strip(d, p, row), d->layout.a.bytes);
}

static sy_prefetch block_prefetch(const sy_driver *d, const sy_gemm_pass *p) {
  enum { LINES = 16, RUN = LINES * SY_CACHE_LINE };
  if (d->packed) return (sy_prefetch){sy_guarded_kept_block(d, p), d->layout.b.bytes / RUN, LINES, RUN};
  return d->shares_panels ? (sy_prefetch){0} : sy_prefetch_of(d->client->b_source(d, p->batch, p->k, p->n));
}

// Takes up to `runs` runs off the front of `from`.
static sy_prefetch take_runs(sy_prefetch *from, int64_t runs) {
  const sy_prefetch taken = {from->start, sy_min64(runs, from->runs), from->lines, from->stride};
  from->runs -= taken.runs;
  if (from->runs) from->start += taken.runs * from->stride;
  return taken;
}

static const float *panels_of(const sy_driver *d, const sy_gemm_pass *p, char *scratch) {
  if (d->shares_panels) return sy_shared_panels(d, p->batch, p->k, p->n.start);
  float *panels = (float *)(scratch + d->panels_at);
  d->client->pack_b(d, d->ukernel, p->batch, p->k, p->n, panels, (float *)(scratch + d->spare_at));
  return panels;
}

// An unsigned a is multiplied as the signed a - 128. That adds to each row of c the product of b with a row of -128, so
// that product is worked out as well, and is subtracted at the end.
static void multiply_offsets(const sy_driver *d, const sy_gemm_pass *p, sy_tiles tiles, char *scratch) {
  static const char offset = (char)0x80;
  d->ukernel->pack_a(d->ukernel, &tiles, &(sy_block){&offset, SY_I8, 1, p->k.count, 0, 0},
                     (float *)(scratch + d->strip_at));
  tiles.c = (float *)(scratch + d->offsets_at);
  d->ukernel->multiply(&tiles);
}

static void subtract_offsets(const sy_driver *d, float *c, int64_t rows, int64_t columns, const char *scratch) {
  for (int64_t row = 0; row < rows; row++, c += d->c_stride)
    d->ukernel->routines->on_words[SY_OP_SUBTRACT](columns, c, c, scratch + d->offsets_at, NULL);
}

// While a strip is multiplied, the next one is fetched. The last strips also fetch b for the pass that is likely to
// come next, which may be NULL. Any earlier, that would only crowd the panels out of the cache.
static void run_pass(const sy_driver *d, const sy_gemm_pass *p, const sy_gemm_pass *next, int worker) {
  char *scratch = sy_worker_scratch(d, worker);
  const sy_block a = d->client->a(d, p->batch);
  const sy_prefetch next_a = next ? strip_prefetch(d, next, d->client->a(d, next->batch), 0) : (sy_prefetch){0};
  sy_prefetch next_b = next ? block_prefetch(d, next) : (sy_prefetch){0};
  const int64_t mr = d->mr, band_rows = d->band_rows;
  const int64_t fetching_strips = sy_min64(FETCHING_STRIPS, sy_ceil_div(p->m.count, mr));
  const int64_t share = next_b.runs ? sy_ceil_div(next_b.runs, fetching_strips) : 0;

  // A guarded pass packs panels of floats only once a strip needs them.
  const char *quantized_b = d->guarded ? sy_guarded_block(d, p, scratch) : NULL;
  sy_tiles tiles = {.b = quantized_b ? NULL : panels_of(d, p, scratch),
                    .c_stride = d->c_stride,
                    .columns = p->n.count,
                    .add = p->k.start > 0,
                    .b_offset = d->b_offset};
  if (d->unsigned_a) multiply_offsets(d, p, tiles, scratch);
  if (d->ukernel->measure_b && p->m.count >= MEASURING_ROWS) {
    tiles.steps = sy_ukernel_steps(d->ukernel, p->k.count);
    d->ukernel->measure_b(&tiles, (float *)(scratch + d->limits_at));
    tiles.b_limits = (const float *)(scratch + d->limits_at);
  }

  for (int64_t first = 0; first < p->m.count; first += band_rows) {
    const sy_interval rows = sy_interval_part(p->m, first, band_rows);
    float *band = (float *)(scratch + d->c_at) + (d->kc < d->k ? first * d->c_stride : 0);
    for (int64_t row = first; row < first + rows.count; row += mr) {
      const sy_block strip = sy_strip_of(d, a, p, row);
      tiles.c = band + (row - first) * d->c_stride;
      if (d->large) tiles.prefetch[0] = row + mr < p->m.count ? strip_prefetch(d, p, a, row + mr) : next_a;
      if (share && p->m.count - row <= fetching_strips * mr) tiles.prefetch[1] = take_runs(&next_b, share);
      if (quantized_b && sy_guarded_multiply(d, p, row, &strip, quantized_b, &tiles, scratch)) continue;
      if (!tiles.b) tiles.b = panels_of(d, p, scratch);
      d->ukernel->pack_a(d->ukernel, &tiles, &strip, (float *)(scratch + d->strip_at));
      d->ukernel->multiply(&tiles);
    }
    if (p->k.start + p->k.count < d->k) continue;
    if (d->unsigned_a) subtract_offsets(d, band, rows.count, p->n.count, scratch);
    d->client->finish(d, p->batch, rows, p->n, band, worker);
  }
}

static void run_task(const void *context, int64_t task, int worker) {
  const sy_driver *d = context;
  sy_gemm_pass p = first_pass(d, task), next = p;
  for (; p.k.start + p.k.count < d->k; p = next) {
    next.k = sy_interval_part((sy_interval){0, d->k}, p.k.start + p.k.count, d->kc);
    run_pass(d, &p, &next, worker);
  }
  const bool more = d->large && task + 1 < d->slabs.count * d->n_parts;
  if (more) next = first_pass(d, task + 1); // the thread will most likely take that one
  run_pass(d, &p, more ? &next : NULL, worker);
}

void sy_driver_run(sy_driver *d) {
  const int64_t slabs = d->batches * d->m_parts, shared = d->layout.shared_slabs;
  if (d->shares_panels && d->client->pack_b)
    sy_pool_run(d->pool, pack_shared, d, d->batches * sy_ceil_div(d->n, d->ukernel->nr) * shared_panel_parts(d));
  for (int64_t first = 0; first < slabs; first += d->slabs.count) {
    d->slabs = (sy_interval){first, shared ? sy_min64(shared, slabs - first) : slabs};
    if (shared) sy_guarded_share_strips(d);
    sy_pool_run(d->pool, run_task, d, d->slabs.count * d->n_parts);
  }
}

// The two guards of a product on 16-bit integers. A strip is multiplied as integers only if each of its rows passes
// both. Adding up blocks along k and parts of the columns keeps the bounds. Noise is defined in vector/int16.h, and u
// is the tolerance of the precision level.
//
// The guard of rows. The variances of a row's errors sum to at most
//
//   sum_k noise(a_k) energy_k + a_k^2 noise(b_k), where energy_k = sum_j b_kj^2 and noise(b_k) = sum_j noise(b_kj),
//
// which must be at most (u / 3)^2 times sum_k a_k^2 energy_k. The worst k gives the allowance: a row whose share of
// noise is below that passes with one comparison. For any other row the sums are worked out.
//
// The guard of outputs. One output's variance, sum_k noise(a_k) b_k^2 + a_k^2 noise(b_k), must be at most (2u)^2 times
// sum_k (a_k b_k)^2. Cauchy-Schwarz bounds the first sum from above by figures of the row and of the column alone.
// Working out the second would cost another product, so it is bounded from below, in two ways:
//
// - It is at least the depth times the geometric means of a_k^2 and of b_k^2, however the values are paired. That
//   settles a dense row of like values against all columns at once.
// - It is at least any part of itself. The products of the row's largest values are added up, a few at a time, until
//   each column has enough. That suits sparse and peaked rows, such as those that come out of an activation.
#include "host/kernels/gemm/guarded.h"

#include <math.h>

enum {
  LEAST_SIZE = 48,              // with a smaller m, n or k, quantising costs more than it saves
  SHARING_STRIPS = 4,           // the strips that one task quantises for sharing
  SHARED_BYTES = 16 << 20,      // of shared strips for each thread, unless one slab is larger
  LARGEST_SLAB_BYTES = 64 << 20 // larger slabs are not shared, and each task quantises its own strips
};

// In units of u. A row's bound is three standard deviations away, even if all its errors move together.
static const float ROW_TOLERANCE = 1.0F / 3;

const sy_ukernel *sy_guarded_ukernel(const sy_kernels *kernels, const sy_driver *d) {
  const sy_ukernel *int16 = kernels->ukernels[SY_GEMM_INT16];
  const bool may = int16 && d->tolerance > 0 && sy_min64(d->m, sy_min64(d->n, d->k)) >= LEAST_SIZE;
  return may && int16->cost < d->ukernel->cost ? int16 : NULL;
}

int64_t sy_guarded_reserve(sy_driver *d, int64_t columns) {
  const int64_t lanes = d->guarded->routines->lanes, blocks = sy_int16_blocks(d->kc), depth = blocks * SY_INT16_BLOCK;
  sy_guarded_layout *l = &d->layout;
  l->depth = depth;
  l->a.scales_at = d->mr * depth * (int64_t)sizeof(int16_t);
  l->a.figures_at = l->a.scales_at + d->mr * blocks * SY_FLOAT_BYTES;
  l->a.samples_at = sy_round_up(l->a.figures_at + d->mr * (int64_t)sizeof(sy_row_figures), SY_CACHE_LINE);
  l->a.bytes = l->a.samples_at + d->mr * (int64_t)sizeof(uint32_t[SY_ROW_SAMPLES]);

  sy_reserve(&l->b.bytes, sizeof(float));
  l->b.budget_at = sy_reserve(&l->b.bytes, 2 * depth * SY_FLOAT_BYTES);
  l->b.figures_at = sy_reserve(&l->b.bytes, (columns + lanes) * SY_COLUMN_FIGURES * SY_FLOAT_BYTES);
  l->b.scales_at = sy_reserve(&l->b.bytes, blocks * columns * SY_FLOAT_BYTES);
  l->b.panels_at = sy_reserve(&l->b.bytes, depth / 2 * columns * SY_STEP_BYTES);

  int64_t *used = &d->worker_bytes;
  l->a_at = sy_reserve(used, l->a.bytes);
  l->b_at = sy_reserve(used, l->b.bytes);
  l->staged_at = sy_reserve(used, SY_INT16_BLOCK * d->guarded->nr * SY_FLOAT_BYTES);
  l->profile_at = sy_reserve(used, SY_INT16_BLOCK * 2 * lanes * SY_FLOAT_BYTES);

  const int64_t threads = d->plan.threads, slabs = d->batches * d->m_parts;
  l->shared_at = *used * threads;
  l->slab_strips = sy_largest_part(d->m, d->mr, d->m_parts) / d->mr;
  l->slab_bytes = sy_ceil_div(d->k, d->kc) * l->slab_strips * l->a.bytes;
  if (d->n_parts > 1 && l->slab_bytes <= LARGEST_SLAB_BYTES) {
    const int64_t rounds = sy_ceil_div(slabs, sy_max64(1, threads * SHARED_BYTES / l->slab_bytes));
    l->shared_slabs = sy_ceil_div(slabs, rounds);
  }
  return l->shared_slabs * l->slab_bytes;
}

// Quantising a

char *sy_guarded_shared_strip(const sy_driver *d, const sy_gemm_pass *p, int64_t row) {
  const sy_guarded_layout *l = &d->layout;
  return d->scratch + l->shared_at + (p->slab - d->slabs.start) * l->slab_bytes +
         (p->k.start / d->kc * l->slab_strips + row / d->mr) * l->a.bytes;
}

static const float *widened(const sy_driver *d, const sy_block *rows, char *scratch) {
  float *to = (float *)(scratch + d->strip_at);
  d->guarded->routines->widen(to, sy_row_pitch(rows->columns), rows, false);
  return to;
}

static uint32_t *samples_of(const sy_driver *d, char *record, int64_t row) {
  return (uint32_t *)(record + d->layout.a.samples_at) + row * SY_ROW_SAMPLES;
}

static void quantize_strip(const sy_driver *d, const sy_block *strip, int64_t first, char *record, char *scratch) {
  const sy_routines *routines = d->guarded->routines;
  const sy_guarded_layout *l = &d->layout;
  const float *rows = widened(d, strip, scratch);
  const int64_t pitch = sy_row_pitch(strip->columns);
  routines->quantize_rows(&(sy_int16_rows){rows, (int16_t *)record, (float *)(record + l->a.scales_at),
                                           (sy_row_figures *)(record + l->a.figures_at), pitch, l->depth, strip->rows,
                                           strip->columns, .first = first});
  for (int64_t i = 0; i < strip->rows; i++)
    routines->pick_samples(samples_of(d, record, i), rows + i * pitch, strip->columns);
}

static int64_t tasks_per_slab(const sy_driver *d) { return sy_ceil_div(d->layout.slab_strips, SHARING_STRIPS); }

static void share_strips(const void *context, int64_t task, int worker) {
  const sy_driver *d = context;
  const int64_t slab = d->slabs.start + task / tasks_per_slab(d),
                top = task % tasks_per_slab(d) * SHARING_STRIPS * d->mr;
  sy_gemm_pass p = {slab, slab / d->m_parts, .m = sy_part(d->m, d->mr, d->m_parts, slab % d->m_parts)};
  const sy_block a = d->client->a(d, p.batch);
  for (int64_t row = top; row < sy_min64(p.m.count, top + SHARING_STRIPS * d->mr); row += d->mr) {
    for (int64_t k = 0; k < d->k; k += d->kc) {
      p.k = (sy_interval){k, sy_min64(d->kc, d->k - k)};
      const sy_block strip = sy_strip_of(d, a, &p, row);
      quantize_strip(d, &strip, k, sy_guarded_shared_strip(d, &p, row), sy_worker_scratch(d, worker));
    }
  }
}

void sy_guarded_share_strips(const sy_driver *d) {
  sy_pool_run(d->pool, share_strips, d, d->slabs.count * tasks_per_slab(d));
}

// Quantising b

static sy_noise_budget budget_of(const sy_driver *d, const char *record, int64_t k) {
  float *energy = (float *)(record + d->layout.b.budget_at) + k;
  return (sy_noise_budget){energy, energy + d->layout.depth};
}

static sy_guarded_columns columns_of(const sy_driver *d, const sy_gemm_pass *p, const char *record) {
  const sy_guarded_layout *l = &d->layout;
  const float tolerance = SY_OUTPUT_TOLERANCE * d->tolerance;
  return (sy_guarded_columns){(const float *)(record + l->b.panels_at),
                              (const float *)(record + l->b.scales_at),
                              (float *)(record + l->b.figures_at),
                              p->n.count,
                              p->k.count,
                              1 / (tolerance * tolerance)};
}

// A row's noise costs at most the largest energy, and its squares earn at least the smallest margin.
static float allowance_of(const sy_routines *routines, sy_noise_budget budget, int64_t depth) {
  float margin = INFINITY, energy = 0;
  routines->fold[SY_OP_MINIMUM](depth, &margin, budget.margin, NULL, NULL);
  routines->fold[SY_OP_MAXIMUM](depth, &energy, budget.energy, NULL, NULL);
  return margin == 0 && energy == 0 ? INFINITY : margin / energy;
}

// The client packs one block of one panel at a time as floats, and that is quantised while it is in the L1 cache.
// Returns the allowance, or NaN if a column cannot be quantised.
static float quantize_block(const sy_driver *d, const sy_gemm_pass *p, char *record, char *scratch) {
  const sy_routines *routines = d->guarded->routines;
  const sy_guarded_layout *l = &d->layout;
  const int64_t nr = d->guarded->nr, steps = sy_ukernel_steps(d->guarded, p->k.count),
                blocks = sy_int16_blocks(p->k.count);
  float *panels = (float *)(record + l->b.panels_at), *scales = (float *)(record + l->b.scales_at);
  float *staged = (float *)(scratch + l->staged_at), *profile = (float *)(scratch + l->profile_at);
  const sy_ukernel staging = {.routines = routines,
                              .nr = d->guarded->nr,
                              .kr = d->stages_pairs ? 2 : 1,
                              .pack_b = d->stages_pairs ? sy_pack_b_bf16 : sy_pack_b_f32};
  const sy_guarded_columns columns = columns_of(d, p, record);
  memset(profile, 0, (size_t)(SY_INT16_BLOCK * 2 * routines->lanes) * sizeof *profile);
  memset(columns.figures, 0, (size_t)sy_round_up(p->n.count, routines->lanes) * sizeof(float[SY_COLUMN_FIGURES]));
  for (int64_t block = 0, done = 0; block < blocks; block++, done += SY_INT16_BLOCK) {
    const sy_interval k = sy_interval_part(p->k, done, SY_INT16_BLOCK);
    for (int64_t column = 0; column < p->n.count; column += nr) {
      const sy_interval n = sy_interval_part(p->n, column, nr);
      d->client->pack_b(d, &staging, p->batch, k, n, staged, (float *)(scratch + d->spare_at));
      const sy_int16_panel panel = {staged,
                                    panels + column * steps + done / 2 * nr,
                                    scales + column * blocks + block * nr,
                                    k.count,
                                    n.count,
                                    k.start,
                                    d->stages_pairs,
                                    profile,
                                    columns.figures + column * SY_COLUMN_FIGURES,
                                    done};
      if (!routines->quantize_panel(&panel)) return NAN;
    }
    const sy_noise_budget budget = budget_of(d, record, done);
    routines->fold_profile(&budget, profile, k.count, ROW_TOLERANCE * d->tolerance);
  }
  routines->finish_columns(&columns);
  return allowance_of(routines, budget_of(d, record, 0), p->k.count);
}

const char *sy_guarded_block(const sy_driver *d, const sy_gemm_pass *p, char *scratch) {
  char *own = scratch + d->layout.b_at;
  if (!d->packed) *(float *)own = quantize_block(d, p, own, scratch);
  const char *record = d->packed ? sy_guarded_kept_block(d, p) : own;
  return isnan(*(const float *)record) ? NULL : record;
}

// Kept records lie part after part of the columns, and within a part block after block.

int64_t sy_guarded_kept_bytes(const sy_driver *d) { return d->n_parts * sy_ceil_div(d->k, d->kc) * d->layout.b.bytes; }

const char *sy_guarded_kept_block(const sy_driver *d, const sy_gemm_pass *p) {
  return d->packed + (p->n_part * sy_ceil_div(d->k, d->kc) + p->k.start / d->kc) * d->layout.b.bytes;
}

typedef struct keeping {
  const sy_driver *driver;
  char *to;
} keeping;

static void keep_block(const void *context, int64_t task, int worker) {
  const keeping *job = context;
  const sy_driver *d = job->driver;
  const int64_t blocks = sy_ceil_div(d->k, d->kc);
  const sy_gemm_pass p = {.n = sy_part(d->n, d->guarded->nr, d->n_parts, task / blocks),
                          .k = sy_interval_part((sy_interval){0, d->k}, task % blocks * d->kc, d->kc)};
  char *record = job->to + task * d->layout.b.bytes;
  *(float *)record = quantize_block(d, &p, record, sy_worker_scratch(d, worker));
}

void sy_guarded_pack_all(const sy_driver *d, char *to) {
  sy_pool_run(d->pool, keep_block, &(keeping){d, to}, d->n_parts * sy_ceil_div(d->k, d->kc));
}

bool sy_guarded_multiply(const sy_driver *d, const sy_gemm_pass *p, int64_t row, const sy_block *strip,
                         const char *block, const sy_tiles *tiles, char *scratch) {
  const sy_guarded_layout *l = &d->layout;
  const sy_routines *routines = d->guarded->routines;
  char *record = l->shared_slabs ? sy_guarded_shared_strip(d, p, row) : scratch + l->a_at;
  if (!l->shared_slabs) quantize_strip(d, strip, p->k.start, record, scratch);
  const float *scales = (const float *)(record + l->a.scales_at), allowance = *(const float *)block;
  const sy_row_figures *figures = (const sy_row_figures *)(record + l->a.figures_at);
  const sy_guarded_columns columns = columns_of(d, p, block);
  const sy_noise_budget budget = budget_of(d, block, 0);
  for (int64_t i = 0; i < strip->rows; i++) {
    if (isnan(figures[i].noise_ratio) || !routines->outputs_fit(&columns, &figures[i], samples_of(d, record, i)))
      return false;
    if (figures[i].noise_ratio < allowance) continue; // equality is not enough: both may have underflowed to zero
    const sy_block one = sy_block_part(*strip, i, 1, 0, strip->columns);
    if (!routines->row_fits(&budget, widened(d, &one, scratch), scales + i * sy_int16_blocks(one.columns), one.columns))
      return false;
  }
  sy_tiles integers = *tiles;
  integers.a = record;
  integers.a_stride = l->depth * (int64_t)sizeof(int16_t);
  integers.a_scales = scales;
  integers.b = columns.panels;
  integers.b_scales = columns.scales;
  integers.rows = strip->rows;
  integers.steps = sy_ukernel_steps(d->guarded, strip->columns);
  d->guarded->multiply(&integers);
  return true;
}

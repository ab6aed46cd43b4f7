// The two guards of a product on integers. A strip is multiplied as integers only if each of its rows passes both, and
// sums over passes then keep their bounds. Noise is as in integers.h.
//
// The guard of rows. The variances of a row's errors sum to at most
//
//   sum_k noise(a_k) energy_k + a_k^2 noise(b_k), where energy_k = sum_j b_kj^2 and noise(b_k) = sum_j noise(b_kj),
//
// which must be at most (u / 3)^2 times sum_k a_k^2 energy_k. The worst k usually settles that with one comparison for
// a row; otherwise the sums are worked out.
//
// The guard of outputs. One output's variance, sum_k noise(a_k) b_k^2 + a_k^2 noise(b_k), must be at most (2u)^2 times
// sum_k (a_k b_k)^2. Cauchy-Schwarz bounds the first sum from above by figures of the row and of the column alone. The
// second is bounded from below in two ways:
//
// - It is at least the depth times the geometric means of a_k^2 and of b_k^2, however the values are paired. That
//   settles a dense row of like values against all columns at once.
// - It is at least any part of itself. The products of the row's largest values are added up, a few at a time, until
//   each column has enough. That suits sparse and peaked rows, such as those that come out of an activation.
#include "host/kernels/gemm/guarded.h"

#include <math.h>

enum {
  LEAST_SIZE = 48,              // with fewer rows, columns or products, quantising costs more than it saves
  SHARING_STRIPS = 4,           // in one task of quantising
  SHARED_BYTES = 16 << 20,      // for each thread, unless one slab is larger
  LARGEST_SLAB_BYTES = 64 << 20 // that is shared at all
};

// In units of u. A row's bound is three standard deviations away, even if all its errors move together.
static const float ROW_TOLERANCE = 1.0F / 3;

// Too few values of f16 are whole to keep its bound of 2^-13.
float sy_int16_tolerance(sy_precision precision, sy_dtype dtype) {
  if (precision != SY_PRECISION_DEFAULT) return 0;
  return dtype == SY_F32 ? 0x1p-8F : dtype == SY_BF16 ? 0x1p-10F : 0;
}

bool sy_product_takes_integers(const sy_driver *plan) {
  return plan->method.multiply_integers && plan->tolerance > 0 &&
         sy_min64(plan->m, sy_min64(plan->n, plan->k)) >= LEAST_SIZE;
}

int64_t sy_integer_reserve(sy_driver *plan, int64_t columns) {
  const sy_routines *routines = plan->method.routines;
  const int64_t blocks = sy_int16_blocks(plan->stretch), depth = blocks * SY_INT16_BLOCK;
  sy_integer_layout *layout = &plan->layout;
  *layout = (sy_integer_layout){.row_pitch = depth};
  layout->scales_at = SY_TILE_ROWS * depth * (int64_t)sizeof(int16_t);
  layout->figures_at = layout->scales_at + SY_TILE_ROWS * blocks * SY_FLOAT_BYTES;
  layout->samples_at = sy_round_up(layout->figures_at + SY_TILE_ROWS * (int64_t)sizeof(sy_row_figures), SY_CACHE_LINE);
  layout->record_bytes = layout->samples_at + (int64_t)sizeof(uint32_t[SY_TILE_ROWS][SY_ROW_SAMPLES]);

  int64_t *used = &plan->worker_bytes;
  layout->panels_at = sy_reserve(used, depth / 2 * columns * SY_FLOAT_BYTES);
  layout->panel_scales_at = sy_reserve(used, blocks * columns * SY_FLOAT_BYTES);
  layout->staged_at = sy_reserve(used, SY_INT16_BLOCK * routines->panel_width * SY_FLOAT_BYTES);
  layout->profile_at = sy_reserve(used, SY_INT16_BLOCK * 2 * routines->lanes * SY_FLOAT_BYTES);
  layout->budget_at = sy_reserve(used, 2 * depth * SY_FLOAT_BYTES);
  layout->columns_at = sy_reserve(used, (columns + routines->lanes) * SY_COLUMN_FIGURES * SY_FLOAT_BYTES);
  layout->record_at = sy_reserve(used, layout->record_bytes);

  const int64_t threads = sy_pool_threads(plan->pool), slabs = plan->batches * plan->m_parts;
  layout->shared_at = *used * threads;
  layout->slab_strips = sy_largest_part(plan->m, SY_TILE_ROWS, plan->m_parts) / SY_TILE_ROWS;
  layout->slab_bytes = sy_ceil_div(plan->k, plan->stretch) * layout->slab_strips * layout->record_bytes;
  if (plan->n_parts > 1 && layout->slab_bytes <= LARGEST_SLAB_BYTES) {
    const int64_t rounds = sy_ceil_div(slabs, sy_max64(1, threads * SHARED_BYTES / layout->slab_bytes));
    layout->shared_slabs = sy_ceil_div(slabs, rounds);
  }
  return layout->shared_at + layout->shared_slabs * layout->slab_bytes;
}

char *sy_shared_record(const sy_driver *plan, const sy_pass *p, int64_t row) {
  const sy_integer_layout *layout = &plan->layout;
  return plan->scratch + layout->shared_at + (p->slab - plan->slabs.start) * layout->slab_bytes +
         (p->k.start / plan->stretch * layout->slab_strips + row / SY_TILE_ROWS) * layout->record_bytes;
}

static const float *widened(const sy_driver *plan, const sy_block *rows, char *scratch) {
  float *to = (float *)(scratch + plan->strip_at);
  plan->method.routines->widen(to, sy_row_pitch(rows->columns), rows, false);
  return to;
}

static uint32_t *samples_of(const sy_driver *plan, char *record, int64_t row) {
  return (uint32_t *)(record + plan->layout.samples_at) + row * SY_ROW_SAMPLES;
}

static void quantize_strip(const sy_driver *plan, const sy_block *strip, int64_t first, char *record, char *scratch) {
  const sy_integer_layout *layout = &plan->layout;
  const float *rows = widened(plan, strip, scratch);
  const int64_t pitch = sy_row_pitch(strip->columns);
  plan->method.routines->quantize_rows(&(sy_int16_rows){
      rows, (int16_t *)record, (float *)(record + layout->scales_at), (sy_row_figures *)(record + layout->figures_at),
      pitch, layout->row_pitch, strip->rows, strip->columns, .first = first});
  for (int64_t i = 0; i < strip->rows; i++)
    plan->method.routines->pick_samples(samples_of(plan, record, i), rows + i * pitch, strip->columns);
}

static int64_t sharing_tasks(const sy_driver *plan) { return sy_ceil_div(plan->layout.slab_strips, SHARING_STRIPS); }

static void share_task(const void *context, int64_t task, int worker) {
  const sy_driver *plan = context;
  const int64_t slab = plan->slabs.start + task / sharing_tasks(plan);
  const int64_t top = task % sharing_tasks(plan) * SHARING_STRIPS * SY_TILE_ROWS;
  sy_pass p = {slab, slab / plan->m_parts, .m = sy_part(plan->m, SY_TILE_ROWS, plan->m_parts, slab % plan->m_parts)};
  const sy_block a = plan->client->a(plan, p.batch);
  for (int64_t row = top; row < sy_min64(p.m.count, top + SHARING_STRIPS * SY_TILE_ROWS); row += SY_TILE_ROWS) {
    for (int64_t k = 0; k < plan->k; k += plan->stretch) {
      p.k = (sy_interval){k, sy_min64(plan->stretch, plan->k - k)};
      const sy_block strip = sy_strip_of(a, &p, row);
      quantize_strip(plan, &strip, k, sy_shared_record(plan, &p, row), plan->scratch + worker * plan->worker_bytes);
    }
  }
}

void sy_integer_share(const sy_driver *plan) {
  sy_pool_run(plan->pool, share_task, plan, plan->slabs.count * sharing_tasks(plan));
}

static sy_noise_budget budget_from(const sy_driver *plan, char *scratch, int64_t k) {
  float *energy = (float *)(scratch + plan->layout.budget_at) + k;
  return (sy_noise_budget){energy, energy + plan->layout.row_pitch};
}

static sy_guarded_columns columns_from(const sy_driver *plan, const sy_pass *p, char *scratch) {
  const sy_integer_layout *layout = &plan->layout;
  const float tolerance = SY_OUTPUT_TOLERANCE * plan->tolerance;
  return (sy_guarded_columns){(const float *)(scratch + layout->panels_at),
                              (const float *)(scratch + layout->panel_scales_at),
                              (float *)(scratch + layout->columns_at),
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

float sy_integer_pack(const sy_driver *plan, const sy_pass *p, char *scratch) {
  const sy_routines *routines = plan->method.routines;
  const sy_integer_layout *layout = &plan->layout;
  const int64_t width = routines->panel_width, steps = sy_ceil_div(p->k.count, 2);
  const int64_t blocks = sy_int16_blocks(p->k.count);
  float *panels = (float *)(scratch + layout->panels_at), *scales = (float *)(scratch + layout->panel_scales_at);
  float *staged = (float *)(scratch + layout->staged_at), *profile = (float *)(scratch + layout->profile_at);
  memset(profile, 0, (size_t)(SY_INT16_BLOCK * 2 * routines->lanes) * sizeof *profile);
  const sy_method staging = {routines, .pairs = plan->stages_pairs};
  const sy_guarded_columns columns = columns_from(plan, p, scratch);
  memset(columns.figures, 0, (size_t)sy_round_up(p->n.count, routines->lanes) * sizeof(float[SY_COLUMN_FIGURES]));
  for (int64_t block = 0, done = 0; block < blocks; block++, done += SY_INT16_BLOCK) {
    const sy_interval k = {p->k.start + done, sy_min64(SY_INT16_BLOCK, p->k.count - done)};
    for (int64_t column = 0; column < p->n.count; column += width) {
      const sy_interval n = {p->n.start + column, sy_min64(width, p->n.count - column)};
      plan->client->pack_b(plan, &staging, p->batch, k, n, staged, (float *)(scratch + plan->spare_at));
      const sy_int16_panel panel = {staged,
                                    panels + column * steps + done / 2 * width,
                                    scales + column * blocks + block * width,
                                    k.count,
                                    n.count,
                                    k.start,
                                    staging.pairs,
                                    profile,
                                    columns.figures + column * SY_COLUMN_FIGURES,
                                    done};
      if (!routines->quantize_panel(&panel)) return NAN;
    }
    const sy_noise_budget budget = budget_from(plan, scratch, done);
    routines->fold_profile(&budget, profile, k.count, ROW_TOLERANCE * plan->tolerance);
  }
  routines->finish_columns(&columns);
  return allowance_of(routines, budget_from(plan, scratch, 0), p->k.count);
}

bool sy_integer_multiply(const sy_driver *plan, const sy_pass *p, int64_t row, const sy_block *strip, float allowance,
                         sy_tiles *tiles, char *scratch) {
  const sy_integer_layout *layout = &plan->layout;
  char *record = layout->shared_slabs ? sy_shared_record(plan, p, row) : scratch + layout->record_at;
  if (!layout->shared_slabs) quantize_strip(plan, strip, p->k.start, record, scratch);
  const sy_routines *routines = plan->method.routines;
  const float *scales = (const float *)(record + layout->scales_at);
  const sy_row_figures *figures = (const sy_row_figures *)(record + layout->figures_at);
  const sy_guarded_columns columns = columns_from(plan, p, scratch);
  const sy_noise_budget budget = budget_from(plan, scratch, 0);
  for (int64_t i = 0; i < strip->rows; i++) {
    if (isnan(figures[i].noise_ratio) || !routines->outputs_fit(&columns, &figures[i], samples_of(plan, record, i)))
      return false;
    if (figures[i].noise_ratio < allowance) continue; // not if they are equal: both may have underflowed to zero
    const sy_block one = sy_block_part(*strip, i, 1, 0, strip->columns);
    if (!routines->row_fits(&budget, widened(plan, &one, scratch), scales + i * sy_int16_blocks(one.columns),
                            one.columns))
      return false;
  }
  tiles->a = record;
  tiles->a_stride = layout->row_pitch * (int64_t)sizeof(int16_t);
  tiles->a_scales = scales;
  tiles->b = columns.panels;
  tiles->b_scales = columns.scales;
  tiles->rows = strip->rows;
  tiles->steps = sy_ceil_div(strip->columns, 2);
  plan->method.multiply_integers(tiles);
  return true;
}

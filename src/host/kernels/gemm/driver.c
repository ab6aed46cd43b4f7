#include "host/kernels/gemm/driver.h"

#include <math.h>

#include "host/kernels/gemm/guarded.h"

enum {
  BLOCK_COLUMNS = 256,
  NARROW_COLUMNS = 128,
  FETCHING_STRIPS = 48,
  BLOCK_ROWS = 2046,  // keeps a task's sums within 2 MiB
  AMPLE_ROWS = 512,   // with this many rows, packing b costs little
  SHARING_ROWS = 128, // or with this many, reading b where it was packed for all tasks
  SHARED_PANEL_BYTES = 16 << 20,
  LONGEST_STEPS = 1024 // keeps a strip of a within the L1 cache
};

sy_method sy_method_for(const sy_kernels *kernels, sy_precision precision, sy_dtype dtype, int64_t k,
                        int64_t k_stride) {
  bool pairs =
      kernels->multiply_pairs && precision == SY_PRECISION_DEFAULT && dtype == SY_BF16 && k % 2 == 0 && k_stride == 1;
  return (sy_method){kernels->routines, pairs ? kernels->multiply_pairs : kernels->routines->multiply, pairs,
                     pairs ? NULL : kernels->multiply_integers};
}

// Pairs of rows that are not neighbours in memory are widened, then merged.
static void pack_pairs(const sy_routines *routines, float *panel, const sy_block *b, float *spare) {
  enum { ROWS = SY_PACK_SPARE_BYTES / SY_FLOAT_BYTES / SY_WIDEST_PANEL };
  int32_t offsets[ROWS];
  for (int i = 0; i < ROWS; i++) offsets[i] = i * SY_WIDEST_PANEL;
  for (int64_t row = 0; row < b->rows; row += ROWS) {
    sy_block part = sy_block_part(*b, row, sy_min64(ROWS, b->rows - row), 0, b->columns);
    routines->widen(spare, SY_WIDEST_PANEL, &part, false);
    routines->gather_rows(panel + row / 2 * routines->panel_width, spare, offsets, part.rows,
                          (sy_interval){0, part.columns}, true);
  }
}

void sy_pack_panels(const sy_method *method, float *panels, const sy_block *b, float *spare) {
  const int64_t width = method->routines->panel_width, steps = b->rows >> method->pairs;
  const bool adjacent = method->pairs && b->row_stride == 2; // then a pair moves as the bits of one f32
  const sy_block whole = adjacent ? (sy_block){b->data, SY_F32, steps, b->columns, 4, b->column_stride} : *b;
  for (int64_t column = 0; column < b->columns; column += width, panels += steps * width) {
    sy_block part = sy_block_part(whole, 0, whole.rows, column, sy_min64(width, b->columns - column));
    if (method->pairs && !adjacent) {
      pack_pairs(method->routines, panels, &part, spare);
    } else {
      method->routines->widen(panels, width, &part, false);
    }
  }
}

void sy_point_at_rows(const sy_method *method, sy_tiles *tiles, const sy_block *a, float *spare) {
  tiles->rows = a->rows;
  tiles->steps = a->columns >> method->pairs;
  if (method->pairs || (a->dtype == SY_F32 && a->column_stride == SY_FLOAT_BYTES)) {
    tiles->a = a->data;
    tiles->a_stride = a->row_stride;
    return;
  }
  method->routines->widen(spare, sy_row_pitch(a->columns), a, false);
  tiles->a = (const char *)spare;
  tiles->a_stride = sy_row_pitch(a->columns) * SY_FLOAT_BYTES;
}

sy_prefetch sy_prefetch_of(sy_block block) {
  const int64_t bytes = sy_dtype_bytes(block.dtype);
  if (block.column_stride != bytes) block = sy_block_transposed(block);
  if (block.column_stride != bytes || block.rows <= 0 || block.columns <= 0) return (sy_prefetch){0};
  const int64_t skew = (int64_t)(((uintptr_t)block.data | (uintptr_t)block.row_stride) % SY_CACHE_LINE);
  return (sy_prefetch){block.data, block.rows, sy_ceil_div(skew + block.columns * bytes, SY_CACHE_LINE),
                       block.row_stride};
}

// The epilogue wants lines that are contiguous in the output: here, the columns of the sums.
static void hand_over_columns(const sy_routines *routines, const sy_epilogue *epilogue, const sy_accumulators *sums,
                              int64_t out_step, int worker) {
  enum { LINES = 2 * SY_MOST_LANES, LENGTH = SY_MOST_LANES * SY_TILE_ROWS };
  _Alignas(SY_CACHE_LINE) float transposed[LINES * LENGTH];
  const sy_block columns = {(const char *)sums->values,   SY_F32, sums->length, sums->lines, SY_FLOAT_BYTES,
                            sums->stride * SY_FLOAT_BYTES};
  for (int64_t line = 0; line < columns.rows; line += LINES) {
    for (int64_t start = 0; start < columns.columns; start += LENGTH) {
      const sy_block part = sy_block_part(columns, line, sy_min64(LINES, columns.rows - line), start,
                                          sy_min64(LENGTH, columns.columns - start));
      routines->widen(transposed, LENGTH, &part, false);
      epilogue->take(epilogue->context,
                     &(sy_accumulators){transposed, part.rows, part.columns, LENGTH,
                                        sums->offset + line * out_step + start, out_step},
                     worker);
    }
  }
}

void sy_deliver(const sy_routines *routines, const sy_destination *output, const sy_accumulators *sums,
                int64_t out_step, int worker) {
  const sy_epilogue *epilogue = output->epilogue;
  if (!epilogue) {
    const int64_t bytes = sy_dtype_bytes(output->dtype);
    const sy_block out = {output->data + sums->offset * bytes,
                          output->dtype,
                          sums->lines,
                          sums->length,
                          sums->out_stride * bytes,
                          out_step * bytes};
    routines->narrow(&out, sums->values, sums->stride);
  } else if (sums->out_stride == 1 && sums->lines > 1) {
    hand_over_columns(routines, epilogue, sums, out_step, worker);
  } else if (out_step == 1) {
    epilogue->take(epilogue->context, sums, worker);
  } else {
    for (int64_t i = 0; i < sums->lines; i++) {
      const sy_accumulators singles = {sums->values + i * sums->stride,     sums->length, 1, 1,
                                       sums->offset + i * sums->out_stride, out_step};
      epilogue->take(epilogue->context, &singles, worker);
    }
  }
}

// Equal stretches, each as long as the caches allow.
static int64_t choose_stretch(const sy_driver *plan) {
  const sy_routines *routines = plan->method.routines;
  int64_t steps = routines->block_steps;
  for (int64_t columns = BLOCK_COLUMNS / 2; columns >= plan->n && steps < LONGEST_STEPS; columns /= 2) steps *= 2;
  const int64_t longest = plan->integers ? 2 * routines->block_steps : steps << plan->method.pairs;
  if (plan->k <= longest + longest / 4) return plan->k; // a single stretch keeps no sums, which leaves more room
  int64_t unit = routines->lanes << plan->method.pairs;
  if (unit * plan->k_unit <= longest) unit *= plan->k_unit;
  if (plan->integers) unit = SY_INT16_BLOCK;
  return sy_largest_part(plan->k, unit, sy_ceil_div(plan->k, longest / unit * unit));
}

// Shared panels lie batch after batch, and within that stretch after stretch. This counts the floats before a stretch.
static int64_t panels_before(const sy_driver *plan, int64_t batch, int64_t k) {
  return ((batch * plan->k + k) >> plan->method.pairs) * sy_round_up(plan->n, plan->method.routines->panel_width);
}

// Cuts until every thread has work, and on while that is nearly free: small tasks even out the end. Cutting the rows
// repeats the packing of b, so wide tasks lose columns first. But the columns of a task on integers share a guard, so
// the number of threads must not change them.
static void share_out(sy_driver *plan, int64_t threads, int64_t ample_rows) {
  const int64_t width = plan->method.routines->panel_width;
  for (int64_t tasks; (tasks = plan->batches * plan->m_parts * plan->n_parts) < 8 * threads;) {
    const int64_t rows = sy_largest_part(plan->m, SY_TILE_ROWS, plan->m_parts);
    const int64_t columns = sy_largest_part(plan->n, width, plan->n_parts);
    const bool even = tasks % threads == 0 && (plan->integers || sy_ceil_div(plan->n, width) % plan->n_parts == 0);
    const bool nearly_even = tasks >= 4 * threads && sy_round_up(tasks, threads) - tasks <= tasks / 16;
    if (rows < 2 * ample_rows && (even || nearly_even)) return;
    const bool wide = columns >= rows || (!plan->shares_panels && columns > NARROW_COLUMNS);
    if (!plan->integers && columns > width && wide) {
      plan->n_parts++;
    } else if (rows > SY_TILE_ROWS) {
      plan->m_parts++;
    } else {
      return;
    }
  }
}

size_t sy_driver_plan(sy_driver *plan, sy_pool *pool) {
  const int64_t width = plan->method.routines->panel_width;
  if (plan->batches == 0 || plan->m == 0 || plan->n == 0) return 0;
  double work = (double)plan->batches * (double)plan->m * (double)(plan->n + width) * (double)(plan->k + 1);
  plan->large = work >= SY_SMALL_PRODUCT;
  plan->pool = plan->large ? pool : NULL;
  plan->integers = sy_product_takes_integers(plan);
  plan->stretch = choose_stretch(plan);
  plan->m_parts = sy_ceil_div(plan->m, BLOCK_ROWS);
  plan->n_parts = sy_ceil_div(plan->n, plan->integers ? NARROW_COLUMNS : BLOCK_COLUMNS);
  const int threads = sy_pool_threads(plan->pool);
  plan->shares_panels = !plan->integers && plan->large && plan->k > 0 &&
                        panels_before(plan, plan->batches, 0) <= SHARED_PANEL_BYTES / SY_FLOAT_BYTES;
  if (threads > 1) share_out(plan, threads, AMPLE_ROWS);
  plan->shares_panels &= plan->m_parts > 1;
  if (threads > 1 && plan->shares_panels) share_out(plan, threads, SHARING_ROWS);

  int64_t columns = sy_largest_part(plan->n, width, plan->n_parts), steps = plan->stretch >> plan->method.pairs;
  int64_t rows = sy_largest_part(plan->m, SY_TILE_ROWS, plan->m_parts);
  if (plan->stretch == plan->k) rows = sy_min64(rows, plan->finish_rows);
  int64_t used = 0;
  plan->sums_stride = sy_row_pitch(columns);
  plan->panels_at = sy_reserve(&used, plan->shares_panels ? 0 : steps * columns * SY_FLOAT_BYTES);
  plan->strip_at = sy_reserve(&used, SY_TILE_ROWS * sy_row_pitch(plan->stretch) * SY_FLOAT_BYTES);
  plan->sums_at = sy_reserve(&used, rows * plan->sums_stride * SY_FLOAT_BYTES);
  plan->spare_at = sy_reserve(&used, plan->spare_bytes);
  plan->worker_bytes = used;
  if (plan->integers) return (size_t)sy_integer_reserve(plan, columns);
  return (size_t)(used * threads + (plan->shares_panels ? panels_before(plan, plan->batches, 0) * SY_FLOAT_BYTES : 0));
}

static float *shared_panels(const sy_driver *plan, int64_t batch, sy_interval k, int64_t column) {
  return (float *)(plan->scratch + sy_pool_threads(plan->pool) * plan->worker_bytes) +
         panels_before(plan, batch, k.start) + column * (k.count >> plan->method.pairs);
}

// A task packs one panel along all of k, unless there are too few panels to go round.
static int64_t shared_panel_parts(const sy_driver *plan) {
  const int64_t panels = plan->batches * sy_ceil_div(plan->n, plan->method.routines->panel_width);
  return sy_min64(sy_ceil_div(plan->k, plan->stretch), sy_ceil_div(4 * sy_pool_threads(plan->pool), panels));
}

static void pack_shared(const void *context, int64_t task, int worker) {
  const sy_driver *plan = context;
  const int64_t width = plan->method.routines->panel_width, parts = shared_panel_parts(plan);
  const int64_t panels = sy_ceil_div(plan->n, width), batch = task / parts / panels;
  const int64_t column = task / parts % panels * width;
  const sy_interval depth = sy_part(plan->k, plan->stretch, parts, task % parts);
  const sy_interval n = {column, sy_min64(width, plan->n - column)};
  float *spare = (float *)(plan->scratch + worker * plan->worker_bytes + plan->spare_at);
  for (int64_t top = depth.start; top < depth.start + depth.count; top += plan->stretch) {
    const sy_interval k = {top, sy_min64(plan->stretch, plan->k - top)};
    plan->client->pack_b(plan, &plan->method, batch, k, n, shared_panels(plan, batch, k, column), spare);
  }
}

// Neighbouring tasks read the same part of b, unless they share a.
static sy_pass first_pass(const sy_driver *plan, int64_t task) {
  const int64_t block = task / plan->m_parts;
  const int64_t slab = plan->layout.shared_slabs ? plan->slabs.start + task / plan->n_parts
                                                 : block / plan->n_parts * plan->m_parts + task % plan->m_parts;
  const int64_t n_part = (plan->layout.shared_slabs ? task : block) % plan->n_parts;
  return (sy_pass){slab,
                   slab / plan->m_parts,
                   sy_part(plan->m, SY_TILE_ROWS, plan->m_parts, slab % plan->m_parts),
                   sy_part(plan->n, plan->method.routines->panel_width, plan->n_parts, n_part),
                   {0, plan->stretch}};
}

static sy_prefetch strip_ahead(const sy_driver *plan, const sy_pass *p, sy_block a, int64_t row) {
  if (!plan->layout.shared_slabs) return sy_prefetch_of(sy_strip_of(a, p, row));
  return (sy_prefetch){sy_shared_record(plan, p, row), 1, plan->layout.record_bytes / SY_CACHE_LINE, 0};
}

// While a strip is multiplied, the next one is fetched. The last strips also fetch b for the pass that is likely to
// come next, which may be NULL; any earlier, it would only crowd the panels out of the cache.
static void run_pass(const sy_driver *plan, const sy_pass *p, const sy_pass *next, int worker) {
  char *scratch = plan->scratch + worker * plan->worker_bytes;
  const sy_driver_client *client = plan->client;
  float *panels = (float *)(scratch + plan->panels_at), *sums = (float *)(scratch + plan->sums_at);
  if (plan->shares_panels) panels = shared_panels(plan, p->batch, p->k, p->n.start);
  const sy_block a = client->a(plan, p->batch);
  sy_prefetch next_a = {0}, next_b = {0};
  if (next) next_a = strip_ahead(plan, next, client->a(plan, next->batch), 0);
  if (next && !plan->shares_panels) next_b = sy_prefetch_of(client->b_source(plan, next->batch, next->k, next->n));
  const int64_t fetching_strips = sy_min64(FETCHING_STRIPS, sy_ceil_div(p->m.count, SY_TILE_ROWS));
  const int64_t share = next_b.runs ? sy_ceil_div(next_b.runs, fetching_strips) : 0;
  sy_tiles tiles = {.c_stride = plan->sums_stride, .columns = p->n.count, .add = p->k.start > 0};

  const float allowance = plan->integers ? sy_integer_pack(plan, p, scratch) : NAN;
  bool packed = plan->shares_panels;
  for (int64_t first = 0; first < p->m.count; first += plan->finish_rows) {
    const int64_t end = sy_min64(first + plan->finish_rows, p->m.count);
    float *band = plan->stretch < plan->k ? sums + first * plan->sums_stride : sums;
    for (int64_t row = first; row < end; row += SY_TILE_ROWS) {
      const sy_block strip = sy_strip_of(a, p, row);
      tiles.c = band + (row - first) * plan->sums_stride;
      if (plan->large)
        tiles.ahead[0] = row + SY_TILE_ROWS < p->m.count ? strip_ahead(plan, p, a, row + SY_TILE_ROWS) : next_a;
      if (share && p->m.count - row <= fetching_strips * SY_TILE_ROWS) {
        if (tiles.ahead[1].runs < next_b.runs) next_b.start += tiles.ahead[1].runs * next_b.stride;
        next_b.runs -= tiles.ahead[1].runs;
        tiles.ahead[1] = (sy_prefetch){next_b.start, sy_min64(share, next_b.runs), next_b.lines, next_b.stride};
      }
      if (!isnan(allowance) && sy_integer_multiply(plan, p, row, &strip, allowance, &tiles, scratch)) continue;
      if (!packed)
        client->pack_b(plan, &plan->method, p->batch, p->k, p->n, panels, (float *)(scratch + plan->spare_at));
      packed = true;
      tiles.b = panels;
      sy_point_at_rows(&plan->method, &tiles, &strip, (float *)(scratch + plan->strip_at));
      plan->method.multiply(&tiles);
    }
    if (p->k.start + p->k.count < plan->k) continue;
    client->finish(plan, p->batch, (sy_interval){p->m.start + first, end - first}, p->n, band, worker);
  }
}

static void run_task(const void *context, int64_t task, int worker) {
  const sy_driver *plan = context;
  sy_pass p = first_pass(plan, task), next = p;
  for (; p.k.start + p.k.count < plan->k; p = next) {
    next.k = (sy_interval){p.k.start + p.k.count, sy_min64(plan->stretch, plan->k - p.k.start - p.k.count)};
    run_pass(plan, &p, &next, worker);
  }
  const int64_t likely = task + sy_pool_threads(plan->pool);
  const bool more = plan->large && likely < plan->slabs.count * plan->n_parts;
  if (more) next = first_pass(plan, likely);
  run_pass(plan, &p, more ? &next : NULL, worker);
}

void sy_driver_run(sy_driver *plan, void *scratch) {
  const int64_t slabs = plan->batches * plan->m_parts, shared = plan->layout.shared_slabs;
  plan->scratch = scratch;
  if (plan->shares_panels) {
    const int64_t panels = sy_ceil_div(plan->n, plan->method.routines->panel_width);
    sy_pool_run(plan->pool, pack_shared, plan, plan->batches * panels * shared_panel_parts(plan));
  }
  for (int64_t first = 0; first < slabs; first += plan->slabs.count) {
    plan->slabs = (sy_interval){first, shared ? sy_min64(shared, slabs - first) : slabs};
    if (shared) sy_integer_share(plan);
    sy_pool_run(plan->pool, run_task, plan, plan->slabs.count * plan->n_parts);
  }
}

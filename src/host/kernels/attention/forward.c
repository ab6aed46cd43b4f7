// Attention's forward pass, with an online softmax, so that the whole matrix of scores never exists. A task takes up to
// 256 queries of one head, and passes over the keys once:
//
//   for each block of keys
//     for each panel of queries
//       scores' = k q'; apply the scale, bias and masks; update the softmax; out' += v' weights'
//
// The output is held transposed, like the scores. The weights stay in f32 or become 16-bit
// integers; rounding them to bf16 would break the bound on a bf16 product's error. With integers the key heads are
// taken in rounds: first k and v of a few of them are packed, and then all their queries run.
// Hidden keys are skipped, and a query that sees no key gives zeros. In `plain` attention a hidden key can still affect
// the result, so a panel for which it might is run again without skipping.
#include <math.h>

#include "host/kernels/attention/int16.h"

enum {
  BLOCK_QUERIES = 256,
  BLOCK_SCORES = 4096, // those of one panel, which stay in the L1 cache
  NARROWEST_PANEL = 8,
  VANISHING_GAP = 104, // exp(-104) is zero in f32
  ROUND_BYTES_A_THREAD = 4 << 20,
  MOST_ROUND_BYTES = 48 << 20,
};

typedef struct attention_job {
  sy_attention_plan plan;
  sy_attention attention; // the caller's, or as regroup changed it
  int64_t out_strides[4];
  const sy_ukernel *scoring; // multiplies k q', where that does not take integers
  const sy_ukernel *f32, *int16;
  sy_head_layout layout;
  int64_t parts, block_keys, round_heads; // round_heads is 0 if there is nothing to do
  int64_t q_at, q_scales_at, keys_at, values_at, scores_at, outputs_at, maxima_at, denominators_at, credits_at,
      spare_at;
  int64_t worker_bytes;

  // Set for each run, in a copy of the plan.
  sy_heads heads;
  char *out, *scratch, *packed;
  float *logsumexp;
  int64_t first_head; // of the round, counting the key heads of all images
} attention_job;

typedef struct task {
  const attention_job *job;
  char *scratch;
  sy_head head;
  sy_packed_head packed;
  sy_interval queries;
  bool integer_scores[BLOCK_QUERIES / NARROWEST_PANEL]; // for each panel
} task;

// `pair` counts the query heads of the round.
static task task_of(const attention_job *job, int64_t pair, int worker) {
  const sy_attention *at = job->heads.attention;
  const int64_t group = sy_heads_per_key(at), overall = job->first_head * group + pair;
  return (task){job,
                job->scratch + worker * job->worker_bytes,
                {&job->heads, overall / at->heads, .index = overall % at->heads},
                .packed = {&job->layout, job->packed + pair / group * job->layout.bytes}};
}

static float *area(const task *t, int64_t at) { return (float *)(t->scratch + at); }

// Whether the scale can be left to the softmax, which saves a pass over the scores.
static bool scales_late(const task *t) {
  const sy_attention *at = t->job->heads.attention;
  return !at->has_bias && at->scale > 0 && !t->head.fills && (!at->plain || at->scale <= 1);
}

static float late_scale(const task *t) { return scales_late(t) ? t->job->heads.attention->scale : 1; }

// The first block is never skipped, since it starts the outputs.
static sy_interval keys_to_take(const task *t, sy_interval keys, sy_interval queries) {
  if (t->head.fills) return keys;
  keys = sy_unmasked_keys(&t->head, sy_visible_keys(t->job->heads.attention, keys, queries), queries);
  if (keys.start == 0 && keys.count == 0) keys.count = 1;
  return keys;
}

static void pack_queries(task *t) {
  const attention_job *job = t->job;
  const int64_t width = job->heads.routines->panel_width, depth = job->heads.attention->depth;
  for (int64_t first = 0; first < t->queries.count; first += width) {
    const sy_interval queries = sy_interval_part(t->queries, first, width);
    float *panel = area(t, job->q_at) + first * depth, *spare = area(t, job->spare_at);
    float *scales = area(t, job->q_scales_at) + first * sy_int16_blocks(depth);
    if (job->layout.scores && sy_pack_queries(&t->head, t->packed, queries, panel, scales, spare)) {
      t->integer_scores[first / width] = true;
    } else {
      const sy_block q = sy_block_transposed(sy_head_queries(&t->head, queries));
      sy_pack_panels(job->scoring, panel, &q, spare);
    }
  }
}

// Leaves the products of the panel that starts at query `first` in the scores. `plain` points at the keys once a panel
// has needed them as they are. The keys `next` are fetched meanwhile.
static void score(const task *t, sy_tiles *plain, sy_interval keys, int64_t seen, int64_t first, sy_interval next) {
  const attention_job *job = t->job;
  const sy_attention *at = job->heads.attention;
  const int64_t width = job->heads.routines->panel_width;
  const bool integers = t->integer_scores[first / width];
  if (!integers && !plain->rows) {
    const sy_block k = sy_head_keys(&t->head, keys);
    job->scoring->pack_a(job->scoring, plain, &k, area(t, job->keys_at));
  }
  sy_tiles tiles = integers ? sy_key_tiles(at, t->packed, keys) : *plain;
  if (next.count > 0) {
    tiles.prefetch[0] = integers
                            ? sy_prefetch_of_bytes(tiles.a + keys.count * tiles.a_stride, next.count * tiles.a_stride)
                            : sy_prefetch_of(sy_head_keys(&t->head, next));
  }
  tiles.b = area(t, job->q_at) + first * at->depth;
  tiles.b_scales = area(t, job->q_scales_at) + first * sy_int16_blocks(at->depth);
  tiles.c = area(t, job->scores_at);
  tiles.c_stride = width;
  tiles.rows = seen;
  tiles.columns = sy_min64(width, t->queries.count - first);
  (integers ? job->int16 : job->scoring)->multiply(&tiles);
}

// These two make the values, transposed, the `a` of the tiles.
static void point_at_packed_values(sy_tiles *tiles, sy_packed_values *packed) {
  tiles->a = (const char *)packed->integers;
  tiles->a_stride = SY_INT16_BLOCK * sizeof *packed->integers;
  tiles->a_scales = sy_value_scales(packed, tiles->rows);
}

static void point_at_wide_values(const task *t, sy_tiles *tiles, sy_interval keys, bool *widened) {
  const sy_block v = sy_block_transposed(sy_head_values(&t->head, keys));
  if (!*widened) t->job->heads.routines->widen(area(t, t->job->values_at), sy_row_pitch(keys.count), &v, false);
  *widened = true;
  tiles->a = t->scratch + t->job->values_at;
  tiles->a_stride = sy_row_pitch(keys.count) * SY_FLOAT_BYTES;
}

static void attend_to_block(const task *t, sy_interval keys, sy_interval next) {
  const attention_job *job = t->job;
  const sy_attention *at = job->heads.attention;
  const sy_routines *routines = job->heads.routines;
  const int64_t width = routines->panel_width;
  sy_packed_values *packed = job->layout.values ? sy_values_of(t->packed, keys.start) : NULL;
  if (packed && !packed->usable) packed = NULL;
  float *scores = area(t, job->scores_at), weight_scales[SY_WIDEST_PANEL];
  sy_tiles plain_keys = {0}, mixing = {.b = scores,
                                       .c_stride = width,
                                       .rows = at->value_depth,
                                       .add = keys.start > 0,
                                       .b_scales = weight_scales};
  bool widened = false;

  for (int64_t first = 0; first < t->queries.count; first += width) {
    const sy_interval queries = sy_interval_part(t->queries, first, width), seen = keys_to_take(t, keys, queries);
    if (seen.count <= 0) continue;
    const bool fetches = first + width >= t->queries.count && next.count > 0;
    score(t, &plain_keys, keys, seen.count, first, fetches ? next : (sy_interval){0});
    sy_adjust_scores(&t->head, scores, seen, queries, scales_late(t) ? 1 : at->scale);
    mixing.columns = queries.count;
    mixing.c = area(t, job->outputs_at) + first * at->value_depth;
    const sy_softmax_panel panel = {scores,
                                    mixing.c,
                                    area(t, job->maxima_at) + first,
                                    area(t, job->denominators_at) + first,
                                    job->layout.values ? area(t, job->credits_at) + first : NULL,
                                    seen.count,
                                    mixing.add ? at->value_depth : 0,
                                    queries.count,
                                    late_scale(t)};
    if (fetches) {
      mixing.prefetch[0] = packed ? sy_prefetch_of_bytes(sy_values_of(t->packed, next.start), job->layout.block_bytes)
                                  : sy_prefetch_of(sy_head_values(&t->head, next));
    }
    if (!packed) routines->attention->softmax_step(&panel);
    if (packed && routines->attention->integer_softmax_step(&panel, &packed->factors, weight_scales)) {
      point_at_packed_values(&mixing, packed);
      mixing.steps = sy_ceil_div(seen.count, 2);
      job->int16->multiply(&mixing);
    } else {
      point_at_wide_values(t, &mixing, keys, &widened);
      mixing.steps = seen.count;
      job->f32->multiply(&mixing);
    }
  }
}

static void write_results(const task *t) {
  const attention_job *job = t->job;
  const sy_attention *at = job->heads.attention;
  const sy_routines *routines = job->heads.routines;
  const int64_t width = routines->panel_width, depth = at->value_depth;
  float *denominators = area(t, job->denominators_at);
  if (job->logsumexp) {
    float *logs = job->logsumexp + (t->head.image * at->heads + t->head.index) * at->queries + t->queries.start;
    const float *maxima = area(t, job->maxima_at), scale = late_scale(t);
    routines->arithmetic[SY_OP_LOG](t->queries.count, logs, denominators, NULL, NULL);
    for (int64_t i = 0; i < t->queries.count; i++) logs[i] += maxima[i] * scale;
  }
  for (int64_t i = 0; at->plain && i < t->queries.count; i++)
    denominators[i] = denominators[i] == 0 ? NAN : denominators[i];
  for (int64_t first = 0; first < t->queries.count; first += width) {
    const sy_interval queries = sy_interval_part(t->queries, first, width);
    float *outputs = area(t, job->outputs_at) + first * depth;
    routines->attention->softmax_end(&(sy_softmax_panel){
        .outputs = outputs, .denominators = denominators + first, .value_depth = depth, .queries = queries.count});
    const sy_block out = sy_block_transposed(sy_head_tokens(&t->head, job->out, job->out_strides, queries, depth));
    routines->narrow(&out, outputs, width);
  }
}

static void pass_over_keys(task *t) {
  const int64_t block = t->job->block_keys;
  const sy_attention *at = t->job->heads.attention;
  pack_queries(t);
  sy_start_softmax(area(t, t->job->maxima_at), area(t, t->job->denominators_at), t->queries.count);
  memset(area(t, t->job->credits_at), 0,
         (size_t)sy_round_up(t->queries.count, t->job->heads.routines->lanes) * sizeof(float));
  const sy_interval all = {0, at->keys}, keys = t->head.fills ? all : sy_visible_keys(at, all, t->queries);
  for (int64_t key = 0; key < keys.count; key += block) {
    attend_to_block(t, sy_interval_part(keys, key, block), sy_interval_part(keys, key + block, block));
  }
  write_results(t);
}

static bool has_finite_values(const task *t) {
  const attention_job *job = t->job;
  const sy_attention *at = job->heads.attention;
  float *totals = area(t, job->values_at), total = 0;
  memset(totals, 0, (size_t)sy_round_up(at->value_depth, SY_MOST_LANES) * sizeof *totals);
  const sy_interval all = {0, at->keys};
  for (int64_t key = 0; key < at->keys; key += job->block_keys) {
    if (job->layout.values && sy_values_of(t->packed, key)->usable) continue;
    const sy_block v = sy_head_values(&t->head, sy_interval_part(all, key, job->block_keys));
    job->heads.routines->widen(totals, 0, &v, true);
  }
  job->heads.routines->fold[SY_OP_ADD](at->value_depth, &total, totals, NULL, NULL);
  return isfinite(total);
}

// A hidden key counts if its values are not finite, or if a query has no score far above the fill.
static void redo_where_hidden_keys_count(const task *t) {
  const int64_t width = t->job->heads.routines->panel_width;
  const float fill = t->job->heads.attention->fill, scale = late_scale(t), *maxima = area(t, t->job->maxima_at);
  const bool finite = has_finite_values(t);
  bool counts[SY_COUNT(t->integer_scores)] = {0};
  for (int64_t first = 0; first < t->queries.count; first += width) {
    int clear = finite;
    for (int64_t i = first; i < sy_min64(first + width, t->queries.count); i++)
      clear &= maxima[i] * scale - fill > VANISHING_GAP;
    counts[first / width] = !clear;
  }
  for (int64_t first = 0; first < t->queries.count; first += width) {
    if (!counts[first / width]) continue;
    task again = {t->job, t->scratch, t->head, t->packed, .queries = sy_interval_part(t->queries, first, width)};
    again.head.fills = true;
    pass_over_keys(&again);
  }
}

static void run_queries(const void *context, int64_t number, int worker) {
  const attention_job *job = context;
  const sy_attention *at = job->heads.attention;
  const int64_t part = job->parts - 1 - number % job->parts; // under a causal mask the last queries take longest
  task t = task_of(job, number / job->parts, worker);
  t.queries = sy_part(at->queries, job->heads.routines->panel_width, job->parts, part);
  pass_over_keys(&t);
  if (at->plain && (at->causal || at->has_mask)) redo_where_hidden_keys_count(&t);
}

// A head's keys are one task, and each block of its values another.
static int64_t packing_tasks(const attention_job *job) {
  return job->layout.scores + (job->layout.values ? sy_int16_blocks(job->heads.attention->keys) : 0);
}

static void run_packing(const void *context, int64_t number, int worker) {
  const attention_job *job = context;
  const sy_attention *at = job->heads.attention;
  const task t = task_of(job, number / packing_tasks(job) * sy_heads_per_key(at), worker);
  const int64_t block = number % packing_tasks(job) - job->layout.scores;
  if (block < 0) {
    sy_pack_keys(&t.head, t.packed, area(&t, job->spare_at));
  } else {
    const sy_interval keys = sy_interval_part((sy_interval){0, at->keys}, block * SY_INT16_BLOCK, SY_INT16_BLOCK);
    sy_pack_values(&t.head, t.packed, keys, area(&t, job->spare_at));
  }
}

static void run_pricing(const void *context, int64_t head, int worker) {
  const attention_job *job = context;
  const task t = task_of(job, head * sy_heads_per_key(job->heads.attention), worker);
  sy_price_values(&t.head, t.packed, area(&t, job->spare_at));
}

static void split_into_tasks(attention_job *job, int64_t threads) {
  const sy_attention *at = &job->attention;
  const int64_t key_heads = at->batch * at->key_heads, width = job->f32->nr;
  const int64_t room = sy_min64(MOST_ROUND_BYTES, threads * ROUND_BYTES_A_THREAD);
  const int64_t rounds = job->layout.bytes ? sy_ceil_div(key_heads, sy_max64(1, room / job->layout.bytes)) : 1;
  job->round_heads = sy_ceil_div(key_heads, rounds);
  const int64_t pairs = job->round_heads * sy_heads_per_key(at);
  job->parts = sy_ceil_div(at->queries, BLOCK_QUERIES);
  while (pairs * job->parts < 4 * threads && pairs * job->parts % threads && job->parts * width < at->queries)
    job->parts++;
}

// When a token is decoded, the heads that share a key head become its queries, so that k and v are read once.
static void regroup(attention_job *job, const sy_attention *at) {
  const int64_t group = sy_heads_per_key(at), depth = at->value_depth, token = at->heads * depth;
  const bool decodes = at->queries == 1 && !at->causal && !at->has_mask && group > 1;
  const int64_t strides[4] = {at->queries * token, decodes ? depth : token, decodes ? group * depth : depth, 1};
  memcpy(job->out_strides, strides, sizeof strides);
  if (!decodes) return;
  sy_attention *to = &job->attention;
  to->queries = group;
  to->heads = at->key_heads;
  to->q_strides[1] = at->q_strides[2];
  to->q_strides[2] *= group;
  to->bias_strides[2] = at->bias_strides[1];
  to->bias_strides[1] *= group;
}

// The scratch is each worker's, and then the packed heads of a round.
static void divide(attention_job *job, const sy_machine *machine) {
  const sy_attention *at = &job->attention;
  const int64_t width = job->f32->nr;
  job->scoring = sy_float_ukernel(machine->kernels, at->precision, at->dtype, at->depth, at->k_strides[3]);
  job->layout = sy_head_layout_for(machine->kernels, at, job->scoring->format == SY_GEMM_BF16);
  const int threads = sy_attention_work(at) < SY_SMALL_PRODUCT ? 1 : sy_pool_threads(machine->pool);
  job->plan.threads = threads;
  split_into_tasks(job, threads);
  const int64_t most_keys = job->layout.values ? SY_INT16_BLOCK : sy_min64(192, sy_round_up(BLOCK_SCORES / width, 48));
  job->block_keys = sy_min64(at->keys, most_keys);

  const int64_t query_bytes = sy_largest_part(at->queries, width, job->parts) * SY_FLOAT_BYTES;
  int64_t *used = &job->worker_bytes;
  job->q_at = sy_reserve(used, at->depth * query_bytes);
  job->q_scales_at = sy_reserve(used, sy_int16_blocks(at->depth) * query_bytes);
  job->keys_at = sy_reserve(used, job->block_keys * sy_row_pitch(at->depth) * SY_FLOAT_BYTES);
  job->values_at = sy_reserve(used, at->value_depth * sy_row_pitch(job->block_keys) * SY_FLOAT_BYTES);
  job->scores_at = sy_reserve(used, job->block_keys * width * SY_FLOAT_BYTES);
  job->outputs_at = sy_reserve(used, at->value_depth * query_bytes);
  job->maxima_at = sy_reserve(used, query_bytes);
  job->denominators_at = sy_reserve(used, query_bytes);
  job->credits_at = sy_reserve(used, query_bytes);
  job->spare_at = sy_reserve(used, sy_max64(SY_PACK_SPARE_BYTES, job->layout.spare_bytes));
  job->plan.scratch_bytes = (size_t)(*used * threads + job->round_heads * job->layout.bytes);
}

const sy_attention_plan *sy_attention_prepare(sy_arena *arena, const sy_machine *machine,
                                              const sy_attention *attention) {
  attention_job job = {{.bytes = sizeof job, .threads = 1},
                       *attention,
                       .f32 = machine->kernels->ukernels[SY_GEMM_F32],
                       .int16 = machine->kernels->ukernels[SY_GEMM_INT16]};
  if (attention->batch * attention->heads * attention->queries > 0) {
    regroup(&job, attention);
    divide(&job, machine);
  }
  return sy_arena_copy(arena, &job, sizeof job);
}

void sy_attention_run(const sy_attention_plan *plan, sy_pool *pool, const sy_attention_operands *operands) {
  attention_job job = *(const attention_job *)plan;
  const sy_attention *at = &job.attention;
  if (job.round_heads == 0) return;
  if (plan->threads == 1) pool = NULL;
  job.heads = (sy_heads){at, job.f32->routines, operands->q, operands->k, operands->v, operands->bias, operands->mask};
  job.out = operands->out;
  job.logsumexp = operands->logsumexp;
  job.scratch = operands->scratch;
  job.packed = job.scratch + plan->threads * job.worker_bytes;
  for (const int64_t key_heads = at->batch * at->key_heads; job.first_head < key_heads;
       job.first_head += job.round_heads) {
    const int64_t heads = sy_min64(job.round_heads, key_heads - job.first_head);
    sy_pool_run(pool, run_packing, &job, heads * packing_tasks(&job));
    if (job.layout.values) sy_pool_run(pool, run_pricing, &job, heads);
    sy_pool_run(pool, run_queries, &job, heads * sy_heads_per_key(at) * job.parts);
  }
}

// Attention's gradients, a block of queries and a block of keys at a time. The weights are worked out again from the
// forward pass's logsumexp.
//
// A first pass finds each query's statistics. Then either a task takes all that belongs to one key head, which costs
// five products; or some tasks take a block of queries for dq and others a run of keys for dk and dv, which costs
// seven, but feeds any number of threads from a fixed amount of scratch. Both ways add up the same blocks in the same
// order, so they give the same bits.
#include <math.h>

#include "host/kernels/attention/head.h"

enum {
  BLOCK_QUERIES = 128,
  BLOCK_KEYS = 96,
  RUN_KEYS = 4 * BLOCK_KEYS,
  MOST_ACCUMULATOR_BYTES = 48 << 20, // of dk and dv, over all threads
};

// A logsumexp beyond this has rounded away too much of its sum, as when a large finite mask hides every key. The
// softmax is then repeated.
static const float LARGEST_LOGSUMEXP = 256;

typedef struct backward_job {
  sy_attention_plan plan;
  sy_attention_backward backward;
  const sy_ukernel *scoring, *probing, *f32;               // they multiply k q', v dy' and the rest
  int64_t query_blocks, key_runs;                          // with no runs, a task takes a whole key head
  int64_t bases_at, factors_at, expected_at, shared_bytes; // for all queries, each head's in whole blocks
  int64_t q_columns_at, dy_columns_at, q_rows_at, dy_rows_at, k_rows_at, v_rows_at, k_columns_at;
  int64_t scores_at, gradients_at, weight_rows_at, gradient_rows_at, dq_at, dk_at, dv_at, spare_at, worker_bytes;

  // Set for each run, in a copy of the plan.
  sy_heads heads;
  const sy_attention_gradients *operands;
  char *scratch;
} backward_job;

// One block of queries, with the keys that a task pairs it with.
typedef struct block {
  const backward_job *job;
  char *scratch;
  sy_head head;
  sy_interval queries, keys;
  bool for_queries, for_keys; // which gradients the task owns: dq and the bias's, or dk and dv
} block;

static block block_of(const backward_job *job, int64_t number, int worker) {
  const sy_attention *at = job->heads.attention;
  const int64_t pair = number / job->query_blocks;
  return (block){
      job,
      job->scratch + job->shared_bytes + worker * job->worker_bytes,
      {&job->heads, pair / at->heads, .index = pair % at->heads},
      sy_interval_part((sy_interval){0, at->queries}, number % job->query_blocks * BLOCK_QUERIES, BLOCK_QUERIES),
      .keys = {0, at->keys}};
}

static float *area(const block *b, int64_t at) { return (float *)(b->scratch + at); }
static int64_t pair_of(const block *b) { return b->head.image * b->job->heads.attention->heads + b->head.index; }

static float *statistic(const block *b, int64_t at) {
  return (float *)(b->job->scratch + at) + pair_of(b) * b->job->query_blocks * BLOCK_QUERIES + b->queries.start;
}

static sy_block dy_of(const block *b) {
  const sy_attention_backward *backward = &b->job->backward;
  return sy_head_tokens(&b->head, b->job->operands->dy, backward->dy_strides, b->queries,
                        backward->forward.value_depth);
}

static void pack(const block *b, const sy_ukernel *ukernel, int64_t at, sy_block operand) {
  sy_pack_panels(ukernel, area(b, at), &operand, area(b, b->job->spare_at));
}

// Multiplies the rows that `tiles` points at by the panel of `columns` that starts at query `first` of the block.
static void multiply_panel(const block *b, const sy_ukernel *ukernel, sy_tiles *tiles, int64_t columns_at,
                           int64_t first) {
  tiles->c_stride = ukernel->nr;
  tiles->b = area(b, columns_at) + first * tiles->steps;
  tiles->columns = sy_min64(tiles->c_stride, b->queries.count - first);
  ukernel->multiply(tiles);
}

static sy_tiles scoring_for(const block *b, sy_interval keys) {
  sy_tiles tiles = {.c = area(b, b->job->scores_at)};
  const sy_block k = sy_head_keys(&b->head, keys);
  b->job->scoring->pack_a(b->job->scoring, &tiles, &k, area(b, b->job->k_rows_at));
  return tiles;
}

// Returns the queries of the panel.
static sy_interval score_panel(const block *b, sy_tiles *scoring, sy_interval keys, int64_t first) {
  multiply_panel(b, b->job->scoring, scoring, b->job->q_columns_at, first);
  const sy_interval queries = {b->queries.start + first, scoring->columns};
  sy_adjust_scores(&b->head, scoring->c, keys, queries, b->job->heads.attention->scale);
  return queries;
}

// The softmax's gradient needs the weighted mean of each query's weights' gradients, which equals dy . y.
static void find_expected(const block *b) {
  const backward_job *job = b->job;
  const sy_routines *routines = job->heads.routines;
  const sy_block dy = dy_of(b);
  const sy_block y = sy_head_tokens(&b->head, job->operands->y, job->backward.y_strides, b->queries, dy.columns);
  const int64_t pitch = sy_round_up(dy.columns, routines->lanes);
  float *terms = area(b, job->dy_rows_at), *other = area(b, job->dy_columns_at),
        *expected = statistic(b, job->expected_at);
  routines->widen(terms, pitch, &dy, false);
  routines->widen(other, pitch, &y, false);
  routines->arithmetic[SY_OP_MULTIPLY](dy.rows * pitch, terms, terms, other, NULL);
  memset(expected, 0, BLOCK_QUERIES * sizeof *expected);
  routines->row_sums(expected, (float[BLOCK_QUERIES]){0}, (const float[BLOCK_QUERIES]){0},
                     &(sy_block){(const char *)terms, SY_F32, dy.rows, pitch, pitch * SY_FLOAT_BYTES, SY_FLOAT_BYTES});
}

static void repeat_softmax(const block *b, float *maxima, float *denominators) {
  const backward_job *job = b->job;
  const sy_interval visible = sy_visible_keys(job->heads.attention, b->keys, b->queries);
  pack(b, job->scoring, job->q_columns_at, sy_block_transposed(sy_head_queries(&b->head, b->queries)));
  sy_start_softmax(maxima, denominators, b->queries.count);
  for (int64_t key = 0; key < visible.count; key += BLOCK_KEYS) {
    const sy_interval keys = sy_interval_part(visible, key, BLOCK_KEYS);
    sy_tiles scoring = scoring_for(b, keys);
    for (int64_t first = 0; first < b->queries.count; first += job->heads.routines->panel_width) {
      const sy_interval queries = score_panel(b, &scoring, keys, first);
      job->heads.routines->attention->softmax_step(&(sy_softmax_panel){
          scoring.c, scoring.c, maxima + first, denominators + first, NULL, keys.count, 0, queries.count, 1});
    }
  }
}

static void find_statistics(const void *context, int64_t task, int worker) {
  const backward_job *job = context;
  const block b = block_of(job, task, worker);
  const float *logs = job->operands->logsumexp + pair_of(&b) * job->heads.attention->queries + b.queries.start;
  float *bases = statistic(&b, job->bases_at), *factors = statistic(&b, job->factors_at);
  bool coarse = false;
  for (int64_t i = 0; i < BLOCK_QUERIES; i++) {
    bases[i] = i < b.queries.count ? logs[i] : 0;
    factors[i] = 1;
    coarse |= isfinite(bases[i]) && fabsf(bases[i]) > LARGEST_LOGSUMEXP;
  }
  if (coarse) {
    repeat_softmax(&b, bases, factors);
    for (int64_t i = 0; i < b.queries.count; i++) factors[i] = factors[i] == 0 ? 0 : 1 / factors[i];
  }
  find_expected(&b);
}

static float *bias_gradient(const block *b, int64_t query, int64_t key) {
  const sy_attention *at = b->job->heads.attention;
  return b->job->operands->dbias + (pair_of(b) * at->queries + query) * at->keys + key;
}

// gradient[keys, depth] += rows[keys, queries] panels[queries, depth]
static void add_to_keys(const block *b, sy_interval keys, int64_t gradient_at, int64_t rows_at, int64_t panels_at,
                        int64_t depth) {
  const int64_t pitch = sy_row_pitch(depth);
  b->job->f32->multiply(&(sy_tiles){.a = b->scratch + rows_at,
                                    .a_stride = sy_row_pitch(BLOCK_QUERIES) * SY_FLOAT_BYTES,
                                    .b = area(b, panels_at),
                                    .c = area(b, gradient_at) + (keys.start - b->keys.start) * pitch,
                                    .c_stride = pitch,
                                    .rows = keys.count,
                                    .columns = depth,
                                    .steps = b->queries.count,
                                    .add = true});
}

static void differentiate(const block *b, sy_interval keys) {
  const backward_job *job = b->job;
  const sy_attention *at = job->heads.attention;
  const sy_routines *routines = job->heads.routines;
  const bool wants_dq = b->for_queries && job->operands->dq;
  const sy_block k = sy_block_transposed(sy_head_keys(&b->head, keys)), v = sy_head_values(&b->head, keys);
  sy_tiles scoring = scoring_for(b, keys), probing = {.c = area(b, job->gradients_at)};
  sy_tiles to_queries = {.b = probing.c, .c_stride = routines->panel_width, .add = true};
  job->probing->pack_a(job->probing, &probing, &v, area(b, job->v_rows_at));
  if (wants_dq) job->f32->pack_a(job->f32, &to_queries, &k, area(b, job->k_columns_at));

  for (int64_t first = 0; first < b->queries.count; first += routines->panel_width) {
    const sy_interval queries = score_panel(b, &scoring, keys, first);
    multiply_panel(b, job->probing, &probing, job->dy_columns_at, first);
    routines->attention->softmax_gradient(&(sy_gradient_panel){
        scoring.c, probing.c, statistic(b, job->bases_at) + first, statistic(b, job->factors_at) + first,
        statistic(b, job->expected_at) + first, area(b, job->weight_rows_at) + first,
        area(b, job->gradient_rows_at) + first, keys.count, queries.count, sy_row_pitch(BLOCK_QUERIES)});
    if (b->for_queries && job->operands->dbias) {
      const sy_block dbias = {(const char *)bias_gradient(b, queries.start, keys.start),
                              SY_F32,
                              keys.count,
                              queries.count,
                              SY_FLOAT_BYTES,
                              at->keys * SY_FLOAT_BYTES};
      routines->narrow(&dbias, probing.c, routines->panel_width);
    }
    to_queries.c = area(b, job->dq_at) + first * at->depth;
    to_queries.columns = queries.count;
    if (wants_dq) job->f32->multiply(&to_queries);
  }
  if (!b->for_keys) return;
  if (job->operands->dk) add_to_keys(b, keys, job->dk_at, job->gradient_rows_at, job->q_rows_at, at->depth);
  if (job->operands->dv) add_to_keys(b, keys, job->dv_at, job->weight_rows_at, job->dy_rows_at, at->value_depth);
}

// Some tokens of a contiguous array [B, length, heads, depth].
static sy_block gradient_rows(const sy_head *h, void *data, int64_t length, int64_t heads, sy_interval tokens,
                              int64_t depth) {
  return sy_head_tokens(h, data, (int64_t[]){length * heads * depth, heads * depth, depth, 1}, tokens, depth);
}

static void write_query_gradients(const block *b, int64_t visible_keys) {
  const backward_job *job = b->job;
  const sy_attention *at = job->heads.attention;
  const int64_t width = job->heads.routines->panel_width;
  for (int64_t i = 0; job->operands->dbias && i < b->queries.count; i++) {
    memset(bias_gradient(b, b->queries.start + i, visible_keys), 0, (size_t)(at->keys - visible_keys) * sizeof(float));
  }
  for (int64_t first = 0; job->operands->dq && first < b->queries.count; first += width) {
    float *panel = area(b, job->dq_at) + first * at->depth;
    const sy_block dq = sy_block_transposed(gradient_rows(&b->head, job->operands->dq, at->queries, at->heads,
                                                          sy_interval_part(b->queries, first, width), at->depth));
    sy_scale_floats(job->heads.routines, panel, at->depth * width, at->scale);
    job->heads.routines->narrow(&dq, panel, width);
  }
}

static void run_block(const block *b) {
  const backward_job *job = b->job;
  const sy_attention *at = job->heads.attention;
  const sy_interval visible = sy_visible_keys(at, b->keys, b->queries);
  if (visible.count <= 0 && !b->for_queries) return;
  const sy_block q = sy_head_queries(&b->head, b->queries), dy = dy_of(b);
  pack(b, job->scoring, job->q_columns_at, sy_block_transposed(q));
  pack(b, job->probing, job->dy_columns_at, sy_block_transposed(dy));
  if (b->for_keys) {
    pack(b, job->f32, job->q_rows_at, q);
    pack(b, job->f32, job->dy_rows_at, dy);
  }
  const int64_t columns = sy_round_up(q.rows, job->heads.routines->panel_width);
  if (b->for_queries) memset(area(b, job->dq_at), 0, (size_t)(columns * at->depth) * sizeof(float));
  for (int64_t key = 0; key < visible.count; key += BLOCK_KEYS)
    differentiate(b, sy_interval_part(visible, key, BLOCK_KEYS));
  if (b->for_queries) write_query_gradients(b, visible.count);
}

static void write_key_gradient(const sy_head *key_head, sy_interval keys, void *out, float *accumulators, int64_t depth,
                               float scale) {
  if (!out) return;
  const sy_attention *at = key_head->all->attention;
  const sy_block rows = gradient_rows(key_head, out, at->keys, at->key_heads, keys, depth);
  sy_scale_floats(key_head->all->routines, accumulators, keys.count * sy_row_pitch(depth), scale);
  key_head->all->routines->narrow(&rows, accumulators, sy_row_pitch(depth));
}

// Passes every query that shares key head `number` over some of its keys.
static void run_keys(const backward_job *job, int64_t number, sy_interval keys, int worker) {
  const sy_attention *at = job->heads.attention;
  const int64_t blocks = sy_heads_per_key(at) * job->query_blocks;
  char *scratch = job->scratch + job->shared_bytes + worker * job->worker_bytes;
  float *dk = (float *)(scratch + job->dk_at), *dv = (float *)(scratch + job->dv_at);
  memset(dk, 0, (size_t)(keys.count * sy_row_pitch(at->depth)) * sizeof *dk);
  memset(dv, 0, (size_t)(keys.count * sy_row_pitch(at->value_depth)) * sizeof *dv);
  for (int64_t i = 0; i < blocks; i++) {
    block b = block_of(job, number * blocks + i, worker);
    b.keys = keys;
    b.for_keys = true;
    b.for_queries = job->key_runs == 0;
    run_block(&b);
  }
  const sy_head key_head = {&job->heads, number / at->key_heads, .index = number % at->key_heads};
  write_key_gradient(&key_head, keys, job->operands->dk, dk, at->depth, at->scale);
  write_key_gradient(&key_head, keys, job->operands->dv, dv, at->value_depth, 1);
}

static void run_whole_head(const void *context, int64_t task, int worker) {
  const backward_job *job = context;
  run_keys(job, task, (sy_interval){0, job->heads.attention->keys}, worker);
}

// The runs of keys come first, since they take longer.
static void run_part(const void *context, int64_t task, int worker) {
  const backward_job *job = context;
  const sy_attention *at = job->heads.attention;
  const sy_attention_gradients *wanted = job->operands;
  const int64_t runs = at->batch * at->key_heads * job->key_runs;
  if (task < runs && (wanted->dk || wanted->dv)) {
    const sy_interval keys = sy_interval_part((sy_interval){0, at->keys}, task % job->key_runs * RUN_KEYS, RUN_KEYS);
    run_keys(job, task / job->key_runs, keys, worker);
  } else if (task >= runs && (wanted->dq || wanted->dbias)) {
    block b = block_of(job, task - runs, worker);
    b.for_queries = true;
    run_block(&b);
  }
}

static int64_t reserve_floats(int64_t *used, int64_t count) { return sy_reserve(used, count * SY_FLOAT_BYTES); }

static void divide(backward_job *job, const sy_machine *machine) {
  const sy_attention *at = &job->backward.forward;
  const int64_t pairs = at->batch * at->heads, key_pairs = at->batch * at->key_heads;
  const int64_t width = machine->kernels->routines->panel_width;
  const int64_t k_pitch = sy_row_pitch(at->depth), v_pitch = sy_row_pitch(at->value_depth);
  job->scoring = sy_float_ukernel(machine->kernels, at->precision, at->dtype, at->depth, at->k_strides[3]);
  job->probing = sy_float_ukernel(machine->kernels, at->precision, at->dtype, at->value_depth, at->v_strides[3]);
  job->f32 = machine->kernels->ukernels[SY_GEMM_F32];
  job->plan.threads = 2 * sy_attention_work(at) < SY_SMALL_PRODUCT ? 1 : sy_pool_threads(machine->pool);
  job->query_blocks = sy_ceil_div(at->queries, BLOCK_QUERIES);
  const int threads = job->plan.threads;
  const bool whole = 5 * sy_round_up(key_pairs, threads) <= 7 * key_pairs &&
                     threads * at->keys * (k_pitch + v_pitch) * SY_FLOAT_BYTES <= MOST_ACCUMULATOR_BYTES;
  job->key_runs = whole ? 0 : sy_ceil_div(at->keys, RUN_KEYS);

  int64_t *used = &job->shared_bytes;
  job->bases_at = reserve_floats(used, pairs * job->query_blocks * BLOCK_QUERIES);
  job->factors_at = reserve_floats(used, pairs * job->query_blocks * BLOCK_QUERIES);
  job->expected_at = reserve_floats(used, pairs * job->query_blocks * BLOCK_QUERIES);

  const int64_t queries = sy_min64(BLOCK_QUERIES, sy_round_up(at->queries, width));
  const int64_t keys = sy_min64(BLOCK_KEYS, at->keys), summed = whole ? at->keys : sy_min64(RUN_KEYS, at->keys);
  used = &job->worker_bytes;
  job->q_columns_at = reserve_floats(used, queries * at->depth);
  job->dy_columns_at = reserve_floats(used, queries * v_pitch);
  job->q_rows_at = reserve_floats(used, queries * sy_round_up(at->depth, width));
  job->dy_rows_at = reserve_floats(used, queries * sy_round_up(at->value_depth, width));
  job->k_rows_at = reserve_floats(used, keys * k_pitch);
  job->v_rows_at = reserve_floats(used, keys * v_pitch);
  job->k_columns_at = reserve_floats(used, at->depth * sy_row_pitch(keys));
  job->scores_at = reserve_floats(used, keys * width);
  job->gradients_at = reserve_floats(used, keys * width);
  job->weight_rows_at = reserve_floats(used, keys * sy_row_pitch(BLOCK_QUERIES));
  job->gradient_rows_at = reserve_floats(used, keys * sy_row_pitch(BLOCK_QUERIES));
  job->dq_at = reserve_floats(used, queries * at->depth);
  job->dk_at = reserve_floats(used, summed * k_pitch);
  job->dv_at = reserve_floats(used, summed * v_pitch);
  job->spare_at = sy_reserve(used, SY_PACK_SPARE_BYTES);
  job->plan.scratch_bytes = (size_t)(job->shared_bytes + *used * threads);
}

const sy_attention_plan *sy_attention_backward_prepare(sy_arena *arena, const sy_machine *machine,
                                                       const sy_attention_backward *backward) {
  backward_job job = {{.bytes = sizeof job}, .backward = *backward};
  divide(&job, machine);
  return sy_arena_copy(arena, &job, sizeof job);
}

void sy_attention_backward_run(const sy_attention_plan *plan, sy_pool *pool, const sy_attention_gradients *operands) {
  backward_job job = *(const backward_job *)plan;
  const sy_attention *at = &job.backward.forward;
  if (plan->threads == 1) pool = NULL;
  job.heads = (sy_heads){at, job.f32->routines, operands->q, operands->k, operands->v, .bias = operands->bias};
  job.operands = operands;
  job.scratch = operands->scratch;
  const int64_t blocks = at->batch * at->heads * job.query_blocks, key_pairs = at->batch * at->key_heads;
  sy_pool_run(pool, find_statistics, &job, blocks);
  if (job.key_runs == 0) {
    sy_pool_run(pool, run_whole_head, &job, key_pairs);
  } else {
    sy_pool_run(pool, run_part, &job, key_pairs * job.key_runs + blocks);
  }
}

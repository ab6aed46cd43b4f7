// Attention with a running softmax. A task is a block of one head's queries, and passes over the keys once.
//
// Everything is held transposed, with the queries as the columns of panels: scores' = k q' and out' += v' weights'.
// So q is packed once, k is read in place, and the scores come out of one product as the packed operand of the next.
// The weights stay in f32, because rounding them to bf16 would break the bound on a bf16 product's error.
#include <math.h>

#include "host/kernels/product.h"

enum {
  BLOCK_QUERIES = 256,
  BLOCK_SCORES = 4096, // those of one panel, which stay in the L1 cache
};

typedef struct attention_job {
  const sy_attention *attention;
  sy_method method; // of k q'
  sy_pool *pool;
  int64_t parts, block_keys;
  int64_t q_at, keys_at, values_at, scores_at, outputs_at, maxima_at, sums_at, spare_at, worker_bytes;
  const char *q, *k, *v, *bias;
  char *out, *scratch;
  float *logsumexp;
} attention_job;

// One task.
typedef struct head {
  const attention_job *job;
  char *scratch;
  int64_t image, index;
  sy_span queries;
} head;

static float *area(const head *h, int64_t at) { return (float *)(h->scratch + at); }

// Some tokens of q, k or v, as rows.
static sy_block tokens(const head *h, const char *data, const int64_t strides[4], int64_t index, sy_span span,
                       int64_t depth) {
  const sy_dtype dtype = h->job->attention->dtype;
  const int64_t bytes = sy_dtype_bytes(dtype);
  data += (h->image * strides[0] + span.start * strides[1] + index * strides[2]) * bytes;
  return (sy_block){data, dtype, span.count, depth, strides[1] * bytes, strides[3] * bytes};
}

// The softmax applies the scale as it goes, if it may.
static float late_scale(const sy_attention *at) { return !at->has_bias && at->scale > 0 ? at->scale : 1; }

static void adjust_scores(const head *h, float *scores, sy_span keys, sy_span queries) {
  const sy_attention *at = h->job->attention;
  const sy_routines *routines = h->job->method.routines;
  const int64_t width = routines->panel_width;
  if (late_scale(at) != at->scale) {
    const sy_affine scaling = {&(sy_row_map){.scale = at->scale}, .out_dtype = SY_F32};
    routines->affine(&scaling, scores,
                     &(sy_block){(const char *)scores, SY_F32, 1, keys.count * width, 0, SY_FLOAT_BYTES});
  }
  if (at->has_bias) {
    const int64_t bytes = sy_dtype_bytes(at->bias_dtype), *strides = at->bias_strides;
    int64_t offset =
        h->image * strides[0] + h->index * strides[1] + queries.start * strides[2] + keys.start * strides[3];
    const sy_block bias = {h->job->bias + offset * bytes,
                           at->bias_dtype,
                           keys.count,
                           queries.count,
                           strides[3] * bytes,
                           strides[2] * bytes};
    routines->widen(scores, width, &bias, true);
  }
  for (int64_t key = keys.count - 1; at->causal && key >= 0 && keys.start + key > queries.start; key--) {
    int64_t hidden = sy_min64(queries.count, keys.start + key - queries.start);
    for (int64_t i = 0; i < hidden; i++) scores[key * width + i] = -INFINITY;
  }
}

static void attend(const head *h, sy_span keys) {
  const attention_job *job = h->job;
  const sy_attention *at = job->attention;
  const sy_routines *routines = job->method.routines;
  const int64_t width = routines->panel_width, key_head = h->index / (at->heads / at->key_heads);
  const sy_span next = {keys.start + keys.count, sy_min64(keys.count, at->keys - keys.start - keys.count)};
  float *scores = area(h, job->scores_at), *values = area(h, job->values_at);

  sy_tiles scoring = {.c = scores, .c_stride = width};
  const sy_block k = tokens(h, job->k, at->k_strides, key_head, keys, at->depth);
  sy_point_at_rows(&job->method, &scoring, &k, area(h, job->keys_at));
  const sy_block v = sy_block_transposed(tokens(h, job->v, at->v_strides, key_head, keys, at->value_depth));
  routines->widen(values, sy_row_pitch(keys.count), &v, false);
  sy_tiles mixing = {.a = (const char *)values,
                     .a_stride = sy_row_pitch(keys.count) * SY_FLOAT_BYTES,
                     .b = scores,
                     .c_stride = width,
                     .rows = at->value_depth,
                     .add = keys.start > 0};

  for (int64_t first = 0; first < h->queries.count; first += width) {
    const sy_span queries = {h->queries.start + first, sy_min64(width, h->queries.count - first)};
    sy_span seen = keys;
    if (at->causal) seen.count = sy_min64(keys.count, queries.start + queries.count - keys.start);
    if (seen.count <= 0) continue;
    scoring.b = area(h, job->q_at) + first * scoring.steps;
    scoring.rows = mixing.steps = seen.count;
    scoring.columns = mixing.columns = queries.count;
    mixing.c = area(h, job->outputs_at) + first * at->value_depth;
    job->method.multiply(&scoring);
    adjust_scores(h, scores, seen, queries);
    routines->softmax_step(&(sy_softmax_panel){scores, mixing.c, area(h, job->maxima_at) + first,
                                               area(h, job->sums_at) + first, seen.count,
                                               mixing.add ? at->value_depth : 0, queries.count, late_scale(at)});
    if (first + width >= h->queries.count && next.count > 0) {
      mixing.ahead[0] = sy_ahead_of(tokens(h, job->k, at->k_strides, key_head, next, at->depth));
      mixing.ahead[1] = sy_ahead_of(tokens(h, job->v, at->v_strides, key_head, next, at->value_depth));
    }
    routines->multiply(&mixing);
  }
}

static void write_results(const head *h) {
  const attention_job *job = h->job;
  const sy_attention *at = job->attention;
  const sy_routines *routines = job->method.routines;
  const int64_t width = routines->panel_width, bytes = sy_dtype_bytes(at->dtype), depth = at->value_depth;
  float *sums = area(h, job->sums_at);
  if (job->logsumexp) {
    float *logs = job->logsumexp + (h->image * at->heads + h->index) * at->queries + h->queries.start;
    const float *maxima = area(h, job->maxima_at), scale = late_scale(at);
    routines->arithmetic[SY_OP_LOG](h->queries.count, logs, sums, NULL, NULL);
    for (int64_t i = 0; i < h->queries.count; i++) logs[i] += maxima[i] * scale;
  }
  for (int64_t first = 0; first < h->queries.count; first += width) {
    const int64_t count = sy_min64(width, h->queries.count - first),
                  token = h->image * at->queries + h->queries.start + first;
    float *outputs = area(h, job->outputs_at) + first * depth;
    routines->softmax_end(
        &(sy_softmax_panel){.outputs = outputs, .sums = sums + first, .value_depth = depth, .queries = count});
    const sy_block out = {job->out + (token * at->heads + h->index) * depth * bytes,
                          at->dtype,
                          depth,
                          count,
                          bytes,
                          at->heads * depth * bytes};
    routines->narrow(&out, outputs, width);
  }
}

static void run_task(const void *context, int64_t task, int worker) {
  const attention_job *job = context;
  const sy_attention *at = job->attention;
  const int64_t width = job->method.routines->panel_width, pair = task / job->parts;
  const int64_t part = job->parts - 1 - task % job->parts; // under a causal mask the last queries take longest
  const head h = {job, job->scratch + worker * job->worker_bytes, pair / at->heads, pair % at->heads,
                  sy_part(at->queries, width, job->parts, part)};
  const sy_block q = sy_block_transposed(tokens(&h, job->q, at->q_strides, h.index, h.queries, at->depth));
  sy_pack_panels(&job->method, area(&h, job->q_at), &q, area(&h, job->spare_at));

  float *maxima = area(&h, job->maxima_at), *sums = area(&h, job->sums_at);
  for (int64_t i = 0, count = sy_round_up(h.queries.count, SY_MOST_LANES); i < count; i++)
    maxima[i] = -INFINITY, sums[i] = 0;
  const int64_t keys = at->causal ? sy_min64(at->keys, h.queries.start + h.queries.count) : at->keys;
  for (int64_t key = 0; key < keys; key += job->block_keys) {
    attend(&h, (sy_span){key, sy_min64(job->block_keys, keys - key)});
  }
  write_results(&h);
}

static size_t prepare(attention_job *job, const sy_machine *machine) {
  const sy_attention *at = job->attention;
  const int64_t pairs = at->batch * at->heads, width = machine->kernels->routines->panel_width;
  if (pairs == 0 || at->queries == 0) return 0;
  double work = (double)(pairs * (at->queries + SY_MOST_LANES)) * (double)(at->keys * (at->depth + at->value_depth));
  job->method = sy_method_for(machine->kernels, at->precision, at->dtype, at->depth, at->k_strides[3]);
  job->pool = work < SY_SMALL_PRODUCT ? NULL : machine->pool;
  const int threads = sy_pool_threads(job->pool);
  job->parts = sy_ceil_div(at->queries, BLOCK_QUERIES);
  while (pairs * job->parts < 4 * threads && pairs * job->parts % threads && job->parts * width < at->queries)
    job->parts++;
  const int64_t most_keys = sy_min64(192, sy_round_up(BLOCK_SCORES / width, 48));
  job->block_keys = at->keys <= most_keys ? at->keys : most_keys;

  const int64_t query_bytes = sy_largest_part(at->queries, width, job->parts) * SY_FLOAT_BYTES;
  int64_t *used = &job->worker_bytes;
  job->q_at = sy_reserve(used, at->depth * query_bytes);
  job->keys_at = sy_reserve(used, job->block_keys * sy_row_pitch(at->depth) * SY_FLOAT_BYTES);
  job->values_at = sy_reserve(used, at->value_depth * sy_row_pitch(job->block_keys) * SY_FLOAT_BYTES);
  job->scores_at = sy_reserve(used, job->block_keys * width * SY_FLOAT_BYTES);
  job->outputs_at = sy_reserve(used, at->value_depth * query_bytes);
  job->maxima_at = sy_reserve(used, query_bytes);
  job->sums_at = sy_reserve(used, query_bytes);
  job->spare_at = sy_reserve(used, SY_PACK_SPARE_BYTES);
  return (size_t)(*used * threads);
}

size_t sy_attention_scratch(const sy_machine *machine, const sy_attention *attention) {
  attention_job job = {.attention = attention};
  return prepare(&job, machine);
}

void sy_attention_run(const sy_machine *machine, const sy_attention *attention, void *out, float *logsumexp,
                      const void *q, const void *k, const void *v, const void *bias, void *scratch) {
  attention_job job = {.attention = attention, .q = q, .k = k, .v = v, .bias = bias, .out = out, .scratch = scratch};
  job.logsumexp = logsumexp;
  prepare(&job, machine);
  sy_pool_run(job.pool, run_task, &job, attention->batch * attention->heads * job.parts);
}

#include "ir/algorithms/attention.h"

#include <math.h>

#include "base/util.h"
#include "ir/algorithms/composite.h"
#include "ir/algorithms/loop.h"

#define SWAP_HEADS SY_INTS(0, 2, 1, 3)

// The scores of a block take at most SCORE_BYTES. Its queries are a multiple of QUERY_STEP, the side of a TPU's matrix
// unit.
enum { SCORE_BYTES = 128 << 20, QUERY_STEP = 128 };

sy_node *sy_softmax(sy_node *x, bool safe, sy_node **logsumexp) {
  sy_ints last = SY_INTS(x->type.rank - 1);
  sy_node *peak = sy_reduce_by(SY_OP_MAXIMUM, x, last), *empty = sy_is(peak, SY_EQ, -INFINITY);
  if (safe) peak = sy_select(empty, sy_like(peak, 0), peak);
  sy_node *weights = sy_exp(sy_sub(x, sy_broadcast_like(peak, x, last))),
          *total = sy_reduce_by(SY_OP_ADD, weights, last);
  if (logsumexp) *logsumexp = sy_add(peak, sy_log(total));
  if (safe) total = sy_select(empty, sy_like(total, 1), total);
  return sy_div(weights, sy_broadcast_like(total, x, last));
}

static sy_node *each_query_head(sy_node *keys_or_values, const sy_node *q) {
  return sy_repeat_each(keys_or_values, 2, q->type.dims[2] / sy_max64(keys_or_values->type.dims[2], 1));
}

// Returns the masked scores as [B, H, L, S] in the compute type. `start` is the index of the first query, or NULL for
// 0.
static sy_node *scores_of(const sy_attention_inputs *in, sy_node *start) {
  sy_dtype dtype = sy_compute_dtype(in->q->type.dtype);
  sy_dot_dims dims = {SY_INTS(0, 2), SY_INTS(0, 2), SY_INTS(3), SY_INTS(3)};
  sy_node *scores = sy_times(sy_dot(in->q, each_query_head(in->k, in->q), &dims, dtype, in->precision), in->scale);
  if (in->bias) scores = sy_add(scores, sy_convert(in->bias, dtype));
  if (!in->causal) return scores;
  sy_node *query = sy_iota(scores->func, SY_I32, sy_dims(scores), 2),
          *key = sy_iota(scores->func, SY_I32, sy_dims(scores), 3);
  return sy_select(sy_compare(SY_LE, key, start ? sy_add(query, start) : query), scores, sy_like(scores, -INFINITY));
}

static void forward(const sy_attention_inputs *in, sy_node *start, sy_node *results[2]) {
  sy_dtype dtype = in->q->type.dtype;
  sy_node *weights = sy_convert(sy_softmax(scores_of(in, start), true, &results[1]), dtype);
  sy_dot_dims dims = {SY_INTS(0, 1), SY_INTS(0, 2), SY_INTS(3), SY_INTS(1)};
  sy_node *y = sy_dot(weights, each_query_head(in->v, in->q), &dims, sy_compute_dtype(dtype), in->precision);
  results[0] = sy_convert(sy_transpose(y, SWAP_HEADS), dtype);
}

// Contracts a [B, H, L, S] matrix with a [B, ., H, D] operand over dimension `over` of the matrix, and adds up the
// query heads that share a head of `like`. That is the gradient of `like`, in the compute type.
static sy_node *gradient_of(const sy_node *like, sy_node *matrix, int over, sy_node *operand, sy_precision precision) {
  sy_dot_dims dims = {SY_INTS(0, 1), SY_INTS(0, 2), SY_INTS(over), SY_INTS(1)};
  // The operands are widened, because XLA's CPU plugin cannot run all of these products on bf16. At DEFAULT, f32
  // operands get one bf16 pass, which is too coarse for f16.
  if (like->type.dtype == SY_F16 && precision == SY_PRECISION_DEFAULT) precision = SY_PRECISION_HIGH;
  sy_node *y = sy_dot(matrix, sy_widen(operand), &dims, matrix->type.dtype, precision);
  const int64_t *size = like->type.dims;
  y = sy_reshape(y, SY_INTS(size[0], size[2], matrix->type.dims[1] / sy_max64(size[2], 1), size[1], size[3]));
  return sy_transpose(sy_reduce_by(SY_OP_ADD, y, SY_INTS(2)), SWAP_HEADS);
}

// Leaves dk and dv in the compute type, since blocks add to them.
static void backward(const sy_attention_inputs *in, sy_node *start, sy_node *dy, sy_node *results[4]) {
  sy_node *weights = sy_softmax(scores_of(in, start), true, NULL);
  sy_dot_dims dims = {SY_INTS(0, 2), SY_INTS(0, 2), SY_INTS(3), SY_INTS(3)};
  sy_node *to_weights = sy_dot(dy, each_query_head(in->v, in->q), &dims, weights->type.dtype, in->precision);
  sy_node *expected =
      sy_broadcast_like(sy_reduce_by(SY_OP_ADD, sy_mul(weights, to_weights), SY_INTS(3)), weights, SY_INTS(3));
  sy_node *to_scores = sy_mul(weights, sy_sub(to_weights, expected)), *to_products = sy_times(to_scores, in->scale);
  sy_node *dq = gradient_of(in->q, to_products, 3, each_query_head(in->k, in->q), in->precision);
  results[0] = sy_convert(dq, in->q->type.dtype);
  results[1] = gradient_of(in->k, to_products, 2, in->q, in->precision);
  results[2] = gradient_of(in->v, weights, 2, dy, in->precision);
  results[3] = to_scores;
}

static sy_node *add_up(sy_loop *loop, sy_node *term) {
  sy_node *sum = sy_loop_carry(loop, sy_splat(loop->outside, term->type.dtype, sy_dims(term), 0));
  sy_loop_set(loop, sum, sy_add(sum, term));
  return sum;
}

// A loop's operands are stored in memory, so a broadcast bias is passed in without its repeats.
static sy_node *take_bias(sy_blocks *b, const sy_attention_inputs *in) {
  sy_node *bias = in->bias;
  const int64_t *dims = bias->type.dims;
  for (int d = 0; d < 4; d++) {
    if (in->bias_repeats[d]) bias = sy_slice_along(bias, d, 0, 1);
  }
  bias = in->bias_repeats[2] ? sy_loop_carry(&b->loop, bias) : sy_blocks_take(b, bias, 2);
  return sy_expand(bias, SY_INTS(dims[0], dims[1], b->rows, dims[3]));
}

// Begins the loop and finds the inputs of one block. Returns false if one block would hold every query.
static bool begin(const sy_attention_inputs *in, sy_blocks *b, sy_attention_inputs *block) {
  const int64_t *q = in->q->type.dims;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only the bias is optional
  double row_bytes = (double)q[0] * (double)q[2] * (double)in->k->type.dims[1] *
                     (double)sy_dtype_bytes(sy_compute_dtype(in->q->type.dtype));
  if (row_bytes * (double)q[1] <= SCORE_BYTES || q[1] <= QUERY_STEP || q[1] > INT32_MAX) return false;
  int64_t most = sy_max64(1, (int64_t)(SCORE_BYTES / row_bytes) / QUERY_STEP) * QUERY_STEP;
  // Blocks of equal size make the last one overlap its neighbour least.
  int64_t rows = sy_ceil_div(q[1], sy_ceil_div(q[1], most) * QUERY_STEP) * QUERY_STEP;
  *b = sy_blocks_begin(in->q->func, q[1], rows);
  *block = *in;
  block->q = sy_blocks_take(b, in->q, 1);
  block->k = sy_loop_carry(&b->loop, in->k);
  block->v = sy_loop_carry(&b->loop, in->v);
  if (in->bias) block->bias = take_bias(b, in);
  return true;
}

// Replaces each of the carried values by the loop's result for it.
static void finish(sy_loop *loop, int count, sy_node **results) {
  sy_loop_end(loop);
  for (int i = 0; i < count; i++) results[i] = sy_loop_result(loop, results[i]);
}

static void decompose(const sy_attention_inputs *inputs, sy_node *results[2]) {
  sy_blocks b;
  sy_attention_inputs block;
  if (!begin(inputs, &b, &block)) {
    forward(inputs, NULL, results);
    return;
  }
  forward(&block, b.start, results);
  results[0] = sy_blocks_put(&b, results[0], 1);
  results[1] = sy_blocks_put(&b, results[1], 2);
  finish(&b.loop, 2, results);
}

static void decompose_backward(const sy_attention_inputs *inputs, sy_node *dy, sy_node *results[4]) {
  sy_blocks b;
  sy_attention_inputs block;
  if (begin(inputs, &b, &block)) {
    dy = sy_blocks_take(&b, dy, 1);
    sy_node *query = sy_add(sy_iota(b.loop.body, SY_I32, sy_dims(dy), 1), b.start);
    // Rows in the overlap must add to dk and dv only once.
    backward(&block, b.start, sy_select(sy_compare(SY_GE, query, b.loop.counter), dy, sy_like(dy, 0)), results);
    results[0] = sy_blocks_put(&b, results[0], 1);
    for (int i = 1; i < 3; i++) results[i] = add_up(&b.loop, results[i]);
    if (inputs->bias) results[3] = sy_blocks_put(&b, results[3], 2);
    finish(&b.loop, inputs->bias ? 4 : 3, results);
  } else {
    backward(inputs, NULL, dy, results);
  }
  for (int i = 1; i < 3; i++) results[i] = sy_convert(results[i], inputs->q->type.dtype);
}

static sy_attention_inputs pass_attention(sy_composite_builder *c, const sy_attention_inputs *inputs) {
  sy_attention_inputs inner = *inputs;
  inner.q = sy_composite_pass(c, inputs->q);
  inner.k = sy_composite_pass(c, inputs->k);
  inner.v = sy_composite_pass(c, inputs->v);
  inner.bias = sy_composite_pass(c, inputs->bias);
  return inner;
}

static sy_node *finish_attention(sy_composite_builder *c, const char *name, const sy_attention_inputs *inputs,
                                 int nresults, sy_node *const *results) {
  int repeats = 0;
  for (int d = 0; d < 4; d++) repeats |= inputs->bias_repeats[d] << d;
  sy_setting settings[] = {{"scale", inputs->scale},
                           {"causal", inputs->causal},
                           {"precision", inputs->precision},
                           {"bias_repeats", repeats}};
  return sy_composite_finish(c, name, nresults, results, SY_COUNT(settings) - !inputs->bias, settings);
}

sy_attention_inputs sy_attention_inputs_of(const sy_node *composite, int count, sy_node *const *operands) {
  sy_attention_inputs inputs = {operands[0],
                                operands[1],
                                operands[2],
                                count > 3 ? operands[3] : NULL,
                                .scale = sy_node_setting(composite, "scale", 1),
                                .causal = sy_node_setting(composite, "causal", 0) != 0,
                                .precision = (sy_precision)sy_node_setting(composite, "precision", 0)};
  const int repeats = (int)sy_node_setting(composite, "bias_repeats", 0);
  for (int d = 0; d < 4; d++) inputs.bias_repeats[d] = repeats >> d & 1;
  return inputs;
}

sy_node *sy_fused_attention(const sy_attention_inputs *inputs) {
  sy_composite_builder c = {0};
  const sy_attention_inputs inner = pass_attention(&c, inputs);
  sy_node *results[2];
  decompose(&inner, results);
  return finish_attention(&c, SY_COMPOSITE_ATTENTION, inputs, 2, results);
}

// The decomposition works the weights out again, so it has no use for y and the logsumexp.
sy_node *sy_fused_attention_backward(const sy_attention_inputs *inputs, sy_node *y, sy_node *logsumexp, sy_node *dy) {
  sy_composite_builder c = {0};
  const sy_attention_inputs inner = pass_attention(&c, inputs);
  sy_composite_pass(&c, y);
  sy_composite_pass(&c, logsumexp);
  sy_node *results[4];
  decompose_backward(&inner, sy_composite_pass(&c, dy), results);
  return finish_attention(&c, SY_COMPOSITE_ATTENTION_BACKWARD, inputs, inner.bias ? 4 : 3, results);
}

#include "attention_problem.h"

array attention_operand(sy_dtype dtype, const int64_t sizes[4], layout how, int64_t strides[4]) {
  int order[4] = {0, 1, 2, 3};
  random_order(how == DENSE ? 3 : 4, order);
  array a = array_new(dtype, 4, sizes, order, how);
  memcpy(strides, a.strides, 4 * sizeof *strides);
  array_fill(&a, 0, 1);
  return a;
}

sy_attention attention_shape(sy_dtype dtype, int64_t queries, int64_t keys, int64_t depth) {
  return (sy_attention){dtype, dtype, 1, queries, keys, 2, 2, depth, depth, .scale = 1 / sqrtf((float)depth)};
}

sy_attention any_attention(int number) {
  const int64_t longest = number % 20 > 2 ? 24 : 280;
  sy_attention at = attention_shape(random_float_type(), random_between(0, longest), random_between(0, longest),
                                    random_between(1, 12));
  at.batch = random_between(1, 2);
  at.key_heads = random_between(1, 2);
  at.heads = at.key_heads * random_between(1, 2);
  at.value_depth = random_between(1, 20);
  at.bias_dtype = random_float_type();
  at.has_bias = random_between(0, 1);
  at.causal = random_between(0, 1);
  at.scale = (float[]){at.scale, 3, -0.5F, 0}[number % 7 % 4];
  at.precision = number % 3 ? SY_PRECISION_DEFAULT : SY_PRECISION_HIGHEST;
  return at;
}

problem problem_new(sy_attention at, layout how) {
  problem p = {.attention = at, .wants_logs = random_between(0, 3)};
  sy_attention *a = &p.attention;
  p.q = attention_operand(at.dtype, (int64_t[]){at.batch, at.queries, at.heads, at.depth}, how, a->q_strides);
  p.k = attention_operand(at.dtype, (int64_t[]){at.batch, at.keys, at.key_heads, at.depth}, how, a->k_strides);
  p.v = attention_operand(at.dtype, (int64_t[]){at.batch, at.keys, at.key_heads, at.value_depth}, how, a->v_strides);
  p.bias = attention_operand(at.bias_dtype, (int64_t[]){at.batch, at.heads, at.queries, at.has_bias ? at.keys : 0}, how,
                             a->bias_strides);
  p.out = array_new(at.dtype, 4, (int64_t[]){at.batch, at.queries, at.heads, at.value_depth}, NULL, DENSE);
  p.logs = array_new(SY_F32, 3, (int64_t[]){at.batch, at.heads, at.queries}, NULL, DENSE);
  return p;
}

void problem_free(problem *p) {
  array *arrays[] = {&p->q, &p->k, &p->v, &p->bias, &p->out, &p->logs};
  for (int i = 0; i < SY_COUNT(arrays); i++) array_free(arrays[i]);
}

static size_t scratch_bytes(const sy_machine *machine, const void *context) {
  return sy_attention_prepare(fresh_arena(), machine, &((const problem *)context)->attention)->scratch_bytes;
}

static void run(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  const sy_attention_operands operands = {
      p->out.data, p->wants_logs ? (float *)p->logs.data : NULL, p->q.data,         p->k.data,
      p->v.data,   p->attention.has_bias ? p->bias.data : NULL,  .scratch = scratch};
  sy_attention_run(sy_attention_prepare(fresh_arena(), machine, &p->attention), machine->pool, &operands);
}

kernel_call forward_call(const problem *p) { return (kernel_call){p, scratch_bytes, run}; }

reference reference_new(const problem *p) {
  return (reference){&p->attention,          array_values(&p->q),
                     array_values(&p->k),    array_values(&p->v),
                     array_values(&p->bias), .weights = calloc((size_t)p->attention.keys + 1, sizeof(double))};
}

void reference_weigh(reference *r, int64_t query) {
  const sy_attention *at = r->attention;
  const int64_t token = query % at->queries, head = query / at->queries % at->heads,
                image = query / at->queries / at->heads;
  r->row = (image * at->queries + token) * at->heads + head;
  r->first = image * at->keys * at->key_heads + head / (at->heads / at->key_heads);
  r->keys = at->causal ? sy_min64(at->keys, token + 1) : at->keys;
  double top = -INFINITY, sum = 0;
  for (int64_t s = 0; s < r->keys; s++) {
    double score = 0;
    for (int64_t d = 0; d < at->depth; d++) score += r->q[r->row * at->depth + d] * r->k[key_row(r, s) * at->depth + d];
    r->weights[s] = score * at->scale + (at->has_bias ? r->bias[query * at->keys + s] : 0);
    top = fmax(top, r->weights[s]);
  }
  if (top == -INFINITY) top = 0;
  for (int64_t s = 0; s < r->keys; s++) sum += r->weights[s] = exp(r->weights[s] - top);
  for (int64_t s = 0; s < r->keys && sum != 0; s++) r->weights[s] /= sum;
  r->logsumexp = top + log(sum);
}

void reference_free(reference *r) { free(r->q), free(r->k), free(r->v), free(r->bias), free(r->weights); }

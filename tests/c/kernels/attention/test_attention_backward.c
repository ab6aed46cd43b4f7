#include "attention_problem.h"

enum { DQ, DK, DV, DBIAS, GRADIENTS };
enum { ALL = (1 << GRADIENTS) - 1 };

typedef struct gradient_problem {
  const problem *forward;
  sy_attention_backward backward;
  array y, dy, gradients[GRADIENTS];
  unsigned wanted; // a bit for each gradient
} gradient_problem;

static size_t scratch_bytes(const sy_machine *machine, const void *context) {
  return sy_attention_backward_prepare(fresh_arena(), machine, &((const gradient_problem *)context)->backward)
      ->scratch_bytes;
}

static void run(const sy_machine *machine, const void *context, void *scratch) {
  const gradient_problem *g = context;
  const problem *p = g->forward;
  void *out[GRADIENTS];
  for (int i = 0; i < GRADIENTS; i++) out[i] = g->wanted >> i & 1 ? g->gradients[i].data : NULL;
  const sy_attention_gradients operands = {out[DQ],
                                           out[DK],
                                           out[DV],
                                           out[DBIAS],
                                           p->q.data,
                                           p->k.data,
                                           p->v.data,
                                           p->bias.data,
                                           g->y.data,
                                           g->dy.data,
                                           (const float *)p->logs.data,
                                           scratch};
  sy_attention_backward_run(sy_attention_backward_prepare(fresh_arena(), machine, &g->backward), machine->pool,
                            &operands);
}

// Stores the latest query's results, and returns dy . y for y as it was stored.
static double store_forward(const gradient_problem *g, const reference *r, int64_t query, const double *dy) {
  const int64_t depth = r->attention->value_depth;
  double expected = 0;
  for (int64_t j = 0; j < depth; j++) {
    double y = 0;
    for (int64_t s = 0; s < r->keys; s++) y += r->weights[s] * r->v[key_row(r, s) * depth + j];
    char *element = array_at(&g->y, r->row * depth + j);
    sy_store_double(g->y.dtype, y, element);
    expected += dy[j] * sy_load_double(g->y.dtype, element);
  }
  sy_store_double(SY_F32, r->logsumexp, array_at(&g->forward->logs, query));
  return expected;
}

// Adds factor * from to a row of a gradient, where the factor may be off by `slack`.
static void add_row(const expectation *e, int64_t row, int64_t depth, double factor, double slack, const double *from) {
  for (int64_t d = 0; d < depth; d++) {
    e->values[row * depth + d] += factor * from[d];
    e->slack[row * depth + d] += fabs(slack * from[d]) + 0x1p-120;
  }
}

// Each weight has the relative error of an f32 score, and each weight's gradient that of an f32 sum.
static void add_query(const gradient_problem *g, const reference *r, int64_t query, const double *dy, expectation *e) {
  const sy_attention *at = r->attention;
  const int64_t depth = at->depth, value_depth = at->value_depth;
  const double expected = store_forward(g, r, query, dy), one = 1;
  const double relative = 0x1p-18 * (1 + fabs((double)at->scale) * sqrt((double)depth));
  for (int64_t s = 0; s < r->keys; s++) {
    const int64_t key = key_row(r, s);
    double to_weight = 0;
    for (int64_t j = 0; j < value_depth; j++) to_weight += dy[j] * r->v[key * value_depth + j];
    const double weight = r->weights[s], to_score = weight * (to_weight - expected);
    const double slack = relative * (fabs(to_score) + weight * sqrt((double)value_depth));
    add_row(&e[DQ], r->row, depth, to_score * at->scale, slack * at->scale, r->k + key * depth);
    add_row(&e[DK], key, depth, to_score * at->scale, slack * at->scale, r->q + r->row * depth);
    add_row(&e[DV], key, value_depth, weight, weight * relative, dy);
    if (at->has_bias) add_row(&e[DBIAS], query * at->keys + s, 1, to_score, slack, &one);
  }
}

static void check_and_free(problem *p, layout how, unsigned wanted) {
  const sy_attention *at = &p->attention;
  gradient_problem g = {p, {.forward = *at}, .wanted = at->has_bias ? wanted : wanted & ~(1U << DBIAS)};
  g.y = attention_operand(at->dtype, p->out.sizes, how == REPEATING ? SCATTERED : how, g.backward.y_strides);
  g.dy = attention_operand(at->dtype, p->out.sizes, how, g.backward.dy_strides);
  const array *inputs[] = {&p->q, &p->k, &p->v, &p->bias};
  expectation e[GRADIENTS];
  for (int i = 0; i < GRADIENTS; i++) {
    g.gradients[i] = array_new(i == DBIAS ? SY_F32 : at->dtype, 4, inputs[i]->sizes, NULL, DENSE);
    e[i] = expect(&g.gradients[i]);
  }
  reference r = reference_new(p);
  double *dy = array_values(&g.dy);
  for (int64_t query = 0; query < p->logs.count; query++) {
    reference_weigh(&r, query);
    add_query(&g, &r, query, dy + r.row * at->value_depth, e);
  }
  for (int i = 0; i < GRADIENTS; i++) {
    for (int64_t j = 0; j < g.gradients[i].count && !(g.wanted >> i & 1); j++) e[i].values[j] = NAN;
  }
  if (!check_kernel((kernel_call){&g, scratch_bytes, run}, GRADIENTS, e)) {
    fprintf(stderr, "  %d queries, %d keys, depth %d\n", (int)at->queries, (int)at->keys, (int)at->depth);
  }
  for (int i = 0; i < GRADIENTS; i++) array_free(&g.gradients[i]);
  array_free(&g.y), array_free(&g.dy);
  free(dy);
  reference_free(&r);
  problem_free(p);
}

static void check(sy_attention at, layout how, unsigned wanted) {
  problem p = problem_new(at, how);
  check_and_free(&p, how, wanted);
}

static void every_tail(void) {
  for (int size = 1; size <= 70; size++) {
    check(attention_shape(SY_BF16, size, 5, 8), DENSE, ALL);
    check(attention_shape(SY_F32, 3, size, 8), DENSE, ALL);
    check(attention_shape(random_float_type(), 7, 9, size), DENSE, ALL);
  }
}

static void any_layout_and_setting(void) {
  for (int i = 0; i < 120; i++) {
    check(any_attention(i), (layout)random_between(DENSE, REPEATING), i % 2 ? ALL : (unsigned)random_between(1, ALL));
  }
}

// One or two threads take whole heads here, and five take runs of keys.
static void both_ways_of_sharing_give_the_same_bits(void) {
  for (int i = 0; i < 4; i++) {
    sy_attention at = attention_shape(i == 1 ? SY_BF16 : SY_F32, i == 3 ? 140 : 410, 420, 10);
    at.causal = i % 2;
    at.has_bias = i >= 2;
    at.heads = i == 3 ? 4 : 2;
    check(at, DENSE, ALL);
  }
}

// Query 0 sees nothing, and query 1 has every key behind a finite mask, which leaves no trace of the sum in the
// logsumexp.
static void masks(void) {
  enum { KEYS = 200 };
  for (int finite = 0; finite < 2; finite++) {
    sy_attention at = attention_shape(SY_F32, 5, KEYS, 16);
    at.has_bias = true;
    problem p = problem_new(at, DENSE);
    for (int key = 0; key < KEYS; key++) {
      sy_store_double(SY_F32, -INFINITY, array_at(&p.bias, key));
      if (finite) sy_store_double(SY_F32, -0x1.fep127, array_at(&p.bias, KEYS + key));
      if (key < KEYS - 3) sy_store_double(SY_F32, -INFINITY, array_at(&p.bias, 2 * KEYS + key));
    }
    check_and_free(&p, DENSE, ALL);
  }
}

int main(void) {
  RUN(every_tail);
  RUN(any_layout_and_setting);
  RUN(both_ways_of_sharing_give_the_same_bits);
  RUN(masks);
  return check_summary();
}

// The sums of taps and their transpose, against double precision.
#include "support.h"

typedef struct problem {
  sy_tap_sums sums;
  sy_tap_operands operands;
} problem;

static size_t taps_scratch(const sy_machine *machine, const void *p) {
  return sy_tap_sums_scratch(machine, &((const problem *)p)->sums);
}

static void run_taps(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  sy_tap_sums_run(machine, &p->sums, &p->operands, scratch);
}

// In any order, a sum of n products errs by at most n roundings of the total of their magnitudes.
static expectation expect_sums(const sy_tap_sums *s, const array *out, const double *in, const int32_t *indices,
                               const double *weights) {
  const expectation e = expect(out);
  const int64_t taps = s->width * s->outputs;
  for (int64_t tap = 0; tap < taps; tap++) {
    if (indices[tap] < 0 || indices[tap] >= s->inputs) continue;
    int64_t terms = s->transposed ? 0 : s->width;
    for (int64_t other = 0; s->transposed && other < taps; other++) terms += indices[other] == indices[tap];
    for (int64_t i = 0; i < s->outer * s->inner; i++) {
      const int64_t row = i / s->inner, x = (row * s->inputs + indices[tap]) * s->inner + i % s->inner;
      const int64_t y = (row * s->outputs + tap % s->outputs) * s->inner + i % s->inner, to = s->transposed ? x : y;
      const double term = weights[tap] * in[s->transposed ? y : x];
      e.values[to] += term;
      e.slack[to] += 0x1p-24 * (double)terms * fabs(term);
    }
  }
  return e;
}

// Some indices are out of range on either side, and those taps must count as zero.
static void check_one_way(sy_tap_sums s) {
  const int64_t taps = s.width * s.outputs;
  array x = array_new(SY_F32, 3, (int64_t[]){s.outer, s.inputs, s.inner}, NULL, DENSE);
  array y = array_new(SY_F32, 3, (int64_t[]){s.outer, s.outputs, s.inner}, NULL, DENSE);
  array indices = array_new(SY_I32, 1, &taps, NULL, DENSE), weights = array_new(SY_F32, 1, &taps, NULL, DENSE);
  const array *in = s.transposed ? &y : &x, *out = s.transposed ? &x : &y;
  int32_t *index = (int32_t *)indices.data;
  for (int64_t tap = 0; tap < taps; tap++) index[tap] = (int32_t)random_between(-1, s.inputs);
  double *values = array_random(in), *factors = array_random(&weights);
  const problem p = {s, {(float *)out->data, (const float *)in->data, index, (const float *)weights.data}};
  expectation e = expect_sums(&s, out, values, index, factors);
  if (!check_kernel((kernel_call){&p, taps_scratch, run_taps}, 1, &e)) {
    fprintf(stderr, "  [%d, %d to %d, %d]%s\n", (int)s.outer, (int)s.inputs, (int)s.outputs, (int)s.inner,
            s.transposed ? ", transposed" : "");
  }
  free(values), free(factors);
  array_free(&x), array_free(&y), array_free(&indices), array_free(&weights);
}

static void check_taps(int64_t outer, int64_t inputs, int64_t outputs, int64_t inner, int64_t width) {
  check_one_way((sy_tap_sums){outer, inputs, outputs, inner, width, false});
  check_one_way((sy_tap_sums){outer, inputs, outputs, inner, width, true});
}

static void every_tail_of_the_inner_dimension(void) {
  for (int inner = 2; inner <= 81; inner++) check_taps(2, 5, 7, inner, random_between(1, 4));
}

static void every_tail_with_no_inner_dimension(void) {
  for (int size = 1; size <= 35; size++) {
    check_taps(2, 9, size, 1, 2);
    check_taps(size, 37 - size, size + 2, 1, 3);
  }
}

static void problems_that_threads_share(void) {
  check_taps(3, 20, 90, 300, 4);
  check_taps(200, 150, 310, 1, 4);
  check_taps(700, 300, 9, 1, 2);
}

int main(void) {
  RUN(every_tail_of_the_inner_dimension);
  RUN(every_tail_with_no_inner_dimension);
  RUN(problems_that_threads_share);
  return check_summary();
}

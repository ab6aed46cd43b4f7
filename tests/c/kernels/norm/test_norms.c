#include "support.h"

static const float EPSILON = 1e-6F;

typedef struct problem {
  sy_rowwise rows;
  sy_group_norm norm;
  array in, weight, bias, out, mean, rstd;
  sy_norm_operands operands;
} problem;

static size_t rows_scratch(const sy_machine *machine, const void *p) {
  return sy_rowwise_scratch(machine, &((const problem *)p)->rows);
}
static size_t group_scratch(const sy_machine *machine, const void *p) {
  return sy_group_norm_scratch(machine, &((const problem *)p)->norm);
}

static void run_rows(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  sy_rowwise_run(machine, &p->rows, &p->operands, scratch);
}

static void run_groups(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  sy_group_norm_run(machine, &p->norm, &p->operands, scratch);
}

// Each of the optional operands is there or not, at random.
static void add_operands(problem *p, int64_t weights, int64_t sets) {
  p->weight = array_new(random_float_type(), 1, &weights, NULL, DENSE);
  p->bias = array_new(random_float_type(), 1, &weights, NULL, DENSE);
  p->mean = array_new(SY_F32, 1, &sets, NULL, DENSE);
  p->rstd = array_new(SY_F32, 1, &sets, NULL, DENSE);
  const uint64_t there = random_bits() >> 20;
  p->operands = (sy_norm_operands){
      p->out.data, there & 1 ? (float *)p->mean.data : NULL, there & 2 ? (float *)p->rstd.data : NULL,
      p->in.data,  there & 4 ? p->weight.data : NULL,        there & 8 ? p->bias.data : NULL};
  array_fill(&p->weight, there & 4 ? 0 : 1, there & 4 ? 1 : 0);
  array_fill(&p->bias, 0, there & 8 ? 1 : 0);
}

static void free_operands(problem *p) {
  array_free(&p->in), array_free(&p->weight), array_free(&p->bias);
  array_free(&p->out), array_free(&p->mean), array_free(&p->rstd);
}

// Sets of `length` elements are normalised, and `repeat` neighbours share a weight. No slack grows with the mean.
static void check_norm(problem *p, kernel_call call, int64_t length, int64_t repeat, bool centered) {
  double *in = array_values(&p->in), *weight = array_values(&p->weight), *bias = array_values(&p->bias);
  expectation e[] = {expect(&p->out), expect(&p->mean), expect(&p->rstd)};
  for (int64_t set = 0; set < p->mean.count; set++) {
    const int64_t start = set * length;
    double mean = 0, variance = 0;
    for (int64_t i = start; centered && i < start + length; i++) mean += in[i];
    mean /= (double)length;
    for (int64_t i = start; i < start + length; i++) variance += (in[i] - mean) * (in[i] - mean) / (double)length;
    const double rstd = 1 / sqrt(variance + EPSILON);
    for (int64_t i = start; i < start + length; i++) {
      const int64_t channel = i / repeat % p->weight.count;
      e[0].values[i] = (in[i] - mean) * rstd * weight[channel] + bias[channel];
      e[0].slack[i] = 0x1p-20 * (2 + fabs(e[0].values[i]));
    }
    e[1].values[set] = p->operands.mean ? mean : NAN;
    e[1].slack[set] = 0x1p-21 / rstd;
    e[2].values[set] = p->operands.rstd ? rstd : NAN;
    e[2].slack[set] = 0x1p-20 * rstd;
  }
  if (!check_kernel(call, 3, e)) fprintf(stderr, "  sets of %d %s\n", (int)length, sy_dtypes[p->in.dtype].name);
  free(in), free(weight), free(bias);
  free_operands(p);
}

static problem rows_problem(sy_row_op op, sy_dtype dtype, int64_t count, int64_t length) {
  const int64_t sizes[] = {2, count, length};
  problem p = {.in = array_new(dtype, 3, sizes, random_between(0, 1) ? (int[]){1, 0, 2} : NULL, PADDED)};
  p.out = array_new(random_between(0, 1) ? dtype : random_float_type(), 3, sizes, NULL, DENSE);
  if (random_between(0, 1) && count) {
    p.in.data += p.in.strides[0] * sy_dtype_bytes(dtype);
    p.in.strides[0] *= random_between(-1, 0);
  }
  add_operands(&p, length, 2 * count);
  p.rows = (sy_rowwise){op,           dtype,  p.out.dtype, p.weight.dtype,
                        p.bias.dtype, 2,      {2, count},  {p.in.strides[0], p.in.strides[1]},
                        length,       EPSILON};
  return p;
}

static void check_row_norm(sy_row_op op, sy_dtype dtype, int64_t count, int64_t length, double offset) {
  problem p = rows_problem(op, dtype, count, length);
  array_fill(&p.in, offset, 1);
  check_norm(&p, (kernel_call){&p, rows_scratch, run_rows}, length, 1, op == SY_ROW_LAYER_NORM);
}

// The first row of several is all -inf, the second has one, and the third has a NaN.
static void check_softmax(sy_row_op op, int64_t count, int64_t length) {
  problem p = rows_problem(op, random_float_type(), count, length);
  array_fill(&p.in, 100, 10);
  for (int64_t i = 0; count > 3 && i <= length; i++) sy_store_double(p.in.dtype, -INFINITY, array_at(&p.in, i));
  if (count > 3) sy_store_double(p.in.dtype, NAN, array_at(&p.in, 3 * length - 1));
  double *in = array_values(&p.in);
  expectation e = expect(&p.out);
  for (int64_t start = 0; start < p.out.count; start += length) {
    double top = -INFINITY, sum = 0;
    for (int64_t i = start; i < start + length; i++) top = fmax(top, in[i]);
    if (op == SY_ROW_SAFE_SOFTMAX && top == -INFINITY) top = 0;
    for (int64_t i = start; i < start + length; i++) sum += exp(in[i] - top);
    for (int64_t i = start; i < start + length; i++) {
      e.values[i] = sum == 0 ? 0 : exp(in[i] - top) / sum;
      e.slack[i] = 0x1p-20 * e.values[i];
    }
  }
  if (!check_kernel((kernel_call){&p, rows_scratch, run_rows}, 1, &e))
    fprintf(stderr, "  softmax of %d\n", (int)length);
  free(in);
  free_operands(&p);
}

static void check_groups(sy_dtype dtype, int64_t groups, int64_t width, int64_t positions, bool last, double offset) {
  const int64_t sizes[] = {2, groups * width, positions};
  const int *order = last ? (int[]){0, 2, 1} : NULL;
  problem p = {.in = array_new(dtype, 3, sizes, order, DENSE), .out = array_new(dtype, 3, sizes, order, DENSE)};
  add_operands(&p, groups * width, 2 * groups);
  array_fill(&p.in, offset, 1);
  p.norm = (sy_group_norm){dtype, p.weight.dtype, p.bias.dtype, 2, groups * width, positions, groups, last, EPSILON};
  check_norm(&p, (kernel_call){&p, group_scratch, run_groups}, width * positions, positions, true);
}

static void rows_of_every_length(void) {
  for (int length = 1; length <= 135; length++) {
    check_row_norm(SY_ROW_LAYER_NORM, random_float_type(), 2, length, 0);
    check_row_norm(SY_ROW_RMS_NORM, random_float_type(), 2, length, 0);
    check_softmax(length % 2 ? SY_ROW_SOFTMAX : SY_ROW_SAFE_SOFTMAX, 4, length);
  }
}

static void many_rows_long_rows_and_none(void) {
  static const int64_t shapes[][2] = {{300, 128}, {2, 20001}, {0, 8}};
  for (int i = 0; i < SY_COUNT(shapes); i++) {
    check_row_norm(SY_ROW_LAYER_NORM, SY_F32, shapes[i][0], shapes[i][1], 0);
    check_row_norm(SY_ROW_RMS_NORM, SY_BF16, shapes[i][0], shapes[i][1], 0);
    check_softmax(SY_ROW_SAFE_SOFTMAX, shapes[i][0], shapes[i][1]);
  }
}

static void groups_of_every_size(void) {
  for (int size = 1; size <= 40; size++) {
    for (int last = 0; last < 2; last++) {
      check_groups(random_float_type(), 3, size, 5, last, 0);
      check_groups(random_float_type(), 2, 3, 7 * size, last, 0);
    }
  }
}

static void a_mean_far_above_the_spread(void) {
  check_row_norm(SY_ROW_LAYER_NORM, SY_F32, 3, 3000, 1e5);
  check_row_norm(SY_ROW_LAYER_NORM, SY_F16, 3, 77, 500);
  for (int last = 0; last < 2; last++) {
    check_groups(SY_F32, 3, 10, 1300, last, 1e5);
    check_groups(SY_BF16, 4, 4, 300, last, 100);
  }
}

int main(void) {
  RUN(rows_of_every_length);
  RUN(many_rows_long_rows_and_none);
  RUN(groups_of_every_size);
  RUN(a_mean_far_above_the_spread);
  return check_summary();
}

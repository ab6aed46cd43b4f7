#include "host/kernels/vector/routines.h"
#include "support.h"

typedef struct problem {
  sy_gemm gemm;
  array a, b, bias, c;
  bool epilogue;
} problem;

static size_t scratch_bytes(const sy_machine *machine, const void *context) {
  return sy_gemm_scratch(machine, &((const problem *)context)->gemm);
}

static void run(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  const void *bias = p->gemm.has_bias ? p->bias.data : NULL;
  const sy_epilogue epilogue = storing_epilogue(&p->c);
  if (p->epilogue && sy_pool_threads(machine->pool) == MOST_THREADS) { // must give the same bits
    sy_gemm_run_into(machine, &p->gemm, &epilogue, p->a.data, p->b.data, bias, scratch);
  } else {
    sy_gemm_run(machine, &p->gemm, p->c.data, p->a.data, p->b.data, bias, scratch);
  }
}

static array operand(const sy_gemm *g, sy_matrix *matrix, int64_t rows, int64_t columns, bool transposed, layout how) {
  array a = array_new(matrix->dtype, 4, (int64_t[]){g->batches[0], g->batches[1], rows, columns},
                      transposed ? (int[]){0, 1, 3, 2} : NULL, how);
  *matrix = (sy_matrix){a.dtype, {a.strides[0], a.strides[1]}, a.strides[2], a.strides[3]};
  return a;
}

static sy_gemm shape(sy_dtype dtype, int64_t m, int64_t n, int64_t k) {
  return (sy_gemm){{1, 1},
                   m,
                   n,
                   k,
                   {.dtype = dtype},
                   {.dtype = dtype},
                   {.dtype = dtype},
                   {.dtype = dtype},
                   true,
                   .precision = SY_PRECISION_DEFAULT};
}

static problem problem_new(sy_gemm g, bool transpose_a, bool transpose_b, layout how) {
  problem p = {.gemm = g};
  p.a = operand(&g, &p.gemm.a, g.m, g.k, transpose_a, how);
  p.b = operand(&g, &p.gemm.b, g.k, g.n, transpose_b, how);
  p.bias = operand(&g, &p.gemm.bias, g.m, g.n, random_between(0, 3) == 0, random_between(0, 1) ? REPEATING : DENSE);
  p.c = operand(&g, &p.gemm.c, g.m, g.n, false, how == DENSE ? DENSE : PADDED);
  array_fill(&p.a, 0, sy_is_integer(p.a.dtype) ? 50 : 1);
  array_fill(&p.b, 0, sy_is_integer(p.a.dtype) ? 50 : 1);
  return p;
}

// Below the sizes that integers serve, every method sums exact or f32 products in f32. So the slack is a few roundings
// of the sum of the magnitudes, which is far inside what even HIGH allows.
static void check_and_free(problem *p) {
  const sy_gemm *g = &p->gemm;
  double *a = array_values(&p->a), *b = array_values(&p->b), *bias = array_random(&p->bias);
  const double unit = sy_is_integer(g->a.dtype) ? 0 : g->a.dtype == SY_F64 ? 0x1p-50 : 0x1p-21;
  expectation e = expect(&p->c);
  for (int64_t i = 0; i < p->c.count; i++) {
    const double *row = a + i / g->n * g->k, *column = b + i / g->n / g->m * g->k * g->n + i % g->n;
    double sum = g->has_bias ? bias[i] : 0, size = fabs(sum);
    for (int64_t k = 0; k < g->k; k++) {
      sum += row[k] * column[k * g->n];
      size += fabs(row[k] * column[k * g->n]);
    }
    e.values[i] = sum;
    e.slack[i] = unit * size;
  }
  if (!check_kernel((kernel_call){p, scratch_bytes, run}, 1, &e)) {
    fprintf(stderr, "  %s %d x %d x %d\n", sy_dtypes[g->a.dtype].name, (int)g->m, (int)g->n, (int)g->k);
  }
  free(a), free(b), free(bias);
  array_free(&p->a), array_free(&p->b), array_free(&p->bias), array_free(&p->c);
}

static void check(sy_gemm g, bool transpose_a, bool transpose_b, layout how) {
  problem p = problem_new(g, transpose_a, transpose_b, how);
  p.epilogue = sy_compute_dtype(g.a.dtype) == SY_F32;
  check_and_free(&p);
}

static void every_tail_of_the_tile(void) {
  for (int m = 1; m <= 13; m++) {
    for (int n = 1; n <= 66; n++) check(shape(n % 3 ? SY_BF16 : SY_F32, m, n, 6), false, (m + n) % 2, DENSE);
  }
  for (int k = 0; k <= 70; k++) {
    for (int i = 0; i < 4; i++) check(shape(random_float_type(), i / 2 ? 7 : 3, 18, k), false, i % 2, DENSE);
  }
}

static void any_layout_and_types(void) {
  for (int i = 0; i < 400; i++) {
    sy_gemm g =
        shape(random_float_type(), random_between(0, 20), random_between(0, i % 4 ? 70 : 5), random_between(0, 40));
    g.batches[0] = random_between(i % 50 != 0, 2);
    g.batches[1] = random_between(1, 2);
    g.c.dtype = random_float_type();
    g.bias.dtype = random_float_type();
    g.has_bias = i % 3;
    g.precision = i % 5 ? SY_PRECISION_DEFAULT : SY_PRECISION_HIGHEST;
    check(g, random_between(0, 2) == 0, random_between(0, 1), (layout)random_between(DENSE, REPEATING));
  }
}

static void several_blocks_and_threads(void) {
  static const int64_t shapes[][3] = {{31, 270, 1400}, {2100, 20, 40}, {9, 17, 4500}, {130, 150, 46},  {1, 1100, 300},
                                      {3, 70, 16500},  {2, 4300, 9},   {700, 2, 260}, {1100, 7, 1300}, {29, 130, 1400}};
  for (int i = 0; i < SY_COUNT(shapes); i++) {
    check(shape(SY_BF16, shapes[i][0], shapes[i][1], shapes[i][2]), false, true, DENSE);
    check(shape(i % 2 ? SY_BF16 : SY_F32, shapes[i][0], shapes[i][1], shapes[i][2] / 2), i % 3 == 0, false, PADDED);
  }
}

static void wide_types(void) {
  for (int i = 0; i < 45; i++) {
    sy_gemm g = shape((sy_dtype[]){SY_F64, SY_I32, SY_I64}[i % 3], random_between(0, 40), random_between(0, 70),
                      random_between(0, 140));
    g.batches[1] = random_between(1, 2);
    g.has_bias = i % 2;
    check(g, random_between(0, 1), random_between(0, 1), (layout)random_between(DENSE, REPEATING));
  }
}

static void infinity_and_nan_stay_in_their_rows_and_columns(void) {
  for (int i = 0; i < 12; i++) {
    problem p = problem_new(shape(random_float_type(), i % 2 ? 3 : 11, 21, 18), false, i % 4 < 2, DENSE);
    sy_store_double(p.a.dtype, NAN, array_at(&p.a, 17));
    sy_store_double(p.b.dtype, INFINITY, array_at(&p.b, 20));
    check_and_free(&p);
  }
}

// The contract, on data that breaks methods which share an exponent: huge channels whose weights are tiny.
static void error_is_within_the_contract(void) {
  enum { M = 8, N = 64, K = 3072 };
  static const struct {
    sy_dtype dtype;
    double bound;
  } cases[] = {{SY_BF16, 0x1p-10}, {SY_F16, 0x1p-13}, {SY_F32, 0x1p-18}};
  for (int i = 0; i < SY_COUNT(cases); i++) {
    sy_gemm g = shape(cases[i].dtype, M, N, K);
    g.c.dtype = SY_F32;
    g.has_bias = false;
    g.precision = g.a.dtype == SY_F32 ? SY_PRECISION_HIGHEST : SY_PRECISION_DEFAULT;
    problem p = problem_new(g, false, true, DENSE);
    for (int k = 0; k < K; k += 97) {
      for (int m = 0; m < M; m++) sy_store_double(g.a.dtype, 1000 * random_value(), array_at(&p.a, m * K + k));
      for (int n = 0; n < N; n++) sy_store_double(g.a.dtype, random_value() / 1000, array_at(&p.b, k * N + n));
    }
    double *a = array_values(&p.a), *b = array_values(&p.b);
    for (int t = 0; table(t); t++) {
      const sy_machine machine = {table(t), NULL};
      void *scratch = aligned_alloc(SY_SCRATCH_ALIGNMENT, scratch_bytes(&machine, &p));
      run(&machine, &p, scratch);
      for (int m = 0; m < M; m++) {
        double error = 0, size = 0;
        for (int n = 0; n < N; n++) {
          double miss = sy_load_double(SY_F32, array_at(&p.c, m * N + n));
          for (int k = 0; k < K; k++) {
            double product = a[m * K + k] * b[k * N + n];
            miss -= product;
            size += product * product;
          }
          error += miss * miss;
        }
        CHECK(sqrt(error) <= cases[i].bound * sqrt(size));
      }
      free(scratch);
    }
    free(a), free(b);
    check_and_free(&p);
  }
}

static void denormals_count_above_default_precision(void) {
  sy_gemm g = shape(SY_BF16, 7, 9, 8);
  g.precision = SY_PRECISION_HIGH;
  g.has_bias = false;
  problem p = problem_new(g, false, true, DENSE);
  array_fill(&p.a, 0, 0x1p-128);
  array_fill(&p.b, 0, 0x1p100);
  check_and_free(&p);
}

static void scratch_stays_modest(void) {
  sy_gemm g = shape(SY_BF16, 4608, 3072, 15360);
  g.a.row_stride = g.b.column_stride = g.k;
  g.a.column_stride = g.b.row_stride = 1;
  for (int t = 0; table(t); t++)
    CHECK(sy_gemm_scratch(&(sy_machine){table(t), NULL}, &g) < (size_t)(table(t)->multiply_integers ? 64 : 4) << 20);
}

int main(void) {
  RUN(every_tail_of_the_tile);
  RUN(any_layout_and_types);
  RUN(several_blocks_and_threads);
  RUN(wide_types);
  RUN(infinity_and_nan_stay_in_their_rows_and_columns);
  RUN(error_is_within_the_contract);
  RUN(denormals_count_above_default_precision);
  RUN(scratch_stays_modest);
  return check_summary();
}

#include "support.h"

typedef struct problem {
  sy_gemm gemm;
  array a, b, bias, c;
  bool epilogue;
} problem;

static size_t scratch_bytes(const sy_machine *machine, const void *context) {
  return sy_gemm_prepare(fresh_arena(), machine, &((const problem *)context)->gemm)->scratch_bytes;
}

static void run(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  const void *bias = p->gemm.has_bias ? p->bias.data : NULL;
  const sy_epilogue epilogue = storing_epilogue(&p->c);
  const bool taken = p->epilogue && sy_pool_threads(machine->pool) == MOST_THREADS; // for the same bits
  run_product(
      sy_gemm_prepare(fresh_arena(), machine, &p->gemm), machine->pool,
      (sy_product_operands){p->c.data, taken ? &epilogue : NULL, p->a.data, p->b.data, bias, .scratch = scratch});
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
  static const int64_t shapes[][3] = {{31, 270, 1400}, {2100, 20, 40},  {9, 17, 4500}, {130, 150, 46},
                                      {1, 1100, 300},  {3, 70, 16500},  {2, 4300, 9},  {700, 2, 260},
                                      {1100, 7, 1300}, {29, 130, 1400}, {33, 140, 260}};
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

typedef enum byte_values { UNIFORM, EXTREME, BELL, BELL_WITH_RUNS, LEAST_ON_THE_RIGHT } byte_values;

// A value from 0 to 255. The runs give pairs of products that do not saturate, but whose sums overflow 16 bits.
static int64_t random_byte(byte_values values, int64_t k, bool right) {
  if (values == UNIFORM) return random_between(0, 255);
  if (values == EXTREME) return 255 * random_between(0, 1);
  if (values == LEAST_ON_THE_RIGHT) return right ? 0 : random_between(162, 192); // b has the largest possible norm
  if (values == BELL_WITH_RUNS && k % 32 < 2 && k < 256) return right ? (k % 32 ? 255 : 0) : k % 32 ? 190 : 66;
  return random_between(0, 64) + random_between(0, 64) + random_between(0, 64) + random_between(0, 63);
}

static void check_bytes(sy_gemm g, bool transpose_a, bool transpose_b, layout how, byte_values values) {
  g.a.dtype = random_between(0, 2) ? SY_I8 : SY_U8;
  g.b.dtype = random_between(0, 2) ? SY_I8 : SY_U8;
  g.has_bias = false;
  problem p = problem_new(g, transpose_a, transpose_b, how);
  const array *factors[] = {&p.a, &p.b};
  for (int side = 0; side < 2; side++) {
    const array *x = factors[side];
    for (int64_t i = 0; i < x->count; i++) {
      const int64_t step = random_byte(values, side ? i / g.n % g.k : i % g.k, side);
      sy_store_double(x->dtype, (double)(step - (x->dtype == SY_I8 ? 128 : 0)), array_at(x, i));
    }
  }
  check_and_free(&p);
}

static void bytes_multiply_exactly(void) {
  for (int i = 0; i < 400; i++) {
    sy_gemm g =
        shape(SY_I32, random_between(0, 20), random_between(0, i % 5 ? 70 : 4), random_between(0, i % 4 ? 40 : 300));
    g.batches[0] = random_between(i % 50 != 0, 2);
    check_bytes(g, random_between(0, 2) == 0, random_between(0, 1), (layout)random_between(DENSE, REPEATING),
                (byte_values)(i % 3));
  }
  static const int64_t shapes[][3] = {{31, 270, 2700}, {2100, 20, 40}, {9, 17, 11001},
                                      {130, 150, 46},  {1, 600, 300},  {300, 1, 5120}};
  for (int i = 0; i < SY_COUNT(shapes); i++) {
    const sy_gemm g = shape(SY_I32, shapes[i][0], shapes[i][1], shapes[i][2]);
    check_bytes(g, false, true, DENSE, (byte_values)(i % 3));
    check_bytes(g, i % 3 == 0, false, PADDED, UNIFORM);
  }
  for (int i = 0; i < 24; i++) {
    const sy_gemm g =
        shape(SY_I32, random_between(48, 60), random_between(5, i % 4 ? 40 : 140), random_between(1020, 1300));
    check_bytes(g, false, false, DENSE, (byte_values)(BELL + i % 3));
  }
}

// A strip of AMX has 32 rows in two halves, and takes 16 steps at once.
static void every_height_of_the_tallest_strip(void) {
  for (int64_t m = 14; m <= 65; m++) {
    check(shape(SY_BF16, m, random_between(5, 47), 2 * random_between(1, 35)), false, m % 2, PADDED);
    check_bytes(shape(SY_I32, m, random_between(5, 70), random_between(1, 140)), false, false, PADDED, UNIFORM);
  }
}

#if defined(__x86_64__)
extern const struct sy_ukernel avx_vnni_as_evex;

static void the_tile_of_avx_vnni_agrees_with_that_of_avx2(void) {
  const sy_kernels *best = NULL, *avx2 = NULL;
  if (!CHECK_OK(sy_kernels_select("avx512-vnni", &best)) || !CHECK_OK(sy_kernels_select("avx2", &avx2))) return;
  if (strcmp(sy_kernels_name(best), "avx512-vnni") != 0) return;
  sy_kernels vnni = *avx2;
  vnni.ukernels[SY_GEMM_INT8] = &avx_vnni_as_evex;
  for (int i = 0; i < 60; i++) {
    sy_gemm g = shape(SY_I8, 1 + i % 13, random_between(1, 40), random_between(1, i % 4 ? 100 : 6000));
    g.c.dtype = SY_I32;
    g.has_bias = false;
    problem p = problem_new(g, false, i % 2, DENSE);
    double *results[2];
    for (int side = 0; side < 2; side++) {
      const sy_machine machine = {side ? &vnni : avx2, NULL};
      array scratch = array_new(SY_U8, 1, (int64_t[]){(int64_t)scratch_bytes(&machine, &p)}, NULL, DENSE);
      array_fill(&p.c, side, 0);
      run(&machine, &p, scratch.data);
      results[side] = array_values(&p.c);
      array_free(&scratch);
    }
    for (int64_t j = 0; j < p.c.count; j++) CHECK(results[0][j] == results[1][j]);
    free(results[0]), free(results[1]);
    array_free(&p.a), array_free(&p.b), array_free(&p.bias), array_free(&p.c);
  }
}
#endif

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
    CHECK(sy_gemm_prepare(fresh_arena(), &(sy_machine){table(t), NULL}, &g)->scratch_bytes <
          (size_t)(table(t)->ukernels[SY_GEMM_INT16] ? 64 : 4) << 20);
}

int main(void) {
  RUN(every_tail_of_the_tile);
  RUN(any_layout_and_types);
  RUN(several_blocks_and_threads);
  RUN(wide_types);
  RUN(bytes_multiply_exactly);
  RUN(every_height_of_the_tallest_strip);
#if defined(__x86_64__)
  RUN(the_tile_of_avx_vnni_agrees_with_that_of_avx2);
#endif
  RUN(infinity_and_nan_stay_in_their_rows_and_columns);
  RUN(error_is_within_the_contract);
  RUN(denormals_count_above_default_precision);
  RUN(scratch_stays_modest);
  return check_summary();
}

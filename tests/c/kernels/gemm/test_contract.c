// The precision contract of a matmul against float64, on data that breaks methods which share an exponent.
#include "host/kernels/ukernels/ukernel.h"
#include "support.h"

typedef enum kind {
  GAUSSIAN,
  HEAVY_TAILS,
  RECTIFIED,      // half of a is zeros
  OUTLIERS,       // some channels of a are 100 times the rest
  TINY_WEIGHTS,   // 1000 times, and their weights a thousandth
  HUGE_WEIGHTS,   // the other way round
  ONE_BAD_ROW,    // only one row has such channels, and it is small
  FLAT_TAIL,      // a peak, then equal values that rounding to nearest would all lose, times ones
  FLAT_WEIGHTS,   // the other way round
  DISJOINT,       // the large values of each operand meet only zeros
  UNREAD_OUTLIER, // one channel of a is 3000, and a quarter of the columns give it no weight
  ONE_BAD_COLUMN, // a is small in just the channels that one column reads
  ANTITONE,       // wherever one operand is large, the other is a little small
  ONE_HOT,        // each column picks one value of a, whose sizes differ widely
  SPARSE,         // the same with a few values
  BLOCK_DIAGONAL, // and with a run of them that are alike in size
  GATED,          // a is a product of two values, one of them mostly small, as after a gated activation
  ZEROS,          // whole rows, columns and channels
  NEAR_UNDERFLOW, // a's squares underflow
  DENORMALS,
  NEAR_OVERFLOW,
  ANY_EXPONENT,
  VAST_ROWS,    // a's huge values meet zeros, and the ratio of its noise to its squares underflows
  VAST_COLUMNS, // the other way round
  NOT_FINITE,
  KINDS
} kind;

static double gaussian(void) { return (random_value() + random_value() + random_value()) / 2; }

static bool mirrored; // the operands change places

static double gelu(double x) { return x * erfc(-x / sqrt(2)) / 2; }

// Element k of a row of a, or of a column of b.
static double value_of(kind data, bool left, int64_t line, int64_t k) {
  const double x = gaussian();
  left ^= mirrored;
  const bool channel = k % 97 == 3;
  switch (data) {
  case HEAVY_TAILS: return x / (fabs(gaussian()) + 0.01);
  case RECTIFIED: return left ? fmax(x, 0) : x;
  case OUTLIERS: return channel && left ? 100 * x : x;
  case TINY_WEIGHTS: return !channel ? x : left ? x * 1000 : x / 1000;
  case HUGE_WEIGHTS: return !channel ? x : left ? x / 1000 : x * 1000;
  case ONE_BAD_ROW: return left && line == 7 ? (channel ? x : x / 1000) : !left && channel ? x / 1000 : x;
  case FLAT_TAIL: return !left ? 1 : k % 128 ? 0x1.ep-16 : 1.9;
  case FLAT_WEIGHTS: return left ? 1 : k % 128 ? 0x1.ep-16 : 1.9;
  case DISJOINT: return k % 64 == left ? x : k % 64 == !left ? 0 : x * 0x1p-10;
  case UNREAD_OUTLIER: return k != 7 ? x : left ? 3000 : line % 4 ? x : 0;
  case ONE_BAD_COLUMN: return left ? (k % 32 ? x : x * 0x1p-9) : line == 11 && k % 32 ? x * 0x1p-12 : x;
  case ANTITONE: return k % 2 == left ? x : ldexp(x, -(int)(line % 12));
  case ONE_HOT: return left ? ldexp(x, -(int)(k % 16)) : k % 150 == line && k < 150;
  case SPARSE: return left ? ldexp(x, -(int)(k % 16)) : random_between(0, 299) ? 0 : x;
  case BLOCK_DIAGONAL: return left ? ldexp(x, -(int)(k / 8 % 12)) : k / 8 == line / 4 ? x : 0;
  case GATED: return left ? gelu(gaussian()) * x : x;
  case ZEROS: return line % 5 == 0 || k % 7 == left || k / 128 == 1 ? 0 : x;
  case NEAR_UNDERFLOW: return left ? x * 0x1p-80 : x;
  case DENORMALS: return left ? x * 0x1p-130 : x * 0x1p35;
  case NEAR_OVERFLOW: return left ? x * 0x1p100 : x * 0x1p-20;
  case ANY_EXPONENT: return ldexp(x, (int)random_between(-45, 30));
  case VAST_ROWS:
  case VAST_COLUMNS: return left != (data == VAST_ROWS) ? (k % 256 >= 128) : k % 256 >= 128 ? x * 0x1p-60 : 0x1p30;
  case NOT_FINITE: return line == 9 && k == 40 ? (left ? NAN : INFINITY) : line == 20 && k == 5 ? -INFINITY : x;
  default: return x;
  }
}

typedef struct problem {
  sy_gemm gemm;
  array a, b, c;
  double *exact, *squares; // of each element: the sum of its products, and that of their squares
} problem;

static array operand(sy_dtype dtype, kind data, bool left, int64_t batches, int64_t lines, int64_t depth,
                     bool along_k) {
  const array x = array_new(dtype, 3, (int64_t[]){batches, lines, depth}, along_k ? NULL : (int[]){0, 2, 1}, PADDED);
  for (int64_t i = 0; i < x.count; i++)
    sy_store_double(dtype, value_of(data, left, i / depth % lines, i % depth), array_at(&x, i));
  return x;
}

static problem problem_new(sy_dtype dtype, kind data, int64_t batches, int64_t m, int64_t n, int64_t k, bool along_k) {
  problem p = {.a = operand(dtype, data, true, batches, m, k, true),
               .b = operand(dtype, data, false, batches, n, k, along_k),
               .c = array_new(SY_F32, 3, (int64_t[]){batches, m, n}, NULL, DENSE)};
  p.gemm = (sy_gemm){{batches, 1},
                     m,
                     n,
                     k,
                     {dtype, {p.a.strides[0]}, p.a.strides[1], p.a.strides[2]},
                     {dtype, {p.b.strides[0]}, p.b.strides[2], p.b.strides[1]},
                     {SY_F32, {m * n}, n, 1},
                     .precision = SY_PRECISION_DEFAULT};
  double *a = array_values(&p.a), *b = array_values(&p.b);
  p.exact = calloc((size_t)(2 * p.c.count), sizeof(double));
  if (!p.exact) abort();
  p.squares = p.exact + p.c.count;
  for (int64_t i = 0; i < p.c.count; i++) {
    const double *row = a + i / n * k, *column = b + (i / n / m * n + i % n) * k;
    double sum = 0, squares = 0;
    for (int64_t j = 0; j < k; j++) {
      sum += row[j] * column[j];
      squares += row[j] * column[j] * row[j] * column[j];
    }
    p.exact[i] = sum;
    p.squares[i] = squares;
  }
  free(a), free(b);
  return p;
}

static void problem_free(problem *p) {
  array_free(&p->a), array_free(&p->b), array_free(&p->c);
  free(p->exact);
}

static void run(const problem *p, const sy_kernels *kernels, sy_pool *threads) {
  const sy_machine machine = {kernels, threads};
  const sy_product_plan *plan = sy_gemm_prepare(fresh_arena(), &machine, &p->gemm);
  array scratch = array_new(SY_U8, 1, (int64_t[]){(int64_t)plan->scratch_bytes}, NULL, DENSE);
  memset(p->c.data, 0xff, (size_t)p->c.count * sizeof(float));
  run_product(plan, threads, (sy_product_operands){p->c.data, NULL, p->a.data, p->b.data, .scratch = scratch.data});
  array_free(&scratch);
}

// The largest RMS error of a row, relative to the RMS of the norms of its products.
static double worst_row(const problem *p) {
  const float *c = (const float *)p->c.data;
  double worst = 0;
  for (int64_t i = 0; i < p->c.count;) {
    double error = 0, squares = 0;
    for (const int64_t end = i + p->gemm.n; i < end; i++) {
      if (isfinite(c[i]) && isfinite(p->exact[i])) {
        error += (c[i] - p->exact[i]) * (c[i] - p->exact[i]);
        squares += p->squares[i];
      } else if (!is_close(c[i], p->exact[i], 0, SY_F32)) {
        return INFINITY;
      }
    }
    if (error > 0) worst = fmax(worst, sqrt(error / squares));
  }
  return worst;
}

// An element's error, relative to the norm of its own products. Sums that are denormal in f32 are coarse.
static double element_error(const problem *p, int64_t i) {
  const double error = fabs(((const float *)p->c.data)[i] - p->exact[i]);
  return isfinite(error) && error > 0x1p-140 ? error / sqrt(p->squares[i]) : 0;
}

static double worst_element(const problem *p) {
  double worst = 0;
  for (int64_t i = 0; i < p->c.count; i++) worst = fmax(worst, element_error(p, i));
  return worst;
}

// The largest RMS of those errors down a column.
static double worst_column(const problem *p) {
  const int64_t n = p->gemm.n, rows = p->c.count / n;
  double worst = 0;
  for (int64_t column = 0; column < n; column++) {
    double squares = 0;
    for (int64_t i = column; i < p->c.count; i += n) squares += element_error(p, i) * element_error(p, i);
    worst = fmax(worst, sqrt(squares / (double)rows));
  }
  return worst;
}

static double bound_of(const sy_gemm *g) {
  if (g->precision != SY_PRECISION_DEFAULT) return 0x1p-15;
  return g->a.dtype == SY_F32 ? 0x1p-8 : g->a.dtype == SY_BF16 ? 0x1p-10 : 0x1p-13;
}

static void check_and_free(problem *p, kind data) {
  const size_t bytes = (size_t)p->c.count * sizeof(float);
  char *first = malloc(bytes);
  for (int t = 0; first && table(t); t++) {
    if (data == DENORMALS && p->gemm.a.dtype == SY_BF16 && table(t)->ukernels[SY_GEMM_BF16])
      continue; // which are zeros to it
    run(p, table(t), NULL);
    // An element's deviation is at most 2u, and one of thousands may lie four deviations out.
    const double u = bound_of(&p->gemm), row = worst_row(p), column = worst_column(p), element = worst_element(p);
    if (!CHECK(row <= u && column <= 2 * u && element <= 8 * u)) {
      fprintf(stderr, "  %s, %s, data %d, %d x %d x %d: row %g, column %g, element %g\n", sy_kernels_name(table(t)),
              sy_dtypes[p->a.dtype].name, data, (int)p->gemm.m, (int)p->gemm.n, (int)p->gemm.k, row, column, element);
    }
    memcpy(first, p->c.data, bytes);
    for (int i = 1; i < POOLS; i++) {
      run(p, table(t), pool(i));
      CHECK(memcmp(first, p->c.data, bytes) == 0);
    }
  }
  free(first);
  problem_free(p);
}

static void hostile_data_keeps_the_bound(void) {
  for (kind data = 0; data < KINDS; data++) {
    for (int i = 0; i < 4; i++) {
      const sy_dtype dtype = (sy_dtype[]){SY_BF16, SY_F32, SY_F16, SY_BF16}[i];
      if (dtype == SY_F16 && data >= NEAR_UNDERFLOW && data != NOT_FINITE) continue;
      problem p = problem_new(dtype, data, 1, 50, i == 3 ? 48 : 150, i == 3 ? 4099 : 1400, i != 1);
      check_and_free(&p, data);
    }
  }
}

static void hostile_weights_keep_the_bound(void) {
  mirrored = true;
  for (kind data = UNREAD_OUTLIER; data <= GATED; data++) {
    for (int i = 0; i < 2; i++) {
      problem p = problem_new(i ? SY_F32 : SY_BF16, data, 1, 150, 50, 600, i);
      check_and_free(&p, data);
    }
  }
  mirrored = false;
}

static void higher_precision_is_honoured(void) {
  for (int i = 0; i < 2; i++) {
    problem p = problem_new(i ? SY_F32 : SY_BF16, HEAVY_TAILS, 1, 50, 70, 300, true);
    p.gemm.precision = SY_PRECISION_HIGH;
    check_and_free(&p, HEAVY_TAILS);
  }
}

// The compiler asks for c' = b' a' where the columns of c are contiguous. The bound is still on the rows of c, so one
// bad row must not hide behind the others.
static void swapped_operands_keep_the_bound_on_rows(void) {
  enum { M = 60, N = 50, K = 300 };
  problem p = problem_new(SY_BF16, ONE_BAD_ROW, 1, M, N, K, true);
  array transposed = array_new(SY_F32, 2, (int64_t[]){M, N}, (int[]){1, 0}, DENSE);
  const problem swapped = {{{1, 1},
                            N,
                            M,
                            K,
                            {SY_BF16, {0}, p.b.strides[1], 1},
                            {SY_BF16, {0}, 1, p.a.strides[1]},
                            {SY_F32, {0}, M, 1},
                            .swapped = true},
                           .a = p.b,
                           .b = p.a,
                           .c = transposed};
  for (int t = 0; table(t); t++) {
    run(&swapped, table(t), pool(1));
    for (int64_t i = 0; i < p.c.count; i++) memcpy(array_at(&p.c, i), array_at(&transposed, i), sizeof(float));
    CHECK(worst_row(&p) <= 0x1p-10);
  }
  array_free(&transposed);
  problem_free(&p);
}

// Only a few parts of the rows fit in the scratch for quantised rows, so they take turns.
static void long_batches_are_quantised_in_rounds(void) {
  enum { BATCHES = 40, M = 48, N = 130, K = 5000 };
  problem p = problem_new(SY_BF16, GAUSSIAN, 1, M, N, K, true), repeated = p;
  repeated.gemm.batches[0] = BATCHES;
  repeated.gemm.a.batch_strides[0] = repeated.gemm.b.batch_strides[0] = 0;
  repeated.c = array_new(SY_F32, 3, (int64_t[]){BATCHES, M, N}, NULL, DENSE);
  for (int t = 0; table(t); t++) {
    if (!table(t)->ukernels[SY_GEMM_INT16]) continue;
    run(&p, table(t), NULL);
    run(&repeated, table(t), NULL);
    CHECK(worst_row(&p) <= 0x1p-10);
    for (int64_t i = 0; i < BATCHES; i++)
      CHECK(memcmp(p.c.data, array_at(&repeated.c, i * M * N), sizeof(float[M][N])) == 0);
  }
  array_free(&repeated.c);
  problem_free(&p);
}

static void every_tail_of_the_integer_tile(void) {
  for (int i = 0; i < 70; i++) {
    const kind data = i % 4 ? GAUSSIAN : ONE_BAD_ROW;
    problem p = problem_new(i % 3 ? SY_BF16 : SY_F32, data, 1 + i % 2, 48 + i % 7, 80 + i, 95 + i, i % 5);
    check_and_free(&p, data);
  }
  problem p = problem_new(SY_BF16, GAUSSIAN, 2, 2100, 130, 49, true);
  check_and_free(&p, GAUSSIAN);
}

// Equal values have the largest sum that their norms allow, and this sweep takes the norms through every mantissa.
static void accumulators_do_not_overflow(void) {
  for (int i = 0; i < 32; i++) {
    problem p = problem_new(SY_F32, GAUSSIAN, 1, 48, 48, 128, true);
    const double x = i < 16 ? 1 + i / 16.0 : 46300 / sqrt(128) + (i - 28) * 0.37;
    array_fill(&p.a, x, 0), array_fill(&p.b, -x, 0);
    for (int t = 0; table(t); t++) {
      run(&p, table(t), NULL);
      CHECK(fabs(*(const float *)p.c.data / (-128 * x * x) - 1) < 0x1p-12);
    }
    problem_free(&p);
  }
}

static void (*counted_multiply)(const sy_tiles *tiles);
static int64_t counted_products;

static void count_and_multiply(const sy_tiles *tiles) {
  counted_products += tiles->rows * tiles->columns * 2 * tiles->steps;
  counted_multiply(tiles);
}

static double share_on_integers(const problem *p, sy_kernels kernels) {
  sy_ukernel counting = *kernels.ukernels[SY_GEMM_INT16];
  counted_multiply = counting.multiply;
  counted_products = 0;
  counting.multiply = count_and_multiply;
  kernels.ukernels[SY_GEMM_INT16] = &counting;
  run(p, &kernels, NULL);
  return (double)counted_products / (double)(p->c.count * p->gemm.k);
}

static void ordinary_data_stays_on_integers(void) {
  static const struct {
    kind data;
    double least, most;
  } cases[] = {{GAUSSIAN, 1, 1}, {RECTIFIED, 1, 1}, {GATED, 0.9, 1}, {TINY_WEIGHTS, 0, 0}};
  for (int i = 0; i < SY_COUNT(cases); i++) {
    problem p = problem_new(SY_BF16, cases[i].data, 1, 48, 128, 1024, true);
    for (int t = 0; table(t); t++) {
      if (!table(t)->ukernels[SY_GEMM_INT16] || table(t)->ukernels[SY_GEMM_BF16]) continue;
      const double share = share_on_integers(&p, *table(t));
      if (!CHECK(share >= cases[i].least && share <= cases[i].most))
        fprintf(stderr, "  %s, data %d: %g\n", sy_kernels_name(table(t)), cases[i].data, share);
    }
    problem_free(&p);
  }
}

// run_product compares every offered form with the run that packs for itself.
static void a_packed_weight_is_offered_where_packing_counts(void) {
  problem p = problem_new(SY_BF16, GAUSSIAN, 1, 64, 200, 300, true);
  for (int t = 0; table(t); t++) {
    if (!table(t)->ukernels[SY_GEMM_INT16] || table(t)->ukernels[SY_GEMM_BF16]) continue;
    sy_gemm g = p.gemm;
    const sy_product_plan few = *sy_gemm_prepare(fresh_arena(), &(sy_machine){table(t), NULL}, &g);
    g.m = 256;
    const sy_product_plan more = *sy_gemm_prepare(fresh_arena(), &(sy_machine){table(t), pool(2)}, &g);
    CHECK(few.packed_bytes > 0 && few.packing_share > more.packing_share);
    CHECK(more.packed_bytes == few.packed_bytes && more.packed_layout == few.packed_layout);
    g.n--;
    CHECK(sy_gemm_prepare(fresh_arena(), &(sy_machine){table(t), NULL}, &g)->packed_layout != few.packed_layout);
    g.m = 4096;
    CHECK(sy_gemm_prepare(fresh_arena(), &(sy_machine){table(t), NULL}, &g)->packed_bytes == 0);
  }
  problem_free(&p);
}

int main(void) {
  RUN(a_packed_weight_is_offered_where_packing_counts);
  RUN(hostile_data_keeps_the_bound);
  RUN(hostile_weights_keep_the_bound);
  RUN(higher_precision_is_honoured);
  RUN(swapped_operands_keep_the_bound_on_rows);
  RUN(long_batches_are_quantised_in_rounds);
  RUN(every_tail_of_the_integer_tile);
  RUN(accumulators_do_not_overflow);
  RUN(ordinary_data_stays_on_integers);
  return check_summary();
}

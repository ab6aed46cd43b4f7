// The factorisations stay within their scratch, and give the same bits with any number of threads. The tests of the JAX
// plugin check their values.
#include <stdlib.h>

#include "check.h"
#include "ir/core/composites.h"
#include "trial.h"

static trial t;

static void call(const char *name, int nargs, sy_node *const *args, int nresults, const sy_type *results) {
  sy_func *body = sy_func_create(t.module);
  sy_node *zeros[3];
  for (int i = 0; i < nargs; i++) sy_parameter(body, &args[i]->type);
  for (int i = 0; i < nresults; i++)
    zeros[i] = sy_splat(body, results[i].dtype, (sy_ints){results[i].rank, results[i].dims}, 0);
  sy_func_return(body, nresults, zeros);
  const sy_node *node = sy_composite(name, nargs, args, 1, &(sy_setting){"opaque", 1}, body);
  for (int i = 0; i < nresults; i++) trial_output(&t, node->results[i], NULL);
}

static sy_type matrices(int64_t count, int64_t rows, int64_t columns) {
  return (sy_type){.dtype = SY_F64, .rank = 3, .dims = {count, rows, columns}};
}

static sy_type vectors(sy_dtype dtype, int64_t count, int64_t length) {
  return (sy_type){.dtype = dtype, .rank = 2, .dims = {count, length}};
}

// Each method is a program of its own, so that its slab ends where its scratch does.
static void build(int method, int64_t count, int64_t m, int64_t n) {
  const int64_t k = sy_min64(m, n), longer = sy_max64(m, n);
  const sy_type shapes[] = {matrices(count, m, n), matrices(count, k, k), matrices(count, longer, k)};
  const sy_type shape = shapes[method < 4 ? 0 : method - 3], values = vectors(SY_F64, count, k);
  sy_node *a = trial_input(&t, SY_F64, (sy_ints){3, shape.dims}, -99, 99, 0.01);
  switch (method) {
  case 0:
    call(SY_COMPOSITE_LU, 1, &a, 3, (sy_type[]){shape, vectors(SY_I32, count, k), vectors(SY_I32, count, m)});
    break;
  case 1: call(SY_COMPOSITE_QR, 1, &a, 2, (sy_type[]){shape, values}); break;
  case 2: call(SY_COMPOSITE_SVD, 1, &a, 3, (sy_type[]){values, matrices(count, m, k), matrices(count, k, n)}); break;
  case 3: call(SY_COMPOSITE_SVD, 1, &a, 3, (sy_type[]){values, matrices(count, m, m), matrices(count, n, n)}); break;
  case 4: call(SY_COMPOSITE_EIGH, 1, &a, 2, (sy_type[]){shape, values}); break;
  default: {
    sy_node *args[] = {a, trial_input(&t, SY_F64, SY_INTS(count, k), 0, 9, 0.001)};
    call(SY_COMPOSITE_HOUSEHOLDER_PRODUCT, 2, args, 1, &shape);
  }
  }
}

static void threads_change_no_bit(void) {
  static const int64_t sizes[][3] = {{1, 1, 1},   {1, 1, 90},   {1, 90, 11}, {1, 90, 12},
                                     {1, 16, 16}, {60, 13, 25}, {1, 48, 97}, {1, 330, 310}};
  for (int i = 0; i < SY_COUNT(sizes); i++) {
    for (int method = 0; method < 6; method++) {
      trial_open(&t);
      build(method, sizes[i][0], sizes[i][1], sizes[i][2]);
      char *results[2][3] = {0};
      for (int threaded = 0; threaded < 2; threaded++) {
        sy_plan *plan = NULL;
        CHECK_OK(trial_plan(&t, test_machine(threaded), &plan));
        if (plan) trial_run(&t, plan, test_machine(threaded), results[threaded]);
        sy_plan_destroy(plan);
      }
      for (int k = 0; k < t.noutputs; k++) {
        CHECK(results[0][k] && results[1][k] &&
              !memcmp(results[0][k], results[1][k], (size_t)sy_type_bytes(&t.outputs[k]->type)));
        free(results[0][k]);
        free(results[1][k]);
      }
      trial_close(&t);
    }
  }
}

int main(void) {
  RUN(threads_change_no_bit);
  return check_summary();
}

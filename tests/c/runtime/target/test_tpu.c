// What a TPU is sent in place of the ops that it refuses. The host plugin runs that text, to check what it computes.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "ir/core/collective.h"
#include "ir/core/placement.h"
#include "ir/read/read.h"
#include "runtime/replicas/launch.h"
#include "runtime/target/rewrite.h"
#include "support.h"

enum { CHIPS = 4 };

static sy_device *device;

// Destroys the result's module. The text for a TPU must not have `forbidden` in it.
static sy_program *compile_for_tpu(sy_node *result, int replicas, const char *forbidden) {
  sy_target tpu = sy_target_of("tpu", "TPU v6 lite", NULL);
  sy_module *module = result->func->module, *sent = NULL;
  sy_program *program = NULL;
  char *text = NULL;
  size_t length = 0;
  sy_func_return(result->func, 1, &result);
  if (!CHECK_OK(sy_print_for(&tpu, module, &text, &length)) || !CHECK_OK(sy_read_text(text, length, &sent))) exit(1);
  CHECK(!strstr(text, forbidden));
  if (replicas > 1) sy_module_place(sent, replicas, 1, (int64_t[]){0, 1, 2, 3});
  if (!CHECK_OK(sy_program_create(device, sent, "tpu", &program))) exit(1);
  sy_module_destroy(module);
  sy_module_destroy(sent);
  free(text);
  return program;
}

static void check_same_bytes(sy_node *result, const void *elements, const char *forbidden) {
  sy_type type = result->func->params[0]->type;
  size_t bytes = (size_t)sy_type_bytes(&type);
  sy_program *program = compile_for_tpu(result, 1, forbidden);
  sy_buffer *x = upload(device, &type, elements), *y = NULL;
  char *got = calloc(1, bytes);
  CHECK(got && CHECK_OK(sy_program_launch(program, &x, &y)) && CHECK_OK(download(y, got)) &&
        !memcmp(got, elements, bytes));
  free(got);
  sy_buffer_release(x);
  sy_buffer_release(y);
  sy_program_release(program);
}

static void the_bits_of_an_f64_are_worked_out(void) {
  enum { COUNT = 4400, SMALLEST = -1074, LARGEST = 1023 };
  static double values[COUNT] = {0.0, -0.0, INFINITY, -INFINITY, NAN, DBL_MAX, -DBL_MIN, DBL_MIN - DBL_TRUE_MIN};
  double *next = values + 8;
  for (int exponent = SMALLEST; exponent <= LARGEST; exponent++) {
    *next++ = ldexp(1, exponent);
    *next++ = ldexp(-2 + DBL_EPSILON * (1 + exponent - SMALLEST), exponent);
  }
  const sy_dtype dtypes[] = {SY_I64, SY_U64, SY_F32, SY_U8};
  for (int i = 0; i < SY_COUNT(dtypes); i++) {
    sy_node *x = sy_parameter(new_main(), &(sy_type){SY_F64, 1, {COUNT}});
    check_same_bytes(sy_bitcast(x, dtypes[i]), values, "bitcast_convert\"(%a0)");
  }
}

static void a_change_of_width_keeps_long_rows(void) {
  enum { ROWS = 3, ROW_BYTES = 96 };
  unsigned char bytes[ROWS * ROW_BYTES];
  for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (unsigned char)(i * 37 + 11);
  const sy_dtype pairs[][2] = {{SY_U8, SY_F16}, {SY_I8, SY_F32}, {SY_BF16, SY_I32}};
  for (int i = 0; i < 2 * SY_COUNT(pairs); i++) {
    sy_dtype from = pairs[i / 2][i % 2], to = pairs[i / 2][1 - i % 2];
    int64_t columns = ROW_BYTES / sy_dtype_bytes(from), group = sy_dtype_bytes(to) / sy_dtype_bytes(from);
    sy_node *x = sy_parameter(new_main(), &(sy_type){from, 2, {ROWS, columns}});
    x = group ? sy_reshape(x, SY_INTS(ROWS * columns / group, group)) : x;
    x = sy_reshape(sy_bitcast(x, to), SY_INTS(ROWS, ROW_BYTES / sy_dtype_bytes(to)));
    check_same_bytes(x, bytes, i < 2 || i >= 4 ? "x2x" : "x4x");
  }
}

static void wide_maxima_are_taken_on_each_chip(void) {
  const int64_t high = INT64_C(1) << 40, members[CHIPS] = {0, 1, 2, 3};
  for (int scatters = 0; scatters < 2; scatters++) {
    sy_type type = {SY_I64, 1, {CHIPS}};
    sy_node *x = sy_parameter(new_main(), &type);
    const sy_func *maximum = sy_combiner(x->func->module, SY_OP_MAXIMUM, SY_I64);
    sy_rows_of_replicas all = {1, CHIPS, members};
    x = scatters ? sy_reduce_scatter(x, all, 0, maximum) : sy_all_reduce(x, all, maximum);
    sy_program *program = compile_for_tpu(x, CHIPS, "reduce");
    sy_buffer *in[CHIPS], *out[CHIPS] = {0};
    for (int chip = 0; chip < CHIPS; chip++) {
      int64_t elements[CHIPS] = {-high, -high, -high, -high};
      elements[CHIPS - 1 - chip] = high + CHIPS - 1 - chip;
      in[chip] = upload(device, &type, elements);
    }
    bool ran = CHECK_OK(sy_program_launch_replicas(program, in, out));
    for (int chip = 0; chip < CHIPS; chip++) {
      int64_t got[CHIPS] = {0};
      CHECK(ran && CHECK_OK(download(out[chip], got)));
      for (int i = 0; i < (scatters ? 1 : CHIPS); i++) CHECK(got[i] == high + (scatters ? chip : i));
      sy_buffer_release(in[chip]);
      sy_buffer_release(out[chip]);
    }
    sy_program_release(program);
  }
}

int main(void) {
  setenv("SYSTOLIC_CHIPS", "4", 1);
  sy_client *client = open_client("host");
  device = sy_client_device(client, 0);
  RUN(the_bits_of_an_f64_are_worked_out);
  RUN(a_change_of_width_keeps_long_rows);
  RUN(wide_maxima_are_taken_on_each_chip);
  sy_client_destroy(client);
  return check_summary();
}

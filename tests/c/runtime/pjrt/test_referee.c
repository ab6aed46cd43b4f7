// XLA compiles and runs everything that we print, and agrees on the types and the constants.
#include <math.h>
#include <stdlib.h>

#include "support.h"

static sy_device *device;

static void check_result(const sy_buffer *buffer, const sy_node *node) {
  static char elements[4096];
  if (!CHECK(buffer->bytes <= (int64_t)sizeof elements) || !CHECK_OK(download(buffer, elements))) return;
  size_t width = (size_t)sy_dtype_bytes(node->type.dtype);
  for (size_t at = 0; node->op == SY_OP_CONSTANT && at < (size_t)buffer->bytes; at += width) {
    CHECK(memcmp(elements + at, (const char *)node->data + (node->splat ? 0 : at), width) == 0);
  }
}

static void run_sample(const sy_func *func, sy_program *program) {
  static const char zeros[4096];
  sy_buffer *arguments[16] = {0}, *results[128] = {0};
  for (int i = 0; i < func->nparams; i++) arguments[i] = upload(device, &func->params[i]->type, zeros);
  bool launched = CHECK_OK(sy_program_launch(program, arguments, results));
  for (int i = 0; launched && i < func->nresults; i++) {
    check_result(results[i], func->results[i]);
    sy_buffer_release(results[i]);
  }
  for (int i = 0; i < func->nparams; i++) sy_buffer_release(arguments[i]);
}

static void xla_runs_every_sample(void) {
  for (int i = 0; i < sample_count(); i++) {
    sy_module *module = sample_module(i);
    sy_program *program = NULL;
    sy_error *error = sy_program_create(device, module, sample_name(i), &program);
    if (strcmp(sample_name(i), "collective_broadcast") == 0) { // It reads this op, and has no CPU code for it.
      CHECK_ERROR(error, SY_UNIMPLEMENTED, "not supported by XLA:CPU");
    } else if (CHECK_OK(error)) {
      run_sample(sy_module_main(module), program);
    }
    sy_program_release(program);
    sy_module_destroy(module);
  }
}

static void every_sample_comes_back_from_the_disk_cache(void) {
  int64_t compiles = sy_counter_value(SY_COUNT_COMPILES), hits = sy_counter_value(SY_COUNT_DISK_HITS);
  xla_runs_every_sample();
  CHECK(sy_counter_value(SY_COUNT_COMPILES) == compiles);
  CHECK(sy_counter_value(SY_COUNT_DISK_HITS) == hits + sample_count() - 1); // all that XLA compiled
}

static void the_largest_value_is_a_nan(void) {
  sy_func *f = new_main();
  sy_node *a = F32(f, 2);
  sy_program *program = compile(device, sy_binary(SY_OP_MAXIMUM, a, F32(f, 2)));
  const sy_type type = {SY_F32, 1, {2}};
  sy_buffer *x = upload(device, &type, (float[]){1, NAN}), *y = upload(device, &type, (float[]){NAN, 1}), *z = NULL;
  float got[2] = {0};
  CHECK(CHECK_OK(sy_program_launch(program, (sy_buffer *[]){x, y}, &z)) && CHECK_OK(download(z, got)));
  CHECK(isnan(got[0]) && isnan(got[1]));
  sy_buffer_release(x);
  sy_buffer_release(y);
  sy_buffer_release(z);
  sy_program_release(program);
}

int main(void) {
  char cache[SY_PATH_BYTES];
  make_scratch_folder(cache);
  setenv("SYSTOLIC_CACHE", cache, 1);
  sy_client *client = open_client("xla-cpu");
  device = sy_client_device(client, 0);
  RUN(xla_runs_every_sample);
  RUN(every_sample_comes_back_from_the_disk_cache);
  RUN(the_largest_value_is_a_nan);
  sy_client_destroy(client);
  remove_folder(cache);
  return check_summary();
}

// The text that is written for each of XLA's plugins.
#include <stdlib.h>

#include "ir/read/read.h"
#include "runtime/target/rewrite.h"
#include "support.h"

enum { COUNT = 4096, DIVISOR = 41, STEPS = 100 };

static sy_node *new_vector(void) {
  sy_module *module = NULL;
  if (!CHECK_OK(sy_module_create(&module))) exit(1);
  return sy_parameter(sy_module_main(module), &(sy_type){.dtype = SY_F32, .rank = 1, .dims = {COUNT}});
}

// Destroys the result's module.
static char *text_for(const char *platform, sy_node *result) {
  sy_module *module = result->func->module;
  char *text = NULL;
  size_t length = 0;
  sy_func_return(result->func, 1, &result);
  sy_target target = sy_target_of(platform, "", NULL);
  if (!CHECK_OK(sy_print_for(&target, module, &text, &length))) exit(1);
  sy_module_destroy(module);
  return text;
}

static char *division_for(const char *platform) {
  sy_node *x = new_vector();
  return text_for(platform, sy_div(x, sy_like(x, DIVISOR)));
}

static void only_a_gpu_divides_in_f64(void) {
  const char *platforms[] = {"cuda", "tpu", "cpu", "systolic"};
  for (int i = 0; i < (int)SY_COUNT(platforms); i++) {
    char *text = division_for(platforms[i]);
    CHECK((strstr(text, "f64") != NULL) == (i == 0));
    free(text);
  }
}

static void a_gpus_quotients_are_those_of_f32(void) {
  static float dividends[COUNT], quotients[COUNT];
  for (int i = 0; i < COUNT; i++) dividends[i] = (float)i * 0.5F;
  char *text = division_for("cuda");
  sy_client *client = open_client("host");
  sy_device *device = sy_client_device(client, 0);
  sy_module *module = NULL;
  sy_program *program = NULL;
  if (!CHECK_OK(sy_read_text(text, strlen(text), &module))) exit(1);
  sy_buffer *x = upload(device, &sy_module_main(module)->params[0]->type, dividends), *y = NULL;
  if (CHECK_OK(sy_program_create(device, module, "divide", &program)) && CHECK_OK(sy_program_launch(program, &x, &y)) &&
      CHECK_OK(download(y, quotients))) {
    for (int i = 0; i < COUNT; i++) CHECK(quotients[i] == dividends[i] / DIVISOR);
  }
  sy_buffer_release(x);
  sy_buffer_release(y);
  sy_program_release(program);
  sy_module_destroy(module);
  sy_client_destroy(client);
  free(text);
}

// How many values of a recurrence are stored for XLA's CPU plugin, if its last `kept` steps are returned.
static int stored_steps(int kept) {
  sy_node *x = new_vector(), *steps[STEPS];
  for (int i = 0; i < STEPS; i++) steps[i] = sy_add(sy_unary(SY_OP_ABS, i ? steps[i - 1] : x), x);
  char *text = text_for("cpu", sy_concatenate(kept, steps + STEPS - kept, 0));
  int count = 0;
  for (const char *at = text; (at = strstr(at, "stablehlo.scatter\"")); at++) count++;
  free(text);
  return count;
}

static void a_recurrence_is_cut_only_if_many_steps_are_kept(void) {
  CHECK(stored_steps(2) == 0);
  CHECK(stored_steps(STEPS) >= STEPS / 5 && stored_steps(STEPS) <= STEPS / 4);
}

static void plugins_name_their_chips(void) {
  const char *kinds[][2] = {{"TPU v5 lite", "v5e"}, {"TPU v5", "v5p"}, {"TPU v6 lite", "v6e"}, {"TPU7x", "v7x"}};
  for (int i = 0; i < SY_COUNT(kinds); i++) {
    sy_target target = sy_target_of("tpu", kinds[i][0], NULL);
    CHECK(target.tpu && strcmp(target.tpu->name, kinds[i][1]) == 0 && target.queue_bytes > 900 << 20);
  }
  CHECK(sy_target_of("tpu", "TPU v9", NULL).kind == SY_TARGET_TPU);
  CHECK(sy_target_of("cuda", "NVIDIA L4", "8.9").compute_capability == 89);
  CHECK(sy_target_of("rocm", "", NULL).kind == SY_TARGET_OTHER);
  sy_target named;
  CHECK(CHECK_OK(sy_target_find("H100", &named)) && named.compute_capability == 90 && named.dump_only);
  CHECK_ERROR(sy_target_find("v9", &named), SY_INVALID, "v5e, v5p");
}

int main(void) {
  RUN(plugins_name_their_chips);
  RUN(only_a_gpu_divides_in_f64);
  RUN(a_gpus_quotients_are_those_of_f32);
  RUN(a_recurrence_is_cut_only_if_many_steps_are_kept);
  return check_summary();
}

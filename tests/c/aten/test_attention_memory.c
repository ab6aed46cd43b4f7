// What XLA's CPU plugin says that attention needs beyond its operands and results. Nothing is run.
#include <stdlib.h>

#include "check.h"
#include "ir/algorithms/attention.h"
#include "ir/algorithms/nodes.h"
#include "runtime/client/program.h"

enum { HEADS = 24, CHANNELS = 128, FLUX_TOKENS = 4608 };

static sy_device *device;

static int64_t temporaries(sy_module *module) {
  sy_program *program = NULL;
  if (!CHECK_OK(sy_program_create(device, module, "attention", &program))) abort();
  const PJRT_Api *api = device->api;
  PJRT_LoadedExecutable_GetExecutable_Args compiled =
      SY_ARGS(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = program->handle);
  CHECK_OK(SY_CALL(api, PJRT_LoadedExecutable_GetExecutable, &compiled));
  PJRT_Executable_GetCompiledMemoryStats_Args figures =
      SY_ARGS(PJRT_Executable_GetCompiledMemoryStats, .executable = compiled.executable);
  CHECK_OK(SY_CALL(api, PJRT_Executable_GetCompiledMemoryStats, &figures));
  CHECK_OK(SY_DO(api, PJRT_Executable_Destroy, .executable = compiled.executable));
  sy_program_release(program);
  sy_module_destroy(module);
  return figures.temp_size_in_bytes;
}

static int64_t measure(int64_t tokens, bool masked, bool gradient) {
  sy_module *module = NULL;
  if (!CHECK_OK(sy_module_create(&module))) abort();
  sy_func *f = sy_module_main(module);
  const sy_type heads = {SY_BF16, 4, {1, tokens, HEADS, CHANNELS}}, mask = {SY_BF16, 1, {tokens}};
  sy_attention_inputs in = {.bias_repeats = {true, true, true}, .scale = 0.1, .causal = masked};
  in.q = sy_parameter(f, &heads);
  in.k = sy_parameter(f, &heads);
  in.v = sy_parameter(f, &heads);
  if (masked) in.bias = sy_expand(sy_parameter(f, &mask), SY_INTS(1, HEADS, tokens, tokens));
  if (gradient) {
    sy_node *logsumexp = sy_parameter(f, &(sy_type){SY_F32, 3, {1, HEADS, tokens}}), *y = sy_parameter(f, &heads);
    sy_func_return(f, 3, sy_fused_attention_backward(&in, y, logsumexp, sy_parameter(f, &heads))->results);
  } else {
    sy_func_return(f, 2, sy_fused_attention(&in)->results);
  }
  int64_t bytes = temporaries(module);
  printf("%s%s, %lld tokens: %.0f MB\n", gradient ? "backward" : "forward", masked ? " with a mask" : "",
         (long long)tokens, (double)bytes / 1e6);
  return bytes;
}

static void check_linear(bool masked, bool gradient) {
  const int64_t scores = (int64_t)HEADS * FLUX_TOKENS * FLUX_TOKENS * (int64_t)sizeof(float);
  int64_t bytes = measure(FLUX_TOKENS, masked, gradient);
  CHECK(bytes > 0 && bytes < scores / (gradient ? 2 : 4));
  CHECK(measure(INT64_C(4) * FLUX_TOKENS, masked, gradient) <= 4 * bytes);
}

static void test_forward(void) { check_linear(false, false); }
static void test_forward_with_a_mask(void) { check_linear(true, false); }
static void test_backward_with_a_mask(void) { check_linear(true, true); }

int main(void) {
  sy_client *client = NULL;
  setenv("SYSTOLIC_PLUGIN", XLA_CPU_PLUGIN, 1);
  if (!CHECK_OK(sy_client_create(&(sy_search){0}, &client))) return 1;
  device = sy_client_device(client, 0);
  RUN(test_forward);
  RUN(test_forward_with_a_mask);
  RUN(test_backward_with_a_mask);
  sy_client_destroy(client);
  return check_summary();
}

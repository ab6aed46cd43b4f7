// Attention in a C program, on a plugin that poses as a chip and refuses every custom call. tests/python/chip_kernels
// has the other cases, which need JAX.
#include <stdlib.h>

#include "ir/algorithms/attention.h"
#include "ir/algorithms/nodes.h"
#include "support.h"

enum { LENGTH = 6, SIZE = 8, COUNT = LENGTH * SIZE };

// Attention over equal values gives that value.
static void check_plain_serves(const char *platform) {
  setenv("AWKWARD_INNER", HOST_PLUGIN, 1);
  setenv("AWKWARD_PLATFORM", platform, 1);
  sy_client *client = open_client(AWKWARD_PLUGIN);
  sy_device *device = sy_client_device(client, 0);
  const int64_t before = sy_counter_value(SY_COUNT_ATTENTION_FALLBACKS);
  sy_node *x = sy_parameter(new_main(), &(sy_type){SY_F32, 1, {COUNT}});
  x = sy_convert(sy_reshape(x, SY_INTS(1, LENGTH, 1, SIZE)), SY_BF16);
  sy_node *y =
      sy_fused_attention(&(sy_attention_inputs){.q = x, .k = x, .v = x, .scale = 1, .causal = true})->results[0];
  sy_program *program = compile(device, sy_flatten(sy_widen(sy_slice_along(y, 1, 0, 2))));
  sy_buffer *input = upload_filled(device, COUNT, 3), *output = NULL;
  CHECK(CHECK_OK(sy_program_launch(program, &input, &output)) && is_filled(output, 3));
  CHECK(sy_counter_value(SY_COUNT_ATTENTION_FALLBACKS) == before + 1);
  CHECK(sy_counter_value(SY_COUNT_ATTENTION_KERNELS) == 0);
  sy_buffer_release(input);
  sy_buffer_release(output);
  sy_program_release(program);
  sy_client_destroy(client);
}

static void a_tpu_without_python_gets_the_plain_lowering(void) { check_plain_serves("tpu"); }

static void so_does_a_gpu_that_refuses_cudnn(void) { check_plain_serves("cuda"); }

int main(void) {
  RUN(a_tpu_without_python_gets_the_plain_lowering);
  RUN(so_does_a_gpu_that_refuses_cudnn);
  return check_summary();
}

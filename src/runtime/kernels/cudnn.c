// Attention by cuDNN, which XLA's CUDA plugin offers as a custom call. The call's format is private to XLA, so a test
// compares ours with the one that JAX makes.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "ir/algorithms/nodes.h"
#include "ir/core/custom_call.h"
#include "runtime/kernels/attention.h"

enum { AMPERE = 80, HOPPER = 90, HEAD_STEP = 8, CONFIG_BYTES = 2048 };

// The dimension numbers of the kernel's products. q, k and v are [B, L, H, D], and the scores are [B, H, L, S].
#define PRODUCT(name, lhs_contracting, rhs_contracting, lhs_heads)                                              \
  ", \"" name "_dot_dimension_numbers\": {\"lhs_contracting_dimensions\": [\"" #lhs_contracting                 \
  "\"], "                                                                                                       \
  "\"rhs_contracting_dimensions\": [\"" #rhs_contracting "\"], \"lhs_batch_dimensions\": [\"0\", \"" #lhs_heads \
  "\"], \"rhs_batch_dimensions\": [\"0\", \"2\"]}"

static const char forward_products[] = PRODUCT("bmm1", 3, 3, 2) PRODUCT("bmm2", 3, 1, 1);
static const char backward_products[] = PRODUCT("bmm1_grad_gemm1", 2, 1, 1) PRODUCT("bmm1_grad_gemm2", 3, 1, 1)
    PRODUCT("bmm2_grad_gemm1", 2, 1, 1) PRODUCT("bmm2_grad_gemm2", 3, 3, 2);

// Writes XLA's GpuBackendConfig as JSON. Fields that have their default values are left out. The scale is written as an
// integer and an exponent, because printf's decimal point depends on the locale.
static size_t write_config(const sy_attention_call *call, char config[CONFIG_BYTES]) {
  enum { DIGITS = 15 };
  const sy_attention_inputs *in = &call->in;
  const int64_t *q = in->q->type.dims;
  const int exponent = (int)floor(log10(in->scale)) - DIGITS;
  return (size_t)snprintf(
      config, CONFIG_BYTES,
      "{\"cudnn_fmha_backend_config\": {\"algorithm\": {\"math_type\": \"TENSOR_OP_MATH\", "
      "\"tuning_knobs\": {\"17\": \"1\", \"24\": \"0\"}, \"is_cudnn_frontend\": true, \"workspace_size\": \"0\"}, "
      "\"fmha_scale\": %.0fe%d, \"intermediate_tensor_shape\": {\"element_type\": \"%s\", \"dimensions\": [\"%" PRId64
      "\", \"%" PRId64 "\", \"%" PRId64 "\", \"%" PRId64
      "\"], \"layout\": {\"minor_to_major\": [\"3\", \"2\", \"1\", "
      "\"0\"]}, \"is_dynamic_dimension\": [false, false, false, false]}, \"is_flash_attention\": true, "
      "\"mask_type\": \"%s\", \"dropout_rate\": 0, \"seed\": 42, \"max_seg_per_batch\": 1%s}}",
      in->scale * pow(10, -exponent), exponent, in->q->type.dtype == SY_BF16 ? "BF16" : "F16", q[0], q[2], q[1],
      in->k->type.dims[1], in->causal ? "CAUSAL" : "NO_MASK", call->dy ? backward_products : forward_products);
}

// cuDNN goes wrong when it subtracts very large scores, so a hidden key gets no larger a bias than JAX gives it.
static double bias_floor(sy_dtype dtype) { return dtype == SY_BF16 ? -0x1p40 : -0x1p14; }

// The call declares its results as [B, H, L, D], with a layout that makes them [B, L, H, D] in memory.
static sy_type heads_first(const sy_node *like) {
  const int64_t *dims = like->type.dims;
  return (sy_type){like->type.dtype, 4, {dims[0], dims[2], dims[1], dims[3]}};
}

static void build(sy_kernel_builder *builder, const sy_attention_call *call, sy_node *results[3]) {
  static const char *const targets[2][2] = {{"__cudnn$fmhaSoftmax", "__cudnn$fmhaScaleBiasSoftmax"},
                                            {"__cudnn$fmhaSoftmaxBackward", "__cudnn$fmhaScaleBiasSoftmaxBackward"}};
  (void)builder;
  const sy_attention_inputs *in = &call->in;
  const sy_type *q = &in->q->type;
  const bool backward = call->dy != NULL;
  sy_node *operands[7] = {in->q, in->k, in->v};
  int count = 3;
  if (backward) {
    operands[count++] = sy_finite_logsumexp(call, bias_floor(q->dtype));
    operands[count++] = call->dy;
  }
  if (in->bias) {
    sy_node *bias = sy_convert(sy_finite_bias(in, bias_floor(q->dtype)), q->dtype);
    operands[count++] =
        sy_expand(bias, SY_INTS(bias->type.dims[0], bias->type.dims[1], q->dims[1], bias->type.dims[3]));
  }
  if (backward) operands[count++] = call->y;

  // The last result is cuDNN's workspace, to which XLA gives its size.
  const int arrays = backward ? 3 : 1, nresults = backward ? 4 : 3;
  const sy_ints in_memory = SY_INTS(3, 1, 2, 0);
  sy_type types[4] = {[1] = {SY_F32, 3, {q->dims[0], q->dims[2], q->dims[1]}}};
  sy_ints layouts[4] = {0};
  for (int i = 0; i < arrays; i++) {
    types[i] = heads_first(operands[i]);
    layouts[i] = in_memory;
  }
  types[nresults - 1] = (sy_type){SY_U8, 1, {0}};
  char config[CONFIG_BYTES];
  const sy_kernel_call kernel = {.target = targets[backward][in->bias != NULL],
                                 .api_version = 2,
                                 .nresults = nresults,
                                 .results = types,
                                 .result_layouts = layouts,
                                 .nattrs = 1,
                                 .attrs = &(sy_bytes_attr){"backend_config", config, write_config(call, config)}};
  sy_node *const *given = sy_custom_call(in->q->func, count, operands, &kernel)->results;
  for (int i = 0; i < arrays; i++) results[i] = sy_permute(given[i], SY_INTS(0, 2, 1, 3));
  if (backward) return;
  results[1] = given[1];
  sy_mend_masked_rows(in, results);
}

// If the plugin does not report a compute capability, the proof decides.
static const char *obstacle(const sy_target *target, const sy_attention_call *call) {
  const sy_attention_inputs *in = &call->in;
  const sy_type *q = &in->q->type;
  const int capability = target->compute_capability;
  if (capability && capability < AMPERE) return "it needs a GPU of compute capability 8.0 or more";
  if (!sy_is_half(q->dtype) || in->precision != SY_PRECISION_DEFAULT)
    return "it takes only bf16 and f16, at the default precision";
  if (q->dims[3] % HEAD_STEP || q->dims[3] > (capability >= HOPPER ? 256 : 128) || q->dims[3] != in->v->type.dims[3])
    return "it takes heads of one size, which is a multiple of 8 up to 128, or up to 256 from Hopper on";
  if (!isnormal((float)in->scale) || in->scale < 0) return "it takes only a positive scale";
  if (in->bias && in->bias->type.dtype != q->dtype) return "it takes only a bias of the query's type";
  if (in->bias && call->dy && (q->dims[1] % 2 || in->k->type.dims[1] % 2))
    return "its backward pass takes a mask or bias only with even lengths";
  return NULL;
}

const sy_attention_kernel sy_cudnn_attention = {"cuDNN attention", obstacle, build};

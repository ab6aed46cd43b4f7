#include "runtime/kernels/proof.h"

#include <math.h>

#include "ir/algorithms/nodes.h"

enum { BATCH = 2, HEADS = 4, KEY_HEADS = 2, QUERIES = 150, KEYS = 270, HEAD_SIZE = 64 };

sy_attention_variant sy_attention_variant_of(const sy_attention_call *call) {
  const sy_attention_inputs *in = &call->in;
  return (sy_attention_variant){in->q->type.dtype, in->precision != SY_PRECISION_DEFAULT, call->dy != NULL, in->causal,
                                in->bias != NULL};
}

int sy_attention_variant_index(sy_attention_variant v) {
  const int type = v.dtype == SY_BF16 ? 0 : v.dtype == SY_F16 ? 1 : 2;
  return type << 4 | v.precise << 3 | v.backward << 2 | v.causal << 1 | v.biased;
}

// The noise is uniform between -2 and 2, which makes each query attend to a few keys far more than to the others.
void sy_fill_proof_noise(float noise[SY_PROOF_NOISE]) {
  for (uint32_t i = 0; i < SY_PROOF_NOISE; i++) noise[i] = (float)(sy_hash(&i, sizeof i, 0) % 4096) / 1024 - 2;
}

// Rounding to bf16 loses 2^-9, and either side does that to several factors of each term. A wrong kernel errs by far
// more. Products in full f32 leave only the errors of the chip's exponential and logarithm.
double sy_proof_tolerance(sy_attention_variant variant) {
  return variant.dtype == SY_F32 && variant.precise ? 0x1p-10 : 0x1p-5;
}

// Each array starts at another place of the noise, so that they are unrelated.
static sy_node *take(sy_node *noise, int number, sy_dtype dtype, sy_ints sizes) {
  enum { STRIDE = 9973 };
  sy_node *part = sy_slice_along(noise, 0, (int64_t)number * STRIDE, sy_product(sizes.n, sizes.v));
  return sy_convert(sy_round_to(sy_reshape(part, sizes), dtype), dtype);
}

static sy_node *largest(sy_node *x) { return sy_reduce_all(SY_OP_MAXIMUM, sy_abs(x)); }

// Equal infinities count as no difference, and a NaN as an infinite one.
static sy_node *largest_difference(sy_node *a, sy_node *b) {
  sy_node *difference = sy_sub(sy_widen(a), sy_widen(b));
  difference = sy_select(sy_is_nan(difference), sy_like(difference, INFINITY), difference);
  return largest(sy_select(sy_compare(SY_EQ, a, b), sy_like(difference, 0), difference));
}

static sy_attention_inputs make_inputs(sy_node *noise, sy_attention_variant variant) {
  sy_attention_inputs in = {.q = take(noise, 0, variant.dtype, SY_INTS(BATCH, QUERIES, HEADS, HEAD_SIZE)),
                            .k = take(noise, 1, variant.dtype, SY_INTS(BATCH, KEYS, KEY_HEADS, HEAD_SIZE)),
                            .v = take(noise, 2, variant.dtype, SY_INTS(BATCH, KEYS, KEY_HEADS, HEAD_SIZE)),
                            .bias_repeats = {false, true, true, false},
                            .scale = 1 / sqrt(HEAD_SIZE),
                            .causal = variant.causal,
                            .precision = variant.precise ? SY_PRECISION_HIGHEST : SY_PRECISION_DEFAULT};
  if (!variant.biased) return in;
  sy_node *bias = take(noise, 3, variant.dtype, SY_INTS(BATCH, 1, 1, KEYS));
  bias = sy_select(sy_is(bias, SY_LT, -1), sy_like(bias, -INFINITY), bias);
  in.bias = sy_expand(bias, SY_INTS(BATCH, HEADS, QUERIES, KEYS));
  return in;
}

void sy_build_proof(sy_module *module, const sy_attention_kernel *kernel, sy_kernel_builder *builder,
                    sy_attention_variant variant) {
  sy_func *main = sy_module_main(module);
  sy_node *noise = sy_parameter(main, &(sy_type){SY_F32, 1, {SY_PROOF_NOISE}});
  sy_attention_call call = {.in = make_inputs(noise, variant)};
  sy_node *const *expected = sy_fused_attention(&call.in)->results, *results[3];
  if (variant.backward) {
    call = (sy_attention_call){call.in, expected[0], expected[1], take(noise, 4, variant.dtype, sy_dims(call.in.q))};
    expected = sy_fused_attention_backward(&call.in, call.y, call.logsumexp, call.dy)->results;
  }
  if (sy_module_failed(module)) return;
  kernel->build(builder, &call, results);
  // A difference between logsumexps is already a relative error, of the weights.
  sy_node *error =
      variant.backward ? sy_splat(main, SY_F32, SY_NO_INTS, 0) : largest_difference(results[1], expected[1]);
  for (int i = 0; i < (variant.backward ? 3 : 1); i++)
    error = sy_max(error, sy_div(largest_difference(results[i], expected[i]), largest(sy_widen(expected[i]))));
  sy_func_return(main, 1, &error);
}

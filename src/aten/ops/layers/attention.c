// Scaled dot-product attention and softmax. PyTorch's attention tensors are [B, H, L, D]; the composite's [B, L, H, D].
#include <math.h>

#include "aten/ops/common/tables.h"
#include "aten/ops/layers/norm_composites.h"
#include "aten/program/promote.h"
#include "aten/tensor/layout.h"
#include "ir/algorithms/attention.h"
#include "ir/algorithms/nodes.h"

#define SWAP_HEADS SY_INTS(0, 2, 1, 3)

static bool operands_fit(const sy_arg *qkv) {
  for (int i = 0; i < 3; i++) {
    if (sy_sizes_of(&qkv[i]).n != 4 || sy_dtype_of(&qkv[i]) != sy_dtype_of(&qkv[0])) return false;
  }
  const int64_t *q = qkv[0].tensor.sizes, *k = qkv[1].tensor.sizes, *v = qkv[2].tensor.sizes;
  return sy_is_float(sy_dtype_of(&qkv[0])) && q[0] == k[0] && q[3] == k[3] && k[1] > 0 && q[1] % k[1] == 0 &&
         sy_ints_equal((sy_ints){3, k}, (sy_ints){3, v});
}

// `a` starts with the query, the key, the value and the bias.
static void read_inputs(sy_lowering *l, const sy_arg *a, const sy_arg *dropout, const sy_arg *causal,
                        const sy_arg *scale, sy_attention_inputs *out) {
  SY_EXPECT(l, operands_fit(a), "query, key and value must be 4-D float tensors of one dtype and of matching sizes");
  SY_EXPECT(l, sy_fixed_or(dropout, 0) == 0, "the fused kernel has no dropout");
  const int64_t *q = a[0].tensor.sizes;
  *out = (sy_attention_inputs){
      .scale = sy_fixed_or(scale, 1 / sqrt((double)q[3])),
      .causal = sy_flag(causal),
      .precision = sy_precision_for(l, sy_dtype_of(&a[0])),
  };
  out->q = sy_permute(sy_read(l, &a[0]), SWAP_HEADS);
  out->k = sy_permute(sy_read(l, &a[1]), SWAP_HEADS);
  out->v = sy_permute(sy_read(l, &a[2]), SWAP_HEADS);
  if (!sy_given(&a[3])) return;
  SY_EXPECT(l, sy_is_float(sy_dtype_of(&a[3])), "the attention bias must be a float tensor");
  out->bias = sy_expand_checked(l, sy_read(l, &a[3]), SY_INTS(q[0], q[1], q[2], a[1].tensor.sizes[2]));
  const sy_tensor *bias = &a[3].tensor;
  for (int d = 0; d < 4; d++) {
    int own = d - (4 - bias->rank);
    out->bias_repeats[d] = own < 0 || bias->sizes[own] == 1 || bias->strides[own] == 0;
  }
}

// Yields a result of the composite in the layout of `like`, as the CPU does and as PyTorch's tracing assumes.
static void yield_heads_first(sy_lowering *l, sy_node *result, const sy_arg *like) {
  sy_yield_like(l, result ? sy_permute(result, SWAP_HEADS) : NULL, like);
}

static void lower_attention(sy_lowering *l, const sy_arg *a) {
  sy_attention_inputs inputs = {0};
  read_inputs(l, a, &a[4], &a[5], &a[7], &inputs);
  if (sy_failed(l)) return;
  sy_node *fused = sy_fused_attention(&inputs);
  if (sy_failed(l)) return;
  yield_heads_first(l, fused->results[0], &a[0]);
  sy_yield(l, fused->results[1]);
}

// Adds x up over the dimensions along which an array of the given sizes was expanded to it.
static sy_node *sum_to(sy_node *x, sy_ints sizes) {
  int64_t dims[SY_MAX_RANK];
  int count = 0;
  for (int d = 0, added = x->type.rank - sizes.n; d < x->type.rank; d++) {
    if (x->type.dims[d] != (d < added ? 1 : sizes.v[d - added])) dims[count++] = d;
  }
  return sy_reshape(count ? sy_reduce_by(SY_OP_ADD, x, (sy_ints){count, dims}) : x, sizes);
}

static void lower_attention_backward(sy_lowering *l, const sy_arg *a) {
  const sy_arg *dy = &a[0], *bias = &a[4], *y = &a[6], *logsumexp = &a[7];
  const sy_ints wanted = sy_ints_of(&a[5]);
  sy_attention_inputs in = {0};
  read_inputs(l, &a[1], &a[12], &a[13], &a[16], &in);
  if (!in.q || sy_failed(l)) return;
  const int64_t *q = a[1].tensor.sizes;
  const sy_ints result = SY_INTS(q[0], q[1], q[2], a[3].tensor.sizes[3]);
  SY_EXPECT(l,
            wanted.n == 4 && sy_ints_equal(sy_sizes_of(dy), result) && sy_ints_equal(sy_sizes_of(y), result) &&
                sy_ints_equal(sy_sizes_of(logsumexp), (sy_ints){3, q}),
            "the gradient, output and logsumexp must have the sizes of the forward call's results");
  const sy_dtype dtype = in.q->type.dtype;
  sy_node *output = sy_permute(sy_read_as(l, y, dtype), SWAP_HEADS);
  sy_node *logs = sy_read_as(l, logsumexp, sy_compute_dtype(dtype));
  sy_node *fused = sy_fused_attention_backward(&in, output, logs, sy_permute(sy_read_as(l, dy, dtype), SWAP_HEADS));
  if (sy_failed(l)) return;
  for (int i = 0; i < 3; i++) yield_heads_first(l, wanted.v[i] ? fused->results[i] : NULL, &a[1 + i]);
  sy_yield(l,
           in.bias && wanted.v[3] ? sy_convert(sum_to(fused->results[3], sy_sizes_of(bias)), sy_dtype_of(bias)) : NULL);
}

enum { PLAIN, SAFE, LOGARITHM };

static sy_node *log_softmax(sy_node *x) {
  sy_ints last = SY_INTS(x->type.rank - 1);
  x = sy_sub(x, sy_broadcast_like(sy_reduce_by(SY_OP_MAXIMUM, x, last), x, last));
  return sy_sub(x, sy_broadcast_like(sy_log(sy_reduce_by(SY_OP_ADD, sy_exp(x), last)), x, last));
}

static void lower_softmax(sy_lowering *l, const sy_arg *a) {
  int kind = sy_current_op(l)->variant;
  sy_dtype dtype = kind == SAFE ? sy_dtype_or(&a[2], sy_dtype_of(&a[0])) : sy_dtype_of(&a[0]);
  sy_node *x = sy_at_least_1d(sy_read_as(l, &a[0], dtype));
  SY_EXPECT(l, sy_is_float(dtype), "not implemented for '%s'", sy_dtype_name(dtype));
  if (kind != SAFE && sy_flag(&a[2])) dtype = SY_F32;
  int dim = sy_wrap_dim(l, a[1].integer, x->type.rank), last = x->type.rank - 1;
  if (sy_failed(l)) return;
  x = sy_move_dim(x, dim, last);
  sy_node *y = kind == LOGARITHM ? sy_convert(log_softmax(sy_convert(x, sy_compute_dtype(dtype))), dtype)
                                 : sy_fused_softmax(x, dtype, kind == SAFE);
  sy_yield(l, sy_reshape(sy_move_dim(y, last, dim), sy_sizes_of(&a[0])));
}

const sy_aten_op sy_attention_ops[] = {
    {"_scaled_dot_product_fused_attention_overrideable",
     "Tensor query, Tensor key, Tensor value, Tensor? attn_bias, float dropout_p, bool is_causal, "
     "bool return_debug_mask, float? scale -> (Tensor, Tensor, Tensor, Tensor, int, int, Tensor, Tensor, Tensor)",
     lower_attention, .contracts = true, .attends = true},
    {"_scaled_dot_product_fused_attention_overrideable_backward",
     "Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor attn_bias, bool[] grad_input_mask, Tensor out, "
     "Tensor logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, int max_q, int max_k, float dropout_p, bool is_causal, "
     "Tensor philox_seed, Tensor philox_offset, float? scale -> (Tensor, Tensor, Tensor, Tensor)",
     lower_attention_backward, .contracts = true, .attends = true},
    {"_softmax", "Tensor self, int dim, bool half_to_float", lower_softmax, .variant = PLAIN},
    {"_safe_softmax", "Tensor self, int dim, ScalarType? dtype", lower_softmax, .variant = SAFE},
    {"_log_softmax", "Tensor self, int dim, bool half_to_float", lower_softmax, .variant = LOGARITHM},
    {0},
};

// Attention by JAX's splash kernel, which is written in Pallas for TPUs.
//
// The kernel takes [heads, length, size] arrays in whole blocks, and knows neither a scale nor a bias. So the batch is
// merged into the heads, everything is padded with zeros, the queries are scaled beforehand, and the keys of the
// padding are given a segment of their own, which no query sees.
//
// A bias that is the same for all queries, such as a mask of padded keys, rides in the product of queries and keys:
// each key gets its bias as a further column, and each query gets a 1 there.
#include <inttypes.h>
#include <stdio.h>

#include "base/util.h"
#include "ir/algorithms/nodes.h"
#include "runtime/kernels/attention.h"
#include "runtime/kernels/exported.h"
#include "runtime/kernels/exporter.h"

#define SWAP_HEADS SY_INTS(0, 2, 1, 3)

// Lengths and head sizes are padded to a multiple of LANES. A block of keys is worked through in steps of at most
// LONGEST_STEP.
enum { LANES = 128, LONGEST_STEP = 512, LARGEST_HEAD = 512 };

// This hides a key, and lies well above the value with which the kernel itself hides one.
static const double bias_floor = -0x1p100;

// The longest blocks for bf16 heads of 128, which the chip's vector memory limits. MaxDiffusion runs FLUX with blocks
// of 1536 on a v6e, and TorchTPU uses 512 on every chip. The other figures are estimates, and none has been timed.
static const struct {
  const char *chip;
  int forward, backward;
} longest_blocks[] = {{"v5e", 1024, 512}, {"v5p", 1024, 512}, {"v6e", 1536, 1024}, {"v7x", 1536, 1024}};
enum { USUAL_BLOCK = 512 };

typedef struct tiling {
  int64_t block, length; // the length is padded to whole blocks
} tiling;

typedef struct plan {
  sy_dtype dtype;
  bool precise;     // products keep all the bits of f32
  int bias_columns; // a product on a TPU rounds to bf16, so a wider bias is split into three
  int64_t key_size, value_size;
  tiling queries, keys;
} plan;

static int64_t longest_block(const sy_kernel_builder *builder, const plan *p, bool backward) {
  const sy_chip *chip = builder->target->tpu;
  int64_t block = builder->small_blocks ? LANES : USUAL_BLOCK;
  for (int i = 0; chip && !builder->small_blocks && i < SY_COUNT(longest_blocks); i++) {
    if (strcmp(chip->name, longest_blocks[i].chip) == 0)
      block = backward ? longest_blocks[i].backward : longest_blocks[i].forward;
  }
  int64_t growth = sy_max64(p->key_size, p->value_size) / LANES * sy_dtype_bytes(p->dtype) / sy_dtype_bytes(SY_BF16);
  return sy_max64(block / growth / LANES, 1) * LANES;
}

// Weighs padding against the number of blocks, each of which is taken to cost as much as OVERHEAD more elements. A long
// block is a multiple of 256, so that its steps are long too.
static tiling tile(int64_t length, int64_t longest) {
  enum { OVERHEAD = 64 };
  int64_t best = LANES;
  for (int64_t block = LANES; block <= longest; block += block < LONGEST_STEP ? LANES : 2 * LANES) {
    if (sy_ceil_div(length, block) * (block + OVERHEAD) <= sy_ceil_div(length, best) * (best + OVERHEAD)) best = block;
  }
  return (tiling){best, sy_round_up(length, best)};
}

// A TPU computes in bf16 or f32. f16 is widened, and needs more than the one bf16 pass that DEFAULT gives f32.
static plan make_plan(const sy_kernel_builder *builder, const sy_attention_call *call) {
  const sy_attention_inputs *in = &call->in;
  const sy_type *q = &in->q->type, *v = &in->v->type;
  plan p = {.precise = in->precision != SY_PRECISION_DEFAULT || q->dtype == SY_F16};
  p.dtype = q->dtype == SY_BF16 && !p.precise ? SY_BF16 : SY_F32;
  if (in->bias) p.bias_columns = p.precise || in->bias->type.dtype == SY_BF16 ? 1 : 3;
  p.key_size = sy_round_up(q->dims[3] + p.bias_columns, LANES);
  p.value_size = sy_round_up(v->dims[3], LANES);
  int64_t longest = longest_block(builder, &p, call->dy != NULL);
  p.queries = tile(q->dims[1], longest);
  p.keys = tile(v->dims[1], longest);
  return p;
}

// Turns [B, H, L, ...] into [B * H, length, size], or into [B * H, length] if it has no size.
static sy_node *pack(sy_node *x, int64_t length, int64_t size) {
  const int64_t *dims = x->type.dims;
  x = sy_pad_along(x, 2, 0, length - dims[2], 0);
  if (x->type.rank == 4) x = sy_pad_along(x, 3, 0, size - dims[3], 0);
  return sy_reshape(x, (sy_ints){x->type.rank - 1, (int64_t[]){dims[0] * dims[1], length, size}});
}

// The inverse of `pack`, to the given sizes.
static sy_node *unpack(sy_node *x, sy_ints sizes) {
  x = sy_reshape(x, (sy_ints){sizes.n, (int64_t[]){sizes.v[0], sizes.v[1], x->type.dims[1], x->type.dims[2]}});
  return sy_slice(x, (sy_ints){sizes.n, (int64_t[4]){0}}, sizes, SY_NO_INTS);
}

static sy_node *heads_first(const plan *p, sy_node *x) { return sy_convert(sy_permute(x, SWAP_HEADS), p->dtype); }

// Unpacks a result to the sizes of `like`, which is [B, L, H, D].
static sy_node *unpack_like(sy_node *x, const sy_node *like, int64_t size) {
  const int64_t *dims = like->type.dims;
  return sy_permute(unpack(x, SY_INTS(dims[0], dims[2], dims[1], size)), SWAP_HEADS);
}

static void append_bias(const plan *p, const sy_attention_inputs *in, sy_node **q, sy_node **k) {
  const int64_t *queries = (*q)->type.dims, *keys = (*k)->type.dims;
  sy_node *rest = sy_permute(sy_finite_bias(in, bias_floor), SY_INTS(0, 1, 3, 2)), *parts[4] = {*k};
  for (int i = 1; i <= p->bias_columns; i++) {
    sy_node *part = i < p->bias_columns ? sy_round_to(rest, SY_BF16) : rest;
    parts[i] = sy_expand(sy_convert(part, p->dtype), SY_INTS(keys[0], keys[1], keys[2], 1));
    rest = sy_sub(rest, part);
  }
  *k = sy_concatenate(1 + p->bias_columns, parts, 3);
  sy_node *ones = sy_splat((*q)->func, p->dtype, SY_INTS(queries[0], queries[1], queries[2], p->bias_columns), 1);
  *q = sy_concatenate(2, (sy_node *[]){*q, ones}, 3);
}

// Lists q, k and v; then y, the logsumexp and dy for the backward pass; and last the keys' segments if some are
// padding.
static int list_operands(const plan *p, const sy_attention_call *call, sy_node *operands[7]) {
  const sy_attention_inputs *in = &call->in;
  sy_node *q = heads_first(p, sy_times(sy_widen(in->q), in->scale)), *k = heads_first(p, in->k);
  if (in->bias) append_bias(p, in, &q, &k);
  int count = 0;
  operands[count++] = pack(q, p->queries.length, p->key_size);
  operands[count++] = pack(k, p->keys.length, p->key_size);
  operands[count++] = pack(heads_first(p, in->v), p->keys.length, p->value_size);
  if (call->dy) {
    operands[count++] = pack(heads_first(p, call->y), p->queries.length, p->value_size);
    operands[count++] = pack(sy_finite_logsumexp(call, bias_floor), p->queries.length, 0);
    operands[count++] = pack(heads_first(p, call->dy), p->queries.length, p->value_size);
  }
  if (p->keys.length > in->k->type.dims[1]) {
    sy_node *key = sy_iota(q->func, SY_I32, SY_INTS(p->keys.length), 0);
    operands[count++] = sy_convert(sy_compare(SY_GE, key, sy_like_int(key, in->k->type.dims[1])), SY_I32);
  }
  return count;
}

static const char *json_bool(bool value) { return value ? "true" : "false"; }

// The request's fields are those of `Request` in python/systolic/pallas/splash.py. Returns NULL on failure.
static const sy_func *find_function(sy_kernel_builder *builder, const plan *p, const sy_attention_call *call) {
  const int64_t *q = call->in.q->type.dims, *k = call->in.k->type.dims;
  int64_t step = LONGEST_STEP;
  while (p->keys.block % step) step -= LANES;
  char request[640];
  (void)snprintf(request, sizeof request,
                 "{\"backward\": %s, \"interpret\": %s, \"causal\": %s, \"segmented\": %s, \"precise\": %s, "
                 "\"dtype\": \"%s\", \"heads\": %" PRId64 ", \"key_heads\": %" PRId64 ", \"queries\": %" PRId64
                 ", \"keys\": %" PRId64 ", \"key_size\": %" PRId64 ", \"value_size\": %" PRId64
                 ", \"query_block\": %" PRId64 ", \"key_block\": %" PRId64 ", \"key_step\": %" PRId64 "}",
                 json_bool(call->dy), json_bool(builder->interprets), json_bool(call->in.causal),
                 json_bool(p->keys.length > k[1]), json_bool(p->precise), p->dtype == SY_BF16 ? "bfloat16" : "float32",
                 q[0] * q[2], k[0] * k[2], p->queries.length, p->keys.length, p->key_size, p->value_size,
                 p->queries.block, p->keys.block, step);
  const sy_func *function = sy_map_find(&builder->functions, request, strlen(request));
  if (function) return function;
  sy_module *module = call->in.q->func->module, *exported = NULL;
  sy_module_fail(module, sy_exporter_get(request, &exported));
  if (!exported) return NULL;
  function = sy_adopt_function(module, exported);
  sy_module_fail(module, sy_map_put(&builder->functions, request, strlen(request), (void *)function));
  return function;
}

static void build(sy_kernel_builder *builder, const sy_attention_call *call, sy_node *results[3]) {
  const sy_attention_inputs *in = &call->in;
  const plan p = make_plan(builder, call);
  sy_node *operands[7];
  const int count = list_operands(&p, call, operands);
  const sy_func *function = find_function(builder, &p, call);
  sy_func *into = in->q->func;
  sy_node *const *packed =
      (function ? sy_call_function(into, function, count, operands) : sy_func_placeholder(into))->results;
  const int64_t *q = in->q->type.dims, value_size = in->v->type.dims[3];
  const sy_dtype dtype = in->q->type.dtype;
  if (call->dy) {
    results[0] = sy_convert(sy_times(sy_widen(unpack_like(packed[0], in->q, q[3])), in->scale), dtype);
    results[1] = sy_convert(unpack_like(packed[1], in->k, q[3]), dtype);
    results[2] = sy_convert(unpack_like(packed[2], in->v, value_size), dtype);
  } else {
    results[0] = sy_convert(unpack_like(packed[0], in->q, value_size), dtype);
    results[1] = unpack(packed[1], SY_INTS(q[0], q[2], q[1]));
    sy_mend_masked_rows(in, results);
  }
}

static const char *obstacle(const sy_target *target, const sy_attention_call *call) {
  (void)target;
  const sy_attention_inputs *in = &call->in;
  const sy_type *q = &in->q->type;
  if (!sy_exporter_is_configured()) return "it comes from JAX, and this process has no Python with JAX installed";
  if (q->dtype != SY_F32 && !sy_is_half(q->dtype)) return "it takes only bf16, f16 and f32";
  if (sy_max64(q->dims[3], in->v->type.dims[3]) > LARGEST_HEAD) return "it takes heads of at most 512";
  if (in->bias && !in->bias_repeats[2]) return "it takes no mask or bias that differs between queries";
  if (in->bias && !in->bias_repeats[1] && q->dims[2] != in->k->type.dims[2])
    return "it takes no mask or bias that differs between the heads of a group";
  return NULL;
}

const sy_attention_kernel sy_splash_attention = {"Pallas splash attention", obstacle, build};

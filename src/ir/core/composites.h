// The fused ops that travel as stablehlo.composite. Each carries a full decomposition, so a plugin is free to ignore
// the name. Operands and results are floats; arithmetic is in the compute type of x (f32, or f64 for f64), which is
// also the type of the statistics. A weight or bias may have any float type. Settings are in braces.
#pragma once

#include <string.h>

#include "ir/core/ir.h"

// (x) -> y, of the same type. gelu has {tanh}: 1 for the tanh approximation, which with {linear, cubic} is
// x / 2 * (1 + tanh(linear * x + cubic * x^3)).
#define SY_COMPOSITE_ERF "systolic.erf"
#define SY_COMPOSITE_ERFC "systolic.erfc"
#define SY_COMPOSITE_GELU "systolic.gelu"

// (x) -> y along the last dimension; y may have another float type. {safe}: a row of -inf gives zeros, not NaN.
#define SY_COMPOSITE_SOFTMAX "systolic.softmax"

// (x[..., N], weight[N]?, bias[N]?) -> y, mean[...], rstd[...]; {epsilon, weight, bias}, where the last two are 1 for
// an operand that is there. rms_norm has no bias and no mean. y has the type of x and is rounded once.
#define SY_COMPOSITE_LAYER_NORM "systolic.layer_norm"
#define SY_COMPOSITE_RMS_NORM "systolic.rms_norm"

// (x, weight[C]?, bias[C]?) -> y, mean[N, G], rstd[N, G]; {epsilon, weight, bias, groups, channels_last}. x and y are
// [N, C, S], or [N, S, C] with channels_last.
#define SY_COMPOSITE_GROUP_NORM "systolic.group_norm"

// (q[B, L, H, D], k[B, S, K, D], v[B, S, K, E], bias[B, H, L, S]?) -> y[B, L, H, E], logsumexp[B, H, L];
// {scale, causal, precision}. y = softmax(scale * q k' + bias) v. Head h uses key head h / (H / K). With causal, query
// i sees keys 0 .. i. A query that sees no key gives zeros and a logsumexp of -inf. The bias may have any float type.
#define SY_COMPOSITE_ATTENTION "systolic.attention"

// (q, k, v, bias?, y, logsumexp, dy) -> dq, dk, dv, dbias?, with the same settings. y and logsumexp must be attention's
// results for those operands. Each gradient has its operand's sizes and type, except that dbias, which is there if the
// bias is, has the compute type.
#define SY_COMPOSITE_ATTENTION_BACKWARD "systolic.attention_backward"

// (x[M, K], w[N, K], scales[N], bias[N]?) -> y[M, N] of x's type; {group, bias}. w is i8 and the scales are f32. Each
// `group` of a row of x, a power of four, is multiplied by the Kronecker power of
// [[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]] / 2, by which w has been rotated already. The row is
// then divided by s, its largest magnitude over 127, and rounded to the nearest even i8, q. y = (q w') * s * scales +
// bias, where the product of integers is exact. A row of x that is not finite gives a row of y that is not.
#define SY_COMPOSITE_INT8_LINEAR "systolic.int8_linear"

// (x[M, K], w[N, B], bias[N]?) -> y[M, N] of x's type; {format, bias, precision}. Each row of w is u8, and holds K
// values in GGUF's blocks of that format. y = x w' + bias, where the values may be rounded to x's type.
#define SY_COMPOSITE_GGUF_LINEAR "systolic.gguf_linear"

enum { SY_GGUF_Q8_0 = 8, SY_GGUF_Q4_K = 12 }; // as GGUF numbers its types

typedef struct sy_gguf_block {
  int64_t values, bytes; // 0 for any other format
} sy_gguf_block;

static inline sy_gguf_block sy_gguf_block_of(double format) {
  return format == SY_GGUF_Q8_0   ? (sy_gguf_block){32, 34}
         : format == SY_GGUF_Q4_K ? (sy_gguf_block){256, 144}
                                  : (sy_gguf_block){0};
}

// The factorisations of a batch of f32 or f64 matrices a[..., M, N], as LAPACK defines them, with K = min(M, N).
// lu: (a) -> lu, pivots[..., K], permutation[..., M]; the last two are i32 and count from 0.
// qr: (a) -> r with the reflectors under it, taus[..., K].
// householder_product: (a, taus[..., R]) -> q, of a's sizes, where R <= N <= M.
// eigh: (a) -> vectors as columns, values[..., N] in rising order. It reads the lower triangle.
// svd: (a) -> s[..., K] in falling order, and perhaps u and vt: [..., M, K] and [..., K, N], or both square.
// With {opaque} the decomposition only declares the types. The importer makes such composites from the custom calls of
// the same names, which only the host plugin is sent.
#define SY_COMPOSITE_LU "systolic.lu"
#define SY_COMPOSITE_QR "systolic.qr"
#define SY_COMPOSITE_HOUSEHOLDER_PRODUCT "systolic.householder_product"
#define SY_COMPOSITE_EIGH "systolic.eigh"
#define SY_COMPOSITE_SVD "systolic.svd"

// (x, indices[T, N], weights[T, N]) -> y; {dim}. y is x with N entries along `dim`: entry j is the sum over t of
// weights[t, j] times entry indices[t, j] of x, which is 0 if there is no such entry. With {transposed}, it is the
// transpose of that linear map, so x has the N entries. The indices are integers, and the rest has one float type.
#define SY_COMPOSITE_TAPS "systolic.taps"

// (counter, first key, second key) -> bits, all ui32 of one shape: word {word} of ir/algorithms/threefry.h, for a
// counter whose high word is 0.
#define SY_COMPOSITE_THREEFRY "systolic.threefry"

// () -> a ui64 scalar, the key of one stablehlo.rng. The host plugin gives another each time that the op runs; the
// decomposition can only give {index}, which keeps the keys of one program apart. Only the importer makes this one.
#define SY_COMPOSITE_RANDOM_KEY "systolic.random_key"

static inline bool sy_is_random_key(const sy_node *node) {
  return node->op == SY_OP_COMPOSITE && !node->nargs && node->nresults == 1 && node->type.dtype == SY_U64 &&
         !node->type.rank && !strcmp(node->name, SY_COMPOSITE_RANDOM_KEY);
}

// Whether a composite may be replaced by its decomposition with no change of meaning.
static inline bool sy_is_decomposable(const sy_node *composite) {
  return !sy_is_random_key(composite) && sy_node_setting(composite, "opaque", 0) == 0;
}

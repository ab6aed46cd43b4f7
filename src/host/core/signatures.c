#include "host/core/signatures.h"

#include <math.h>

#include "host/core/traits.h"
#include "ir/core/composites.h"

static bool has_dims(const sy_node *node, sy_ints dims) {
  sy_type type = sy_type_of(node->type.dtype, dims);
  return sy_same_dims(&node->type, &type);
}

static bool has_type(const sy_node *node, sy_dtype dtype, sy_ints dims) {
  return node->type.dtype == dtype && has_dims(node, dims);
}

static bool is_statistic(const sy_node *node, sy_ints dims) { return has_type(node, SY_F32, dims); }

static bool matches_norm(const sy_node *node, int nresults, int64_t channels, sy_ints statistics) {
  if (node->nresults != nresults || node->nargs != 1 + sy_has_flag(node, "weight") + sy_has_flag(node, "bias") ||
      !sy_type_equal(&node->type, &node->args[0]->type) || isnan(sy_node_setting(node, "epsilon", NAN))) {
    return false;
  }
  bool matches = true;
  for (int i = 1; i < node->nargs; i++) matches &= has_dims(node->args[i], SY_INTS(channels));
  for (int i = 1; i < nresults; i++) matches &= is_statistic(node->results[i], statistics);
  return matches;
}

static bool matches_row_norm(const sy_node *node, int nresults) {
  int last = node->type.rank - 1;
  return last >= 0 && matches_norm(node, nresults, node->type.dims[last], (sy_ints){last, node->type.dims});
}

static bool matches_layer_norm(const sy_node *node) { return matches_row_norm(node, 3); }

static bool matches_rms_norm(const sy_node *node) { return !sy_has_flag(node, "bias") && matches_row_norm(node, 2); }

static bool matches_softmax(const sy_node *node) {
  return node->nargs == 1 && node->nresults == 1 && node->type.rank > 0 && has_dims(node->args[0], sy_dims(node));
}

static bool matches_group_norm(const sy_node *node) {
  if (node->type.rank != 3) return false;
  int64_t channels = node->type.dims[sy_has_flag(node, "channels_last") ? 2 : 1];
  double groups = sy_node_setting(node, "groups", 0);
  return groups >= 1 && groups <= (double)channels && channels % (int64_t)groups == 0 &&
         matches_norm(node, 3, channels, SY_INTS(node->type.dims[0], (int64_t)groups));
}

// The settings, the first `inputs` operands and the results of the forward pass. The second may be NULL.
static bool fits_attention(const sy_node *node, int inputs, sy_node *const results[2]) {
  if (inputs < 3 || inputs > 4 || isnan(sy_node_setting(node, "scale", NAN))) return false;
  const sy_dtype dtype = node->type.dtype;
  for (int i = 0; i < 3; i++) {
    if (node->args[i]->type.rank != 4 || node->args[i]->type.dtype != dtype) return false;
  }
  const int64_t *q = node->args[0]->type.dims, *v = node->args[2]->type.dims;
  double precision = sy_node_setting(node, "precision", 0);
  return precision >= SY_PRECISION_DEFAULT && precision <= SY_PRECISION_HIGHEST && v[0] == q[0] && q[2] % v[2] == 0 &&
         has_dims(node->args[1], SY_INTS(q[0], v[1], v[2], q[3])) &&
         has_type(results[0], dtype, SY_INTS(q[0], q[1], q[2], v[3])) &&
         (!results[1] || is_statistic(results[1], SY_INTS(q[0], q[2], q[1]))) &&
         (inputs == 3 || has_dims(node->args[3], SY_INTS(q[0], q[2], q[1], v[1])));
}

static bool matches_attention(const sy_node *node) {
  return node->nresults == 2 && fits_attention(node, node->nargs, node->results);
}

static bool matches_plain_attention(const sy_node *node) {
  const int inputs = 3 + sy_has_flag(node, "bias");
  if (node->nresults != 1 || node->nargs != inputs + sy_has_flag(node, "mask") ||
      !fits_attention(node, inputs, (sy_node *[]){node->results[0], NULL})) {
    return false;
  }
  const int64_t *q = node->args[0]->type.dims, keys = node->args[1]->type.dims[1];
  return node->nargs == inputs || has_type(node->args[inputs], SY_BOOL, SY_INTS(q[0], q[2], q[1], keys));
}

static bool matches_attention_backward(const sy_node *node) {
  const int inputs = node->nresults;
  if (node->nargs != inputs + 3 || !fits_attention(node, inputs, node->args + inputs)) return false;
  bool matches = sy_type_equal(&node->args[inputs]->type, &node->args[inputs + 2]->type);
  for (int i = 0; i < inputs; i++) {
    matches &= has_type(node->results[i], i < 3 ? node->type.dtype : SY_F32, sy_dims(node->args[i]));
  }
  return matches;
}

// Whether the result and the operands, apart from a boolean mask, are floats that the kernels take and are not empty.
static bool takes_floats(const sy_node *node) {
  const bool masked = !strcmp(node->name, SY_COMPOSITE_PLAIN_ATTENTION) && sy_has_flag(node, "mask");
  for (int i = 0; i < node->nargs - masked; i++) {
    if (!sy_is_kernel_dtype(node->args[i]->type.dtype) || sy_type_count(&node->args[i]->type) == 0) return false;
  }
  return node->nargs > 0 && sy_is_kernel_dtype(node->type.dtype);
}

// Whether the node is a linear layer whose input, result and bias are floats that the kernels take. Its weight is a
// matrix with one row for each output, and it has `count` operands before the bias.
static bool is_linear(const sy_node *node, int count) {
  if (node->nresults != 1 || node->nargs != count + sy_has_flag(node, "bias")) return false;
  const sy_type *x = &node->args[0]->type, *w = &node->args[1]->type;
  if (x->rank != 2 || w->rank != 2 || sy_type_count(x) == 0 || sy_type_count(w) == 0) return false;
  const sy_node *bias = node->nargs > count ? node->args[count] : NULL;
  return sy_is_kernel_dtype(x->dtype) && has_type(node, x->dtype, SY_INTS(x->dims[0], w->dims[0])) &&
         (!bias || (sy_is_kernel_dtype(bias->type.dtype) && has_dims(bias, SY_INTS(w->dims[0]))));
}

static bool takes_scaled_weight(const sy_node *node) { return is_linear(node, 3); }
static bool takes_blocks(const sy_node *node) { return is_linear(node, 2); }

static bool matches_int8_linear(const sy_node *node) {
  enum { MOST_FEATURES = 1 << 17 };
  const int64_t outputs = node->type.dims[1], features = node->args[0]->type.dims[1];
  int64_t group = 1;
  while (group < MOST_FEATURES && (double)group < sy_node_setting(node, "group", 0)) group *= 4;
  return (double)group == sy_node_setting(node, "group", 0) && features % group == 0 && features <= MOST_FEATURES &&
         has_type(node->args[1], SY_I8, SY_INTS(outputs, features)) &&
         has_type(node->args[2], SY_F32, SY_INTS(outputs));
}

static bool matches_gguf_linear(const sy_node *node) {
  const sy_gguf_block block = sy_gguf_block_of(sy_node_setting(node, "format", 0));
  const int64_t features = node->args[0]->type.dims[1];
  const double precision = sy_node_setting(node, "precision", 0);
  return block.values && features % block.values == 0 && precision >= SY_PRECISION_DEFAULT &&
         precision <= SY_PRECISION_HIGHEST &&
         has_type(node->args[1], SY_U8, SY_INTS(node->type.dims[1], features / block.values * block.bytes));
}

// Whether the first operand is a batch of matrices that can be factored.
static bool takes_matrices(const sy_node *node) {
  const sy_type *a = node->nargs ? &node->args[0]->type : NULL;
  return a && a->rank >= 2 && sy_type_count(a) > 0 && (a->dtype == SY_F32 || a->dtype == SY_F64) &&
         node->type.dtype == a->dtype && sy_max64(a->dims[a->rank - 2], a->dims[a->rank - 1]) <= INT32_MAX;
}

typedef struct matrix_sizes {
  int64_t rows, columns, rank;
} matrix_sizes;

static matrix_sizes sizes_of(const sy_node *node) {
  const int64_t *dims = node->args[0]->type.dims + node->args[0]->type.rank - 2;
  return (matrix_sizes){dims[0], dims[1], sy_min64(dims[0], dims[1])};
}

// Whether x has the batch of the node's matrices, and then these sizes.
static bool is_batch_of(const sy_node *node, const sy_node *x, sy_dtype dtype, sy_ints own) {
  sy_type type = node->args[0]->type;
  type.rank -= 2;
  for (int i = 0; i < own.n; i++) type.dims[type.rank++] = own.v[i];
  return has_type(x, dtype, sy_type_dims(&type));
}

static bool keeps_sizes(const sy_node *node, int nargs, int nresults) {
  return node->nargs == nargs && node->nresults == nresults && sy_type_equal(&node->type, &node->args[0]->type);
}

static bool matches_lu(const sy_node *node) {
  return keeps_sizes(node, 1, 3) && is_batch_of(node, node->results[1], SY_I32, SY_INTS(sizes_of(node).rank)) &&
         is_batch_of(node, node->results[2], SY_I32, SY_INTS(sizes_of(node).rows));
}

static bool matches_qr(const sy_node *node) {
  return keeps_sizes(node, 1, 2) && is_batch_of(node, node->results[1], node->type.dtype, SY_INTS(sizes_of(node).rank));
}

static bool matches_householder_product(const sy_node *node) {
  if (!keeps_sizes(node, 2, 1)) return false;
  const matrix_sizes a = sizes_of(node);
  const int64_t reflectors = node->args[1]->type.dims[node->type.rank - 2];
  return is_batch_of(node, node->args[1], node->type.dtype, SY_INTS(reflectors)) && reflectors > 0 &&
         reflectors <= a.columns && a.columns <= a.rows;
}

static bool matches_eigh(const sy_node *node) {
  return sizes_of(node).rows == sizes_of(node).columns && matches_qr(node);
}

static bool matches_svd(const sy_node *node) {
  const matrix_sizes a = sizes_of(node);
  const sy_dtype dtype = node->type.dtype;
  if (node->nargs != 1 || !is_batch_of(node, node->results[0], dtype, SY_INTS(a.rank))) return false;
  for (int full = 0; full < 2 && node->nresults == 3; full++) {
    if (is_batch_of(node, node->results[1], dtype, SY_INTS(a.rows, full ? a.rows : a.rank)) &&
        is_batch_of(node, node->results[2], dtype, SY_INTS(full ? a.columns : a.rank, a.columns)))
      return true;
  }
  return node->nresults == 1;
}

static bool takes_taps(const sy_node *node) {
  return node->nargs == 3 && node->nresults == 1 && node->type.dtype == SY_F32 &&
         sy_type_count(&node->args[0]->type) > 0 && node->args[1]->type.dtype == SY_I32 &&
         node->args[1]->type.rank == 2 && sy_type_count(&node->args[1]->type) > 0 &&
         has_type(node->args[2], SY_F32, sy_dims(node->args[1]));
}

static bool matches_taps(const sy_node *node) {
  const double setting = sy_node_setting(node, "dim", -1);
  sy_type y = node->args[0]->type;
  if (!(setting >= 0 && setting < y.rank) || y.rank != node->type.rank) return false;
  const int dim = (int)setting;
  const int64_t outputs = sy_has_flag(node, "transposed") ? y.dims[dim] : node->type.dims[dim];
  y.dims[dim] = node->type.dims[dim];
  return sy_type_equal(&y, &node->type) && outputs == node->args[1]->type.dims[1];
}

// `matches` may count on what `takes` has checked.
static const struct signature {
  const char *name;
  bool (*takes)(const sy_node *node), (*matches)(const sy_node *node);
  sy_fused_kernel kernel;
} signatures[] = {
    {SY_COMPOSITE_SOFTMAX, takes_floats, matches_softmax, SY_KERNEL_SOFTMAX},
    {SY_COMPOSITE_LAYER_NORM, takes_floats, matches_layer_norm, SY_KERNEL_LAYER_NORM},
    {SY_COMPOSITE_RMS_NORM, takes_floats, matches_rms_norm, SY_KERNEL_RMS_NORM},
    {SY_COMPOSITE_GROUP_NORM, takes_floats, matches_group_norm, SY_KERNEL_GROUP_NORM},
    {SY_COMPOSITE_ATTENTION, takes_floats, matches_attention, SY_KERNEL_ATTENTION},
    {SY_COMPOSITE_PLAIN_ATTENTION, takes_floats, matches_plain_attention, SY_KERNEL_ATTENTION},
    {SY_COMPOSITE_ATTENTION_BACKWARD, takes_floats, matches_attention_backward, SY_KERNEL_ATTENTION_BACKWARD},
    {SY_COMPOSITE_INT8_LINEAR, takes_scaled_weight, matches_int8_linear, SY_KERNEL_INT8_LINEAR},
    {SY_COMPOSITE_GGUF_LINEAR, takes_blocks, matches_gguf_linear, SY_KERNEL_GGUF_LINEAR},
    {SY_COMPOSITE_LU, takes_matrices, matches_lu, SY_KERNEL_LU},
    {SY_COMPOSITE_QR, takes_matrices, matches_qr, SY_KERNEL_QR},
    {SY_COMPOSITE_HOUSEHOLDER_PRODUCT, takes_matrices, matches_householder_product, SY_KERNEL_HOUSEHOLDER_PRODUCT},
    {SY_COMPOSITE_EIGH, takes_matrices, matches_eigh, SY_KERNEL_EIGH},
    {SY_COMPOSITE_SVD, takes_matrices, matches_svd, SY_KERNEL_SVD},
    {SY_COMPOSITE_TAPS, takes_taps, matches_taps, SY_KERNEL_TAPS},
};

sy_fused_kernel sy_kernel_of(const sy_node *composite) {
  if (sy_is_random_key(composite)) return SY_KERNEL_RANDOM_KEY;
  for (const struct signature *s = signatures; s < signatures + SY_COUNT(signatures); s++) {
    if (!strcmp(composite->name, s->name) && s->takes(composite) && s->matches(composite)) return s->kernel;
  }
  return SY_NO_KERNEL;
}

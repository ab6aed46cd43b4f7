// The composites that have a kernel: norms, softmax, attention, sums of taps and fresh random keys.
#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "host/core/signatures.h"
#include "host/exec/ops/composites.h"
#include "host/lower/ops.h"

static sy_address main_result(sy_compiler *c, const sy_node *node) {
  sy_array_view view = sy_dense_destination(c, node->results[0]);
  sy_set_loaded(c, node->results[0], &view);
  return view.at;
}

// Fills in all of a norm's operands but its input, its result and its scratch.
static void norm_operands(sy_compiler *c, const sy_node *node, sy_address *operands, sy_dtype *const dtypes[2]) {
  static const char *const names[] = {"weight", "bias"};
  int next = 1;
  for (int i = 0; i < 2; i++) {
    *dtypes[i] = SY_F32;
    if (next == node->nargs || !sy_has_flag(node, names[i])) continue;
    sy_value *x = sy_operand(c, node, next++);
    *dtypes[i] = sy_stored_dtype(x);
    operands[SY_NORM_WEIGHT + i] = sy_value_dense_view(c, x, *dtypes[i]).at;
  }
  if (node->nresults == 3) operands[SY_NORM_MEAN] = sy_result_if_used(c, node, 1);
  if (node->nresults > 1) operands[SY_NORM_RSTD] = sy_result_if_used(c, node, node->nresults - 1);
}

static void emit_norm(sy_compiler *c, const sy_node *node, sy_step_fn run, const void *params, size_t bytes,
                      sy_address *operands) {
  sy_draft_step *step =
      sy_emit(c, run, params, bytes, SY_NORM_IN, SY_NORM_OPERANDS, 0.4 * (double)sy_type_count(&node->type));
  memcpy(step->operands, operands, SY_NORM_OPERANDS * sizeof *operands);
}

static void lower_rows(sy_compiler *c, const sy_node *node, sy_row_op op) {
  sy_value *x = sy_operand(c, node, 0);
  sy_rowwise *rows = SY_NEW(c, sy_rowwise, 1);
  *rows = (sy_rowwise){op, sy_stored_dtype(x), .length = node->type.dims[node->type.rank - 1],
                       .epsilon = (float)sy_node_setting(node, "epsilon", 0)};
  int64_t count = sy_type_count(&node->type);
  sy_array_view in = sy_value_view(c, x, rows->dtype);
  sy_layout parts[2];
  while (!sy_layout_split(&in.layout, SY_INTS(count / rows->length, rows->length), parts) ||
         !sy_layout_is_dense(&parts[1])) {
    in = sy_materialize(c, x, rows->dtype);
  }
  rows->rank = parts[0].n;
  for (int d = 0; d < rows->rank; d++) {
    rows->sizes[d] = parts[0].sizes[d];
    rows->strides[d] = parts[0].strides[d];
  }
  const sy_array_view *destination = sy_fact_of(c, node->results[0])->destination;
  sy_array_view out =
      destination && sy_layout_is_dense(&destination->layout) ? *destination : sy_temporary(c, node->type.dtype, count);
  rows->out_dtype = out.dtype;
  sy_set_loaded(c, node->results[0], &out);
  sy_address operands[SY_NORM_OPERANDS] = {[SY_NORM_OUT] = out.at, [SY_NORM_IN] = in.at};
  norm_operands(c, node, operands, (sy_dtype *[]){&rows->weight_dtype, &rows->bias_dtype});
  operands[SY_NORM_SCRATCH] = sy_step_scratch(c, sy_rowwise_scratch(c->machine, rows));
  emit_norm(c, node, sy_run_row_op, rows, sizeof *rows, operands);
}

// The input, either dense or with its last two dimensions swapped in memory.
static sy_array_view group_norm_input(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0);
  if (x->expr->kind != SY_EXPR_LOAD) {
    sy_array_view stored = sy_ordered_temporary(c, node->args[0]);
    sy_emit_store(c, &stored, x->expr);
    x->expr = sy_expr_load(c, &stored);
  }
  sy_array_view in = sy_value_view(c, x, node->type.dtype), transposed = in;
  sy_move swap = sy_move_transpose(&node->type, SY_INTS(0, 2, 1));
  if (sy_move_view(c, &transposed, &swap) && sy_layout_is_dense(&transposed.layout)) return in;
  return sy_value_dense_view(c, x, node->type.dtype);
}

static void lower_group_norm(sy_compiler *c, const sy_node *node) {
  bool last = sy_has_flag(node, "channels_last");
  sy_array_view in = group_norm_input(c, node);
  bool transposed = !sy_layout_is_dense(&in.layout);
  sy_group_norm *norm = SY_NEW(c, sy_group_norm, 1);
  *norm = (sy_group_norm){.dtype = node->type.dtype,
                          .batch = node->type.dims[0],
                          .channels = node->type.dims[last ? 2 : 1],
                          .positions = node->type.dims[last ? 1 : 2],
                          .groups = (int64_t)sy_node_setting(node, "groups", 1),
                          .channels_last = last != transposed,
                          .epsilon = (float)sy_node_setting(node, "epsilon", 0)};
  int64_t count = sy_type_count(&node->type);
  sy_array_view out = transposed ? sy_temporary(c, norm->dtype, count) : sy_dense_destination(c, node->results[0]);
  out.layout = in.layout;
  sy_set_loaded(c, node->results[0], &out);
  sy_address operands[SY_NORM_OPERANDS] = {[SY_NORM_OUT] = out.at, [SY_NORM_IN] = in.at};
  norm_operands(c, node, operands, (sy_dtype *[]){&norm->weight_dtype, &norm->bias_dtype});
  operands[SY_NORM_SCRATCH] = sy_step_scratch(c, sy_group_norm_scratch(c->machine, norm));
  if (operands[SY_NORM_MEAN].allocation || operands[SY_NORM_RSTD].allocation) {
    emit_norm(c, node, sy_run_group_norm, norm, sizeof *norm, operands);
    return;
  }
  sy_draft_step *step =
      sy_emit(c, sy_run_bare_group_norm, norm, sizeof *norm, SY_PRODUCT_LEFT, SY_PRODUCT_OPERANDS, 0.4 * (double)count);
  const sy_address bare[] = {operands[SY_NORM_OUT], operands[SY_NORM_SCRATCH], operands[SY_NORM_IN],
                             operands[SY_NORM_WEIGHT], operands[SY_NORM_BIAS]};
  memcpy(step->operands, bare, sizeof bare);
  sy_offer_epilogue(c, step, (sy_epilogue_hook){sy_run_bare_group_norm_into, norm->dtype, count});
}

static bool is_repeated(sy_compiler *c, const sy_value *x, int dim) {
  sy_exprs nodes = sy_expr_nodes(c, 1, &x->expr);
  for (int i = 0; i < nodes.n; i++) {
    if (nodes.v[i]->kind == SY_EXPR_CALL || nodes.v[i]->uniform) continue;
    sy_layout parts[SY_MAX_RANK];
    if (!sy_layout_split(&nodes.v[i]->view->layout, sy_type_dims(&x->type), parts)) return false;
    if (parts[dim].n > 1 || (parts[dim].n == 1 && parts[dim].strides[0])) return false;
  }
  return true;
}

// Stores a bias or a mask with its dimensions in the given order, leaving out what it repeats.
static sy_array_view store_distinct(sy_compiler *c, sy_value *x, sy_dtype dtype, sy_ints order, int64_t strides[4]) {
  sy_move distinct = sy_move_transpose(&x->type, order);
  int64_t count = 1;
  for (int d = 3; d >= 0; count *= distinct.picks[d--].size) {
    sy_pick *pick = &distinct.picks[d];
    if (is_repeated(c, x, pick->dim)) pick->size = 1;
    strides[pick->dim] = pick->size > 1 ? count : 0;
  }
  sy_value part = sy_value_move(c, x, &distinct);
  sy_array_view view = sy_value_dense_view(c, &part, dtype);
  view.layout.n = 0;
  for (int d = 0; d < 4; d++) sy_layout_push(&view.layout, x->type.dims[d], strides[d]);
  x->expr = sy_expr_load(c, &view); // the next layer finds it there
  return view;
}

// The kernel reads a bias in vectors along the keys or the queries. One that has its heads side by side, as T5's does,
// is copied first.
static sy_array_view bias_view(sy_compiler *c, sy_value *bias, sy_dtype dtype, int64_t strides[4]) {
  if (bias->expr->kind == SY_EXPR_LOAD) {
    const sy_array_view view = sy_value_strided_view(c, bias, dtype, strides);
    if (strides[2] <= 1 || strides[3] <= 1) return view;
  }
  return store_distinct(c, bias, dtype, SY_INTS(0, 1, 2, 3), strides);
}

// Describes the forward pass on the first `inputs` operands, and puts their addresses in `operands`.
static void describe_attention(sy_compiler *c, const sy_node *node, int inputs, sy_attention *a, sy_address *operands) {
  const int64_t *q = node->args[0]->type.dims, *v = node->args[2]->type.dims;
  *a = (sy_attention){.dtype = node->type.dtype,
                      .bias_dtype = sy_stored_dtype(sy_operand(c, node, inputs - 1)),
                      .batch = q[0],
                      .queries = q[1],
                      .keys = v[1],
                      .heads = q[2],
                      .key_heads = v[2],
                      .depth = q[3],
                      .value_depth = v[3],
                      .scale = (float)sy_node_setting(node, "scale", 1),
                      .causal = sy_has_flag(node, "causal"),
                      .has_bias = inputs == 4,
                      .precision = (sy_precision)sy_node_setting(node, "precision", 0)};
  int64_t *strides[] = {a->q_strides, a->k_strides, a->v_strides};
  for (int i = 0; i < 3; i++) operands[i] = sy_value_strided_view(c, sy_operand(c, node, i), a->dtype, strides[i]).at;
  if (a->has_bias) operands[3] = bias_view(c, sy_operand(c, node, 3), a->bias_dtype, a->bias_strides).at;
}

static double attention_nanoseconds(const sy_attention *a) {
  double scores = (double)(a->batch * a->heads * a->queries) * (double)a->keys;
  return scores * (0.5 + 0.02 * (double)(a->depth + a->value_depth));
}

static void lower_attention(sy_compiler *c, const sy_node *node) {
  sy_attention *a = SY_NEW(c, sy_attention, 1);
  const bool plain = node->nresults == 1, masked = plain && sy_has_flag(node, "mask");
  sy_address operands[8] = {main_result(c, node), plain ? (sy_address){0} : sy_result_if_used(c, node, 1)};
  describe_attention(c, node, node->nargs - masked, a, operands + 3);
  a->plain = plain;
  a->has_mask = masked;
  a->exact_scores = plain && sy_has_flag(node, "exact_scores");
  a->fill = (float)sy_node_setting(node, "fill", -INFINITY);
  if (masked) {
    sy_value *mask = sy_operand(c, node, node->nargs - 1);
    operands[7] = store_distinct(c, mask, SY_BOOL, SY_INTS(0, 1, 3, 2), a->mask_strides).at;
  }
  const sy_attention_plan *plan = sy_attention_prepare(&c->arena, c->machine, a);
  if (!plan) sy_compiler_fail(c, sy_out_of_memory());
  operands[2] = sy_step_scratch(c, plan->scratch_bytes);
  sy_draft_step *step =
      sy_emit(c, sy_run_attention, plan, plan->bytes, 3, SY_COUNT(operands), attention_nanoseconds(a));
  memcpy(step->operands, operands, sizeof operands);
}

static void lower_attention_backward(sy_compiler *c, const sy_node *node) {
  const int inputs = node->nresults;
  const sy_dtype dtype = node->type.dtype;
  sy_attention_backward *a = SY_NEW(c, sy_attention_backward, 1);
  sy_address operands[SY_BACKWARD_OPERANDS] = {0};
  for (int i = 0; i < inputs; i++) operands[i] = sy_result_if_used(c, node, i);
  describe_attention(c, node, inputs, &a->forward, operands + SY_BACKWARD_QUERY);
  operands[SY_BACKWARD_Y] = sy_value_strided_view(c, sy_operand(c, node, inputs), dtype, a->y_strides).at;
  operands[SY_BACKWARD_LOGSUMEXP] = sy_value_dense_view(c, sy_operand(c, node, inputs + 1), SY_F32).at;
  operands[SY_BACKWARD_DY] = sy_value_strided_view(c, sy_operand(c, node, inputs + 2), dtype, a->dy_strides).at;
  const sy_attention_plan *plan = sy_attention_backward_prepare(&c->arena, c->machine, a);
  if (!plan) sy_compiler_fail(c, sy_out_of_memory());
  operands[SY_BACKWARD_WORKSPACE] = sy_step_scratch(c, plan->scratch_bytes);
  sy_draft_step *step = sy_emit(c, sy_run_attention_backward, plan, plan->bytes, SY_BACKWARD_QUERY,
                                SY_BACKWARD_OPERANDS, 2.5 * attention_nanoseconds(&a->forward));
  memcpy(step->operands, operands, sizeof operands);
}

// Brings x into a dense array whose dimensions may lie in any order, and gives their strides.
static sy_array_view in_any_order(sy_compiler *c, sy_value *x, int64_t *strides) {
  if (x->expr->kind != SY_EXPR_LOAD || x->expr->dtype != x->type.dtype) {
    sy_array_view stored = sy_temporary_as_read(c, x, x->type.dtype);
    sy_emit_store(c, &stored, x->expr);
    x->expr = sy_expr_load(c, &stored);
  }
  sy_array_view view = sy_value_strided_view(c, x, x->type.dtype, strides);
  if (sy_layout_is_permutation(&view.layout)) return view;
  view = sy_value_dense_view(c, x, x->type.dtype);
  sy_layout_fit(&view.layout, sy_type_dims(&x->type), strides);
  return view;
}

// The result keeps the order that the operand has in memory, so channels-last pictures are not transposed.
static void lower_taps(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0);
  const int dim = (int)sy_node_setting(node, "dim", 0);
  const int64_t given = x->type.dims[dim], wanted = node->type.dims[dim], *taps = node->args[1]->type.dims;
  int64_t strides[SY_MAX_RANK];
  sy_address operands[5] = {[2] = in_any_order(c, x, strides).at};
  const int64_t lines = sy_type_count(&x->type) / given, inner = given > 1 ? strides[dim] : 1;
  const bool transposed = sy_has_flag(node, "transposed");
  sy_tap_sums *sums = SY_NEW(c, sy_tap_sums, 1);
  *sums = (sy_tap_sums){lines / inner, transposed ? wanted : given, taps[1], inner, taps[0], transposed};
  sy_layout layout = {0};
  for (int d = 0; d < node->type.rank; d++) {
    sy_layout_push(&layout, node->type.dims[d],
                   d == dim             ? inner
                   : strides[d] < inner ? strides[d]
                                        : strides[d] / given * wanted);
  }
  const sy_array_view *destination = sy_fact_of(c, node)->destination;
  const bool direct = destination && destination->dtype == SY_F32 && sy_layout_equal(&destination->layout, &layout);
  sy_array_view out = direct ? *destination : sy_temporary(c, SY_F32, lines * wanted);
  out.layout = layout;
  operands[0] = out.at;
  operands[1] = sy_step_scratch(c, sy_tap_sums_scratch(c->machine, sums));
  for (int i = 1; i < 3; i++)
    operands[2 + i] = sy_value_dense_view(c, sy_operand(c, node, i), node->args[i]->type.dtype).at;
  sy_draft_step *step =
      sy_emit(c, sy_run_taps, sums, sizeof *sums, 2, SY_COUNT(operands), 0.2 * (double)(lines * taps[0] * taps[1]));
  memcpy(step->operands, operands, sizeof operands);
  sy_set_loaded(c, node, &out);
}

static void lower_random_key(sy_compiler *c, const sy_node *node) {
  const int64_t origin[] = {getpid(), sy_now()};
  uint64_t *seed = SY_NEW(c, uint64_t, 1);
  *seed = sy_hash(origin, sizeof origin, 0);
  const sy_array_view key = sy_dense_destination(c, node);
  sy_emit(c, sy_run_random_key, seed, sizeof *seed, 1, 1, 0)->operands[0] = key.at;
  sy_set_loaded(c, node, &key);
}

void sy_lower_composite(sy_compiler *c, const sy_node *node) {
  switch (sy_kernel_of(node)) {
  case SY_KERNEL_SOFTMAX: lower_rows(c, node, sy_has_flag(node, "safe") ? SY_ROW_SAFE_SOFTMAX : SY_ROW_SOFTMAX); break;
  case SY_KERNEL_LAYER_NORM: lower_rows(c, node, SY_ROW_LAYER_NORM); break;
  case SY_KERNEL_RMS_NORM: lower_rows(c, node, SY_ROW_RMS_NORM); break;
  case SY_KERNEL_GROUP_NORM: lower_group_norm(c, node); break;
  case SY_KERNEL_ATTENTION: lower_attention(c, node); break;
  case SY_KERNEL_ATTENTION_BACKWARD: lower_attention_backward(c, node); break;
  case SY_KERNEL_INT8_LINEAR: sy_lower_int8_linear(c, node); break;
  case SY_KERNEL_GGUF_LINEAR: sy_lower_gguf_linear(c, node); break;
  case SY_KERNEL_RANDOM_KEY: lower_random_key(c, node); break;
  case SY_KERNEL_LU: sy_lower_factorization(c, node, SY_LINALG_LU); break;
  case SY_KERNEL_QR: sy_lower_factorization(c, node, SY_LINALG_QR); break;
  case SY_KERNEL_HOUSEHOLDER_PRODUCT: sy_lower_factorization(c, node, SY_LINALG_HOUSEHOLDER_PRODUCT); break;
  case SY_KERNEL_EIGH: sy_lower_factorization(c, node, SY_LINALG_EIGH); break;
  case SY_KERNEL_SVD: sy_lower_factorization(c, node, SY_LINALG_SVD); break;
  case SY_KERNEL_TAPS: lower_taps(c, node); break;
  case SY_NO_KERNEL: sy_compiler_fail(c, sy_errorf(SY_INTERNAL, "%s has no kernel, and was not inlined", node->name));
  }
}

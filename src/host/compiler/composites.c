// The composites that have a kernel. One whose signature is not that of ir/core/composites.h is left to its
// decomposition.
#include "ir/core/composites.h"

#include <math.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "host/compiler/epilogue.h"
#include "host/compiler/pattern.h"

// The operands of the norms' steps.
enum { OUT, MEAN, RSTD, SCRATCH, IN, WEIGHT, BIAS, NORM_OPERANDS };

static bool is_set(const sy_node *node, const char *setting) { return sy_node_setting(node, setting, 0) != 0; }

static bool has_dims(const sy_node *node, sy_ints dims) {
  sy_type type = sy_type_of(node->type.dtype, dims);
  return sy_same_dims(&node->type, &type);
}

static bool has_type(const sy_node *node, sy_dtype dtype, sy_ints dims) {
  return node->type.dtype == dtype && has_dims(node, dims);
}

static bool is_statistic(const sy_node *node, sy_ints dims) { return has_type(node, SY_F32, dims); }

static bool matches_norm(const sy_node *node, int nresults, int64_t channels, sy_ints statistics) {
  if (node->nresults != nresults || node->nargs != 1 + is_set(node, "weight") + is_set(node, "bias") ||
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

static bool matches_rms_norm(const sy_node *node) { return !is_set(node, "bias") && matches_row_norm(node, 2); }

static bool matches_softmax(const sy_node *node) {
  return node->nargs == 1 && node->nresults == 1 && node->type.rank > 0 && has_dims(node->args[0], sy_dims(node));
}

static bool matches_group_norm(const sy_node *node) {
  if (node->type.rank != 3) return false;
  int64_t channels = node->type.dims[is_set(node, "channels_last") ? 2 : 1];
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
  const int inputs = 3 + is_set(node, "bias");
  if (node->nresults != 1 || node->nargs != inputs + is_set(node, "mask") ||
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

// Where result i goes, or nowhere if nothing uses it.
static sy_address result_if_used(sy_compiler *c, const sy_node *node, int i) {
  if (!sy_fact_of(c, node->results[i])->live) return (sy_address){0};
  sy_view view = sy_dense_home(c, node->results[i]);
  sy_set_loaded(c, node->results[i], &view);
  return view.at;
}

static sy_address main_result(sy_compiler *c, const sy_node *node) {
  sy_view view = sy_dense_home(c, node->results[0]);
  sy_set_loaded(c, node->results[0], &view);
  return view.at;
}

// Fills in all of a norm's operands but its input, its result and its scratch.
static void norm_operands(sy_compiler *c, const sy_node *node, sy_address *operands, sy_dtype *const dtypes[2]) {
  static const char *const names[] = {"weight", "bias"};
  int next = 1;
  for (int i = 0; i < 2; i++) {
    *dtypes[i] = SY_F32;
    if (next == node->nargs || !is_set(node, names[i])) continue;
    sy_value *x = sy_operand(c, node, next++);
    *dtypes[i] = sy_stored_dtype(x);
    operands[WEIGHT + i] = sy_dense_view_of(c, x, *dtypes[i]).at;
  }
  if (node->nresults == 3) operands[MEAN] = result_if_used(c, node, 1);
  if (node->nresults > 1) operands[RSTD] = result_if_used(c, node, node->nresults - 1);
}

static void emit_norm(sy_compiler *c, const sy_node *node, sy_step_fn run, const void *params, size_t bytes,
                      sy_address *operands) {
  sy_step *step = sy_emit(c, run, params, bytes, IN, NORM_OPERANDS, 0.4 * (double)sy_type_count(&node->type));
  memcpy(step->operands, operands, NORM_OPERANDS * sizeof *operands);
}

static sy_norm_operands as_norm_operands(char *const *operands) {
  return (sy_norm_operands){operands[OUT], (float *)operands[MEAN], (float *)operands[RSTD],
                            operands[IN],  operands[WEIGHT],        operands[BIAS]};
}

static void run_rows(const sy_machine *machine, const void *params, char *const *operands) {
  sy_norm_operands named = as_norm_operands(operands);
  sy_rowwise_run(machine, params, &named, operands[SCRATCH]);
}

static void lower_rows(sy_compiler *c, const sy_node *node, sy_row_op op) {
  sy_value *x = sy_operand(c, node, 0);
  sy_rowwise *rows = SY_NEW(c, sy_rowwise, 1);
  *rows = (sy_rowwise){op, sy_stored_dtype(x), .length = node->type.dims[node->type.rank - 1],
                       .epsilon = (float)sy_node_setting(node, "epsilon", 0)};
  int64_t count = sy_type_count(&node->type);
  sy_view in = sy_view_of(c, x, rows->dtype);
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
  const sy_view *home = sy_fact_of(c, node->results[0])->home;
  sy_view out = home && sy_layout_is_dense(&home->layout) ? *home : sy_temporary(c, node->type.dtype, count);
  rows->out_dtype = out.dtype;
  sy_set_loaded(c, node->results[0], &out);
  sy_address operands[NORM_OPERANDS] = {[OUT] = out.at, [IN] = in.at};
  norm_operands(c, node, operands, (sy_dtype *[]){&rows->weight_dtype, &rows->bias_dtype});
  operands[SCRATCH] = sy_scratch(c, sy_rowwise_scratch(c->machine, rows));
  emit_norm(c, node, run_rows, rows, sizeof *rows, operands);
}

static void lower_layer_norm(sy_compiler *c, const sy_node *node) { lower_rows(c, node, SY_ROW_LAYER_NORM); }

static void lower_rms_norm(sy_compiler *c, const sy_node *node) { lower_rows(c, node, SY_ROW_RMS_NORM); }

static void lower_softmax(sy_compiler *c, const sy_node *node) {
  lower_rows(c, node, is_set(node, "safe") ? SY_ROW_SAFE_SOFTMAX : SY_ROW_SOFTMAX);
}

static void run_group_norm(const sy_machine *machine, const void *params, char *const *operands) {
  sy_norm_operands named = as_norm_operands(operands);
  sy_group_norm_run(machine, params, &named, operands[SCRATCH]);
}

// Without its statistics a group norm has a product's operands, and can take an epilogue as one does.
static void run_bare_group_norm_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                                     char *const *operands) {
  sy_norm_operands named = {.out = operands[SY_PRODUCT_OUT],
                            .in = operands[SY_PRODUCT_LEFT],
                            .weight = operands[SY_PRODUCT_RIGHT],
                            .bias = operands[SY_PRODUCT_BIAS]};
  sy_group_norm_run_into(machine, params, epilogue, &named, operands[SY_PRODUCT_SCRATCH]);
}

static void run_bare_group_norm(const sy_machine *machine, const void *params, char *const *operands) {
  run_bare_group_norm_into(machine, params, NULL, operands);
}

// The input, either dense or with its last two dimensions swapped in memory.
static sy_view group_norm_input(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0);
  if (x->expr->kind != SY_EXPR_LOAD) {
    sy_view stored = sy_ordered_temporary(c, node->args[0]);
    sy_store(c, &stored, x->expr);
    x->expr = sy_expr_load(c, &stored);
  }
  sy_view in = sy_view_of(c, x, node->type.dtype), turned = in;
  sy_move turn = sy_move_transpose(&node->type, SY_INTS(0, 2, 1));
  if (sy_view_move(c, &turned, &turn) && sy_layout_is_dense(&turned.layout)) return in;
  return sy_dense_view_of(c, x, node->type.dtype);
}

static void lower_group_norm(sy_compiler *c, const sy_node *node) {
  bool last = is_set(node, "channels_last");
  sy_view in = group_norm_input(c, node);
  bool turned = !sy_layout_is_dense(&in.layout);
  sy_group_norm *norm = SY_NEW(c, sy_group_norm, 1);
  *norm = (sy_group_norm){.dtype = node->type.dtype,
                          .batch = node->type.dims[0],
                          .channels = node->type.dims[last ? 2 : 1],
                          .positions = node->type.dims[last ? 1 : 2],
                          .groups = (int64_t)sy_node_setting(node, "groups", 1),
                          .channels_last = last != turned,
                          .epsilon = (float)sy_node_setting(node, "epsilon", 0)};
  int64_t count = sy_type_count(&node->type);
  sy_view out = turned ? sy_temporary(c, norm->dtype, count) : sy_dense_home(c, node->results[0]);
  out.layout = in.layout;
  sy_set_loaded(c, node->results[0], &out);
  sy_address operands[NORM_OPERANDS] = {[OUT] = out.at, [IN] = in.at};
  norm_operands(c, node, operands, (sy_dtype *[]){&norm->weight_dtype, &norm->bias_dtype});
  operands[SCRATCH] = sy_scratch(c, sy_group_norm_scratch(c->machine, norm));
  if (operands[MEAN].region || operands[RSTD].region) {
    emit_norm(c, node, run_group_norm, norm, sizeof *norm, operands);
    return;
  }
  sy_step *step =
      sy_emit(c, run_bare_group_norm, norm, sizeof *norm, SY_PRODUCT_LEFT, SY_PRODUCT_OPERANDS, 0.4 * (double)count);
  const sy_address bare[] = {operands[OUT], operands[SCRATCH], operands[IN], operands[WEIGHT], operands[BIAS]};
  memcpy(step->operands, bare, sizeof bare);
  sy_offer_sums(c, step, (sy_product_sums){run_bare_group_norm_into, norm->dtype, count});
}

static void run_attention(const sy_machine *machine, const void *params, char *const *operands) {
  sy_masked_attention_run(machine, params, operands[0], (float *)operands[1], operands[3], operands[4], operands[5],
                          operands[6], operands[7], operands[2]);
}

static bool is_repeated(sy_compiler *c, const sy_value *x, int dim) {
  sy_exprs nodes = sy_expr_nodes(c, 1, &x->expr);
  for (int i = 0; i < nodes.n; i++) {
    if (nodes.v[i]->kind == SY_EXPR_CALL || nodes.v[i]->uniform) continue;
    sy_layout parts[SY_MAX_RANK];
    if (!sy_layout_split(&nodes.v[i]->view->layout, sy_shape(&x->type), parts)) return false;
    if (parts[dim].n > 1 || (parts[dim].n == 1 && parts[dim].strides[0])) return false;
  }
  return true;
}

// Stores a bias or a mask with its dimensions in the given order, leaving out what it repeats.
static sy_view store_distinct(sy_compiler *c, sy_value *x, sy_dtype dtype, sy_ints order, int64_t strides[4]) {
  sy_move distinct = sy_move_transpose(&x->type, order);
  int64_t count = 1;
  for (int d = 3; d >= 0; count *= distinct.picks[d--].size) {
    sy_pick *pick = &distinct.picks[d];
    if (is_repeated(c, x, pick->dim)) pick->size = 1;
    strides[pick->dim] = pick->size > 1 ? count : 0;
  }
  sy_value part = sy_value_move(c, x, &distinct);
  sy_view view = sy_dense_view_of(c, &part, dtype);
  view.layout.n = 0;
  for (int d = 0; d < 4; d++) sy_layout_push(&view.layout, x->type.dims[d], strides[d]);
  x->expr = sy_expr_load(c, &view); // the next layer finds it there
  return view;
}

// The kernel reads a bias in vectors along the keys or the queries. One that has its heads side by side, as T5's does,
// is copied first.
static sy_view bias_view(sy_compiler *c, sy_value *bias, sy_dtype dtype, int64_t strides[4]) {
  if (bias->expr->kind == SY_EXPR_LOAD) {
    const sy_view view = sy_strided_view_of(c, bias, dtype, strides);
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
                      .causal = is_set(node, "causal"),
                      .has_bias = inputs == 4,
                      .precision = (sy_precision)sy_node_setting(node, "precision", 0)};
  int64_t *strides[] = {a->q_strides, a->k_strides, a->v_strides};
  for (int i = 0; i < 3; i++) operands[i] = sy_strided_view_of(c, sy_operand(c, node, i), a->dtype, strides[i]).at;
  if (a->has_bias) operands[3] = bias_view(c, sy_operand(c, node, 3), a->bias_dtype, a->bias_strides).at;
}

static double attention_nanoseconds(const sy_attention *a) {
  double scores = (double)(a->batch * a->heads * a->queries) * (double)a->keys;
  return scores * (0.5 + 0.02 * (double)(a->depth + a->value_depth));
}

static void lower_attention(sy_compiler *c, const sy_node *node) {
  sy_attention *a = SY_NEW(c, sy_attention, 1);
  const bool plain = node->nresults == 1, masked = plain && is_set(node, "mask");
  sy_address operands[8] = {main_result(c, node), plain ? (sy_address){0} : result_if_used(c, node, 1)};
  describe_attention(c, node, node->nargs - masked, a, operands + 3);
  a->plain = plain;
  a->has_mask = masked;
  a->exact_scores = plain && is_set(node, "exact_scores");
  a->fill = (float)sy_node_setting(node, "fill", -INFINITY);
  if (masked) {
    sy_value *mask = sy_operand(c, node, node->nargs - 1);
    operands[7] = store_distinct(c, mask, SY_BOOL, SY_INTS(0, 1, 3, 2), a->mask_strides).at;
  }
  operands[2] = sy_scratch(c, sy_attention_scratch(c->machine, a));
  sy_step *step = sy_emit(c, run_attention, a, sizeof *a, 3, SY_COUNT(operands), attention_nanoseconds(a));
  memcpy(step->operands, operands, sizeof operands);
}

// The operands of the backward step. The gradients, and the inputs, are in the composite's order.
enum { DQ, DK, DV, DBIAS, WORKSPACE, QUERY, KEY, VALUE, MASK, Y, DY, LOGSUMEXP, BACKWARD_OPERANDS };

static void run_attention_backward(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_attention_gradients named = {operands[DQ],
                                        operands[DK],
                                        operands[DV],
                                        (float *)operands[DBIAS],
                                        operands[QUERY],
                                        operands[KEY],
                                        operands[VALUE],
                                        operands[MASK],
                                        operands[Y],
                                        operands[DY],
                                        (const float *)operands[LOGSUMEXP]};
  sy_attention_backward_run(machine, params, &named, operands[WORKSPACE]);
}

static void lower_attention_backward(sy_compiler *c, const sy_node *node) {
  const int inputs = node->nresults;
  const sy_dtype dtype = node->type.dtype;
  sy_attention_backward *a = SY_NEW(c, sy_attention_backward, 1);
  sy_address operands[BACKWARD_OPERANDS] = {0};
  for (int i = 0; i < inputs; i++) operands[i] = result_if_used(c, node, i);
  describe_attention(c, node, inputs, &a->forward, operands + QUERY);
  operands[Y] = sy_strided_view_of(c, sy_operand(c, node, inputs), dtype, a->y_strides).at;
  operands[LOGSUMEXP] = sy_dense_view_of(c, sy_operand(c, node, inputs + 1), SY_F32).at;
  operands[DY] = sy_strided_view_of(c, sy_operand(c, node, inputs + 2), dtype, a->dy_strides).at;
  operands[WORKSPACE] = sy_scratch(c, sy_attention_backward_scratch(c->machine, a));
  sy_step *step = sy_emit(c, run_attention_backward, a, sizeof *a, QUERY, BACKWARD_OPERANDS,
                          2.5 * attention_nanoseconds(&a->forward));
  memcpy(step->operands, operands, sizeof operands);
}

// The count tells apart the keys of one process, and the process's id and the time of compiling those of different
// ones.
static void run_random_key(const sy_machine *machine, const void *params, char *const *operands) {
  (void)machine;
  static atomic_uint_least64_t count;
  *(uint64_t *)operands[0] = *(const uint64_t *)params + count++;
}

static void lower_random_key(sy_compiler *c, const sy_node *node) {
  const int64_t origin[] = {getpid(), sy_now()};
  uint64_t *seed = SY_NEW(c, uint64_t, 1);
  *seed = sy_hash(origin, sizeof origin, 0);
  const sy_view key = sy_dense_home(c, node);
  sy_emit(c, run_random_key, seed, sizeof *seed, 1, 1, 0)->operands[0] = key.at;
  sy_set_loaded(c, node, &key);
}

typedef struct composite {
  const char *name;
  bool (*matches)(const sy_node *node);
  void (*lower)(sy_compiler *c, const sy_node *node);
} composite;

static const composite *find(const sy_node *node) {
  static const composite composites[] = {
      {SY_COMPOSITE_SOFTMAX, matches_softmax, lower_softmax},
      {SY_COMPOSITE_LAYER_NORM, matches_layer_norm, lower_layer_norm},
      {SY_COMPOSITE_RMS_NORM, matches_rms_norm, lower_rms_norm},
      {SY_COMPOSITE_GROUP_NORM, matches_group_norm, lower_group_norm},
      {SY_COMPOSITE_ATTENTION, matches_attention, lower_attention},
      {SY_COMPOSITE_PLAIN_ATTENTION, matches_plain_attention, lower_attention},
      {SY_COMPOSITE_ATTENTION_BACKWARD, matches_attention_backward, lower_attention_backward},
      {SY_COMPOSITE_RANDOM_KEY, sy_is_random_key, lower_random_key},
  };
  for (int i = 0; i < SY_COUNT(composites); i++) {
    if (!strcmp(node->name, composites[i].name)) return &composites[i];
  }
  return NULL;
}

bool sy_has_kernel(const sy_node *node) {
  if (sy_is_random_key(node)) return true;
  const composite *found = find(node);
  if (!found || node->nargs == 0 || !sy_is_kernel_dtype(node->type.dtype)) return false;
  const bool masked = found->matches == matches_plain_attention && is_set(node, "mask");
  for (int i = 0; i < node->nargs - masked; i++) {
    if (!sy_is_kernel_dtype(node->args[i]->type.dtype) || sy_type_count(&node->args[i]->type) == 0) return false;
  }
  return found->matches(node);
}

void sy_lower_composite(sy_compiler *c, const sy_node *node) { find(node)->lower(c, node); }

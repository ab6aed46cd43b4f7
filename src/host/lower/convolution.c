// A convolution as one call of its kernel, which also adds the bias, narrows, and writes in the result's order.
//
// im2col.c takes what the kernel does not take (integers, batch groups, more than three spatial dimensions) or is slow
// at.
#include "host/exec/ops/products.h"
#include "host/lower/ops.h"

// Reorders an array's strides to the kernel's order.
static void arrange(const int64_t *strides, sy_ints dims, int64_t *arranged) {
  int unused = 2 + SY_CONV_SPATIAL_DIMS - dims.n;
  arranged[0] = strides[dims.v[0]];
  arranged[1] = strides[dims.v[1]];
  for (int d = 0; d < SY_CONV_SPATIAL_DIMS; d++) arranged[2 + d] = d < unused ? 0 : strides[dims.v[2 + d - unused]];
}

static void describe_window(const sy_node *node, sy_conv *conv) {
  int unused = SY_CONV_SPATIAL_DIMS - (node->type.rank - 2);
  for (int d = 0; d < SY_CONV_SPATIAL_DIMS; d++) {
    int64_t own = d - unused;
    conv->in_sizes[d] = own < 0 ? 1 : node->args[0]->type.dims[node->attrs[SY_CONV_INPUT_DIMS].v[2 + own]];
    conv->window[d] = own < 0 ? 1 : node->args[1]->type.dims[node->attrs[SY_CONV_KERNEL_DIMS].v[2 + own]];
    conv->out_sizes[d] = own < 0 ? 1 : node->type.dims[node->attrs[SY_CONV_OUTPUT_DIMS].v[2 + own]];
    conv->steps[d] = own < 0 ? 1 : node->attrs[SY_WINDOW_STRIDES].v[own];
    conv->pad_low[d] = own < 0 ? 0 : node->attrs[SY_WINDOW_PADDING].v[2 * own];
    conv->in_dilations[d] = own < 0 ? 1 : node->attrs[SY_WINDOW_BASE_DILATIONS].v[own];
    conv->window_dilations[d] = own < 0 ? 1 : node->attrs[SY_WINDOW_DILATIONS].v[own];
  }
  conv->batch = node->type.dims[node->attrs[SY_CONV_OUTPUT_DIMS].v[0]];
  conv->out_channels = node->type.dims[node->attrs[SY_CONV_OUTPUT_DIMS].v[1]];
  conv->in_channels = node->args[0]->type.dims[node->attrs[SY_CONV_INPUT_DIMS].v[1]];
  conv->groups = sy_attr(node, SY_CONV_FEATURE_GROUPS);
  conv->precision = (sy_precision)sy_attr(node, SY_CONV_PRECISION);
}

// Whether the bias is one contiguous value for each output channel.
static bool is_channel_bias(const sy_node *node, const sy_expr *bias) {
  if (bias->kind != SY_EXPR_LOAD || !sy_is_kernel_dtype(bias->dtype)) return false;
  int64_t feature = node->attrs[SY_CONV_OUTPUT_DIMS].v[1];
  if (bias->uniform) return node->type.dims[feature] == 1;
  sy_layout expected = {0};
  for (int d = 0; d < node->type.rank; d++) sy_layout_push(&expected, node->type.dims[d], d == feature);
  return sy_layout_equal(&expected, &bias->view->layout);
}

// Whether x is a nearest upsampling by two of its last two spatial dimensions.
static bool is_doubled(sy_compiler *c, const sy_value *x, sy_ints dims) {
  if (dims.n < 4 || x->expr->uniform) return false;
  sy_exprs nodes = sy_expr_nodes(c, 1, &x->expr);
  for (int i = 0; i < nodes.n; i++) {
    const sy_expr *leaf = nodes.v[i];
    if (leaf->kind == SY_EXPR_CALL || leaf->uniform) continue;
    sy_layout parts[SY_MAX_RANK];
    if (!sy_layout_split(&leaf->view->layout, sy_type_dims(&x->type), parts)) return false;
    for (int d = dims.n - 2; d < dims.n; d++) {
      const sy_layout *part = &parts[dims.v[d]];
      if (part->n == 0 || part->strides[part->n - 1] != 0 || part->sizes[part->n - 1] % 2) return false;
    }
  }
  return true;
}

static sy_value halved(sy_compiler *c, sy_value *x, sy_ints dims) {
  sy_move move = sy_move_none(&x->type);
  for (int d = dims.n - 2; d < dims.n; d++) {
    move.picks[dims.v[d]].size /= 2;
    move.picks[dims.v[d]].step = 2;
  }
  return sy_value_move(c, x, &move);
}

static sy_address take_input(sy_compiler *c, const sy_node *node, sy_conv *conv) {
  sy_ints dims = node->attrs[SY_CONV_INPUT_DIMS];
  sy_value *x = sy_operand(c, node, 0), small;
  conv->doubled = is_doubled(c, x, dims) && sy_conv_gains_by_doubling(c->machine, conv);
  if (conv->doubled) {
    small = halved(c, x, dims);
    x = &small;
  }
  // The kernel takes any order, so a computed input keeps the one that it has.
  if (x->expr->kind == SY_EXPR_CALL && !x->expr->uniform && conv->dtype == sy_stored_dtype(x)) {
    sy_array_view stored = sy_temporary_as_read(c, x, conv->dtype);
    sy_emit_store(c, &stored, x->expr);
    x->expr = sy_expr_load(c, &stored);
  }
  int64_t strides[SY_MAX_RANK];
  sy_array_view in = sy_value_strided_view(c, x, conv->dtype, strides);
  arrange(strides, dims, conv->in_strides);
  return in.at;
}

// Emits the kernel's step. If the kernel adds the bias, this clears finish->bias.
static sy_expr *convolve_by_kernel(sy_compiler *c, const sy_node *node, sy_finish *finish) {
  sy_value *x = sy_operand(c, node, 0), *weight = sy_operand(c, node, 1);
  sy_conv *conv = SY_NEW(c, sy_conv, 1);
  conv->dtype = sy_factor_dtype(x, weight, node->type.dtype);
  describe_window(node, conv);
  sy_address in = take_input(c, node, conv);
  int64_t strides[SY_MAX_RANK];
  sy_array_view filters = sy_value_strided_view(c, weight, conv->dtype, strides);
  arrange(strides, node->attrs[SY_CONV_KERNEL_DIMS], conv->weight_strides);

  bool flexible = sy_is_kernel_dtype(conv->dtype) && sy_is_kernel_dtype(node->type.dtype);
  const sy_expr *bias = finish->bias ? finish->bias->expr : NULL;
  conv->has_bias = bias && flexible && is_channel_bias(node, bias);
  conv->bias_dtype = conv->has_bias ? bias->dtype : conv->dtype;
  sy_address bias_at = conv->has_bias ? bias->view->at : (sy_address){0};
  if (conv->has_bias) finish->bias = NULL;
  const sy_array_view *destination = finish->bias ? NULL : finish->destination;
  conv->out_dtype =
      flexible && !finish->bias ? (destination ? destination->dtype : node->type.dtype) : sy_compute_dtype(conv->dtype);
  bool in_destination = destination && destination->dtype == conv->out_dtype &&
                        sy_layout_fit(&destination->layout, sy_dims(node), strides);
  sy_array_view out = in_destination ? *destination : sy_temporary(c, conv->out_dtype, sy_type_count(&node->type));
  const sy_layout *order = sy_fact_of(c, node)->order;
  if (!in_destination && order && sy_layout_fit(order, sy_dims(node), strides)) out.layout = *order;
  sy_layout_fit(&out.layout, sy_dims(node), strides);
  arrange(strides, node->attrs[SY_CONV_OUTPUT_DIMS], conv->out_strides);

  double products =
      (double)sy_type_count(&node->type) * (double)sy_type_count(&weight->type) / (double)conv->out_channels;
  sy_draft_step *step = sy_emit_product(c, sy_conv_prepare(&c->arena, c->machine, conv), 0.04 * products);
  step->operands[SY_PRODUCT_OUT] = out.at;
  step->operands[SY_PRODUCT_LEFT] = in;
  step->operands[SY_PRODUCT_RIGHT] = filters.at;
  step->operands[SY_PRODUCT_BIAS] = bias_at;
  if (sy_is_kernel_dtype(conv->dtype))
    sy_offer_epilogue(c, step, (sy_epilogue_hook){sy_run_product_into, conv->out_dtype, step->product->line});
  sy_expr *result = sy_expr_load(c, &out);
  return flexible ? result : sy_expr_as(c, result, node->type.dtype);
}

static bool suits_kernel(const sy_node *node) {
  if (!sy_is_float(node->type.dtype) || node->type.rank > 2 + SY_CONV_SPATIAL_DIMS ||
      sy_attr(node, SY_CONV_BATCH_GROUPS) != 1) {
    return false;
  }
  sy_conv conv = {.dtype = node->args[0]->type.dtype == SY_F64 ? SY_F64 : node->type.dtype};
  describe_window(node, &conv);
  return !sy_has_few_windows(node) || sy_conv_correlates(&conv);
}

sy_expr *sy_lower_convolution(sy_compiler *c, const sy_node *node, sy_finish finish) {
  sy_expr *result;
  if (!sy_operand(c, node, 0)->expr || !sy_operand(c, node, 1)->expr) {
    result = sy_expr_int(c, node->type.dtype, 0);
  } else if (suits_kernel(node)) {
    result = convolve_by_kernel(c, node, &finish);
  } else {
    result = sy_convolve_by_im2col(c, node);
  }
  return finish.bias ? sy_expr_arithmetic(c, SY_OP_ADD, result, finish.bias->expr) : result;
}

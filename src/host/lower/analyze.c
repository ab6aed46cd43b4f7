// The backward pass. It decides which nodes stay lazy, where and in what order each array should be written, and which
// products take a bias.
//
// A temporary takes the order that a result wants, or that the first norm, attention or matmul to read it wants. That
// wish is traced back through pointwise ops, reshapes, transposes, concatenations and broadcasts. A convolution reads
// any order and prefers channels last, and a group norm keeps either. So a convolution that feeds a transformer block
// needs no transposing copy.
#include "base/map.h"
#include "host/core/signatures.h"
#include "host/lower/dequantize.h"
#include "host/lower/lower.h"
#include "host/lower/ops.h"
#include "ir/core/composites.h"

static bool narrows(const sy_node *node) {
  return node->op == SY_OP_CONVERT && sy_dtype_bytes(node->type.dtype) < sy_dtype_bytes(node->args[0]->type.dtype);
}

static void add_consumer(sy_fact *fact, uint64_t consumer) {
  if (fact->nconsumers > SY_MOST_CONSUMERS) return;
  for (int i = 0; i < fact->nconsumers; i++) {
    if (fact->consumers[i] == consumer) return;
  }
  if (fact->nconsumers < SY_MOST_CONSUMERS) fact->consumers[fact->nconsumers] = consumer;
  fact->nconsumers++;
}

static bool is_costly(const sy_compiler *c, const sy_node *node) {
  const sy_fused_kernel kernel = node->op == SY_OP_COMPOSITE ? sy_kernel_of(node) : SY_NO_KERNEL;
  if (sy_ops[node->op].traits & SY_CONTRACTS || kernel == SY_KERNEL_INT8_LINEAR || kernel == SY_KERNEL_GGUF_LINEAR)
    return true;
  bool pointwise = sy_is_pointwise(node);
  if (pointwise && (node->op == SY_OP_COMPOSITE || sy_op_cost(node->op, node->type.dtype) > 1)) return true;
  // The operand of a broadcast is stored if it is costly, so a broadcast is cheap.
  bool lazy = pointwise || node->op == SY_OP_RESHAPE || (sy_is_view_op(node) && node->op != SY_OP_BROADCAST);
  for (int i = 0; i < node->nargs && lazy; i++) {
    if (sy_fact_of(c, node->args[i])->costly) return true;
  }
  return false;
}

// Hands the node's consumers on to its operands. A lazy expression is computed again by each loop that reads it, and
// for each view through which one loop reads it. A cheap one may be computed SY_MOST_CONSUMERS times before a pass over
// memory is faster. A costly one is computed once.
static void pass_consumers(sy_compiler *c, const sy_node *node) {
  sy_fact *fact = sy_fact_of(c, node);
  bool moves = sy_is_view_op(node);
  bool free_of_cost = moves || node->op == SY_OP_RESHAPE || (node->op == SY_OP_CONVERT && !narrows(node));
  bool lazy = free_of_cost || sy_is_pointwise(node);
  fact->shared = lazy && !free_of_cost && fact->nconsumers > (fact->costly ? 1 : SY_MOST_CONSUMERS);
  for (int i = 0; i < node->nargs; i++) {
    sy_fact *operand = sy_fact_of(c, node->args[i]);
    if (!lazy || fact->shared) {
      add_consumer(operand, (uint64_t)node->id);
    } else if (fact->nconsumers > SY_MOST_CONSUMERS) {
      operand->nconsumers = fact->nconsumers;
    } else {
      for (int k = 0; k < fact->nconsumers; k++) {
        add_consumer(operand, moves ? sy_hash(&node->id, sizeof node->id, fact->consumers[k]) : fact->consumers[k]);
      }
    }
  }
}

static void find_product(sy_compiler *c, const sy_node *add) {
  sy_fact *fact = sy_fact_of(c, add);
  for (int side = 0; side < 2 && !fact->product; side++) {
    const sy_node *source = add->args[side];
    while (source->op == SY_OP_RESHAPE && sy_fact_of(c, source)->uses == 1) source = source->args[0];
    if (!(sy_ops[source->op].traits & SY_CONTRACTS) || sy_fact_of(c, source)->uses != 1) continue;
    fact->product = source;
    fact->bias = add->args[1 - side];
    for (const sy_node *node = add; node != source;) {
      node = node->args[node == add ? side : 0];
      sy_fact_of(c, node)->absorbed = true;
    }
  }
}

static const sy_array_view *keep(sy_compiler *c, sy_array_view view) {
  return memcpy(SY_NEW(c, sy_array_view, 1), &view, sizeof view);
}

// Asks that the node be computed straight into a part of its user's destination. That memory may be overwritten once
// the user has run, so only a node with no other user takes it.
static void offer_destination(sy_compiler *c, const sy_node *node, const sy_array_view *destination,
                              const sy_move *move) {
  if (!destination || sy_fact_of(c, node)->uses != 1 || sy_type_count(&node->type) == 0) return;
  sy_array_view view = *destination;
  if (!move || sy_move_view(c, &view, move)) sy_fact_of(c, node)->destination = move ? keep(c, view) : destination;
}

// Returns the node's destination, after replacing it by a temporary unless it has one stride for each dimension.
static const sy_array_view *strided_destination(sy_compiler *c, const sy_node *node) {
  sy_fact *fact = sy_fact_of(c, node);
  int64_t strides[SY_MAX_RANK];
  if (!fact->destination || !sy_layout_fit(&fact->destination->layout, sy_dims(node), strides)) {
    fact->destination = keep(c, sy_ordered_temporary(c, node));
  }
  return fact->destination;
}

static void pass_destination_to_parts(sy_compiler *c, const sy_node *node) {
  const sy_array_view *destination = strided_destination(c, node);
  int dim = (int)sy_attr(node, SY_DIM);
  int64_t start = 0;
  for (int i = 0; i < node->nargs; i++) {
    sy_move move = sy_move_slice(&node->type, dim, start, node->args[i]->type.dims[dim], 1);
    offer_destination(c, node->args[i], destination, &move);
    start += node->args[i]->type.dims[dim];
  }
}

static const sy_layout *row_major(sy_compiler *c, const sy_node *node) {
  sy_layout *layout = SY_NEW(c, sy_layout, 1);
  *layout = sy_layout_line(sy_type_count(&node->type), 1);
  return layout;
}

static void pass_through_transpose(sy_compiler *c, const sy_node *node) {
  const sy_fact *fact = sy_fact_of(c, node);
  int64_t inverse[SY_MAX_RANK];
  for (int d = 0; d < node->type.rank; d++) inverse[node->attrs[SY_DIMS].v[d]] = d;
  sy_move move = sy_move_transpose(&node->type, (sy_ints){node->type.rank, inverse});
  offer_destination(c, node->args[0], fact->destination, &move);
  if (!fact->order) return;
  sy_array_view view = {.dtype = node->type.dtype, .layout = *fact->order};
  if (sy_move_view(c, &view, &move)) sy_fact_of(c, node->args[0])->order = &keep(c, view)->layout;
}

// Whether the node's kernel wants operand i in row-major order.
static bool reads_rows(const sy_node *node, int i) {
  if (node->op != SY_OP_DOT)
    return node->op == SY_OP_COMPOSITE && !sy_is_pointwise(node) && strcmp(node->name, SY_COMPOSITE_TAPS) != 0;
  return i == 0 && sy_ints_contain(node->attrs[SY_DOT_LHS_CONTRACT], node->args[0]->type.rank - 1);
}

// A dense array for the node, whose dimensions lie in the order of their keys: the smallest is innermost.
static const sy_layout *ranked(sy_compiler *c, const sy_node *node, const int64_t *keys) {
  sy_layout *layout = SY_NEW(c, sy_layout, 1);
  for (int d = 0; d < node->type.rank; d++) {
    int64_t stride = 1;
    for (int other = 0; other < node->type.rank; other++) {
      if (keys[other] < keys[d] || (keys[other] == keys[d] && other > d)) stride *= node->type.dims[other];
    }
    sy_layout_push(layout, node->type.dims[d], stride);
  }
  return layout;
}

// With enough channels to fill vectors, a convolution that reads and writes along them transposes nothing.
static void want_channels_last(sy_compiler *c, const sy_node *conv) {
  enum { FEWEST_CHANNELS = 16 };
  const sy_node *image = conv->args[0];
  sy_ints dims = conv->attrs[SY_CONV_INPUT_DIMS];
  int64_t channels = image->type.dims[dims.v[1]], groups = sy_attr(conv, SY_CONV_FEATURE_GROUPS);
  if (channels < FEWEST_CHANNELS || (groups != 1 && groups != channels) || sy_type_count(&image->type) == 0) return;
  if (sy_has_few_windows(conv)) return; // a weight's gradient, whose channels are the samples
  int64_t keys[SY_MAX_RANK] = {0};
  for (int i = 0; i < dims.n; i++) keys[dims.v[i]] = i == 1 ? 0 : dims.n - i;
  sy_fact_of(c, image)->order = ranked(c, image, keys);
}

// The operands of a concatenation or a broadcast keep their dimensions in the order that is wanted of it.
static void pass_order_to_parts(sy_compiler *c, const sy_node *node) {
  const sy_layout *order = sy_fact_of(c, node)->order;
  int64_t strides[SY_MAX_RANK], keys[SY_MAX_RANK] = {0};
  if (!order || sy_layout_is_dense(order) || !sy_layout_fit(order, sy_dims(node), strides)) return;
  for (int i = 0; i < node->nargs; i++) {
    const sy_node *part = node->args[i];
    for (int d = 0; d < part->type.rank; d++)
      keys[d] = strides[node->op == SY_OP_BROADCAST ? node->attrs[SY_DIMS].v[d] : d];
    if (sy_type_count(&part->type) > 0) sy_fact_of(c, part)->order = ranked(c, part, keys);
  }
}

// The group norm's kernel takes channels first or last, and writes in the order in which it reads.
static void pass_order_through_group_norm(sy_compiler *c, const sy_node *node) {
  const sy_layout *order = sy_fact_of(c, node->results[0])->order,
                  *channels_last = ranked(c, node, (int64_t[SY_MAX_RANK]){2, 0, 1});
  if (order && sy_layout_equal(order, channels_last)) sy_fact_of(c, node->args[0])->order = order;
}

// Hands the wanted order on to the operands. The wish of a value's earliest user wins, since that user brings the value
// into memory.
static void pass_order(sy_compiler *c, const sy_node *node) {
  const sy_layout *order = sy_fact_of(c, node)->order;
  bool keeps_order = order && (node->op == SY_OP_RESHAPE || sy_is_pointwise(node));
  for (int i = 0; i < node->nargs; i++) {
    const sy_node *operand = node->args[i];
    if (reads_rows(node, i)) sy_fact_of(c, operand)->order = row_major(c, operand);
    if (keeps_order && sy_type_count(&operand->type) == sy_type_count(&node->type))
      sy_fact_of(c, operand)->order = order;
  }
  if (node->op == SY_OP_CONVOLUTION) want_channels_last(c, node);
  if (node->op == SY_OP_CONCATENATE || node->op == SY_OP_BROADCAST) pass_order_to_parts(c, node);
  if (node->op == SY_OP_COMPOSITE && !strcmp(node->name, SY_COMPOSITE_GROUP_NORM))
    pass_order_through_group_norm(c, node);
}

// The result starts as a copy of the operand, in a dense array.
static void update_in_place(sy_compiler *c, const sy_node *result, const sy_node *operand) {
  sy_fact *fact = sy_fact_of(c, result);
  fact->destination = keep(c, sy_dense_destination(c, result));
  offer_destination(c, operand, fact->destination, NULL);
}

static void pass_destination_to_carried(sy_compiler *c, const sy_node *node) {
  const int *carried = sy_carried_operands(c, node);
  for (int i = 0; i < node->nresults; i++) {
    if (carried[i] >= 0) update_in_place(c, node->results[i], node->args[carried[i]]);
  }
}

static void pass_destination(sy_compiler *c, const sy_node *node) {
  sy_fact *fact = sy_fact_of(c, node);
  switch (node->op) {
  case SY_OP_RESHAPE: offer_destination(c, node->args[0], fact->destination, NULL); break;
  case SY_OP_TRANSPOSE: pass_through_transpose(c, node); break;
  case SY_OP_CONCATENATE:
    if (!fact->absorbed) pass_destination_to_parts(c, node);
    break;
  case SY_OP_PAD: strided_destination(c, node); break;
  case SY_OP_DYNAMIC_UPDATE_SLICE: offer_destination(c, node->args[0], strided_destination(c, node), NULL); break;
  case SY_OP_SCATTER:
    for (int i = 0; i < node->nresults; i++) update_in_place(c, node->results[i], node->args[i]);
    break;
  case SY_OP_WHILE:
  case SY_OP_CASE: pass_destination_to_carried(c, node); break;
  case SY_OP_CONVERT:
    if (narrows(node) && node->args[0]->type.dtype == SY_F32 && sy_is_kernel_dtype(node->type.dtype)) {
      offer_destination(c, node->args[0], strided_destination(c, node), NULL);
    }
    break;
  default: break;
  }
}

static void count_uses(sy_compiler *c, const sy_node *node) {
  sy_stored_weight weight;
  bool dequantized = sy_find_stored_weight(node, &weight);
  for (int i = 0; i < node->nargs - dequantized; i++) {
    sy_fact *operand = sy_fact_of(c, node->args[i]);
    operand->uses++;
    if (!operand->last_user) operand->last_user = node->id;
  }
  for (int i = 0; dequantized && i < weight.nsources; i++) sy_fact_of(c, weight.sources[i].node)->uses++;
}

void sy_analyze(sy_compiler *c, const sy_func *func, const sy_array_view *results) {
  c->facts = SY_NEW(c, sy_fact, func->nnodes);
  bool *returned = SY_NEW(c, bool, func->nnodes);
  for (int i = func->nresults - 1; i >= 0; i--) {
    returned[func->results[i]->id] = true;
    sy_fact *fact = sy_fact_of(c, func->results[i]);
    fact->uses++;
    fact->destination = &results[i];
  }
  for (int id = 0; id < func->nnodes; id++) c->facts[id].costly = is_costly(c, func->nodes[id]);
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id];
    c->facts[id].live = c->facts[id].uses > 0 || sy_has_side_effect(node);
    if (c->facts[id].live) count_uses(c, node);
  }
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id];
    sy_fact *fact = &c->facts[id];
    if (!fact->live || sy_is_empty(node)) continue;
    // A result is stored as soon as it is known, and its other users load it.
    if (returned[id]) {
      fact->nconsumers = 0;
      fact->order = row_major(c, node);
      add_consumer(fact, (uint64_t)id);
    }
    pass_consumers(c, node);
    pass_order(c, node);
    pass_destination(c, node);
    if (node->op == SY_OP_GATHER || node->op == SY_OP_SCATTER) sy_analyze_indices(c, node);
    if (node->op == SY_OP_ADD && sy_is_kernel_dtype(node->type.dtype)) find_product(c, node);
    bool multiplies = fact->product || (sy_ops[node->op].traits & SY_CONTRACTS);
    if (multiplies && !fact->destination && fact->order && sy_is_kernel_dtype(node->type.dtype))
      strided_destination(c, node);
  }
}

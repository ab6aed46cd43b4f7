#include "host/lower/lower.h"

#include "host/fusion/pointwise.h"
#include "host/lower/ops.h"

static sy_expr *lower_iota(sy_compiler *c, const sy_node *node) {
  int dim = (int)sy_attr(node, SY_DIM);
  sy_array_view offsets = {.dtype = SY_U8};
  for (int d = 0; d < node->type.rank; d++) sy_layout_push(&offsets.layout, node->type.dims[d], d == dim);
  sy_dtype dtype = node->type.dtype;
  bool wide = node->type.dims[dim] > INT32_MAX || sy_dtype_bytes(dtype) > 4;
  if (dtype == (wide ? SY_U64 : SY_U32)) return sy_expr_iota(c, &offsets, dtype);
  return sy_expr_as(c, sy_expr_iota(c, &offsets, wide ? SY_I64 : SY_I32), dtype);
}

static sy_expr *lower_product(sy_compiler *c, const sy_node *node, sy_finish finish) {
  sy_require_real(c, node);
  c->node = node;
  return node->op == SY_OP_DOT ? sy_lower_dot(c, node, finish) : sy_lower_convolution(c, node, finish);
}

static sy_expr *lower_pointwise(sy_compiler *c, const sy_node *node) {
  const sy_fact *fact = sy_fact_of(c, node);
  if (fact->product) return lower_product(c, fact->product, (sy_finish){fact->destination, sy_value_of(c, fact->bias)});
  sy_expr *args[3] = {0};
  for (int i = 0; i < node->nargs; i++) args[i] = sy_operand(c, node, i)->expr;
  return sy_expr_op(c, node, args);
}

// A bitcast that changes the width reads the same dense bytes as another type.
static sy_expr *reinterpret(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0);
  sy_array_view view = sy_value_dense_view(c, x, x->type.dtype);
  if (view.at.shifts || view.at.offset % sy_dtype_bytes(node->type.dtype)) view = sy_materialize(c, x, x->type.dtype);
  view.dtype = node->type.dtype;
  view.layout = sy_layout_line(sy_type_count(&node->type), 1);
  return sy_expr_load(c, &view);
}

static void lower_node(sy_compiler *c, const sy_node *node, const sy_array_view *params) {
  sy_fact *fact = sy_fact_of(c, node);
  sy_expr **expr = &fact->value.expr;
  if (sy_is_pointwise(node)) {
    *expr = lower_pointwise(c, node);
    return;
  }
  if (sy_ops[node->op].traits & SY_COLLECTIVE) {
    *expr = sy_lower_collective(c, node);
    return;
  }
  switch (node->op) {
  case SY_OP_PARAMETER: *expr = sy_expr_load(c, &params[sy_attr(node, SY_INDEX)]); break;
  case SY_OP_RESULT: break;
  case SY_OP_CONSTANT:
    *expr = sy_expr_constant(c, node->type.dtype, node->splat ? 1 : sy_type_count(&node->type), node->data);
    break;
  case SY_OP_IOTA: *expr = lower_iota(c, node); break;
  case SY_OP_BITCAST: *expr = reinterpret(c, node); break;
  case SY_OP_RESHAPE: *expr = sy_operand(c, node, 0)->expr; break;
  case SY_OP_PAD: sy_lower_pad(c, node); break;
  case SY_OP_CONCATENATE: sy_lower_concatenate(c, node); break;
  case SY_OP_DYNAMIC_UPDATE_SLICE: sy_lower_update(c, node); break;
  case SY_OP_GATHER: sy_lower_gather(c, node); break;
  case SY_OP_SCATTER: sy_lower_scatter(c, node); break;
  case SY_OP_REDUCE: sy_lower_reduce(c, node); break;
  case SY_OP_REDUCE_WINDOW: sy_lower_reduce_window(c, node); break;
  case SY_OP_SORT: sy_lower_sort(c, node); break;
  case SY_OP_REAL:
  case SY_OP_IMAG: sy_lower_part(c, node); break;
  case SY_OP_COMPLEX: sy_lower_pair(c, node); break;
  case SY_OP_FFT: sy_lower_fft(c, node); break;
  case SY_OP_CHOLESKY:
  case SY_OP_TRIANGULAR_SOLVE: sy_lower_triangular(c, node); break;
  case SY_OP_DOT:
  case SY_OP_CONVOLUTION: *expr = lower_product(c, node, (sy_finish){fact->destination, NULL}); break;
  case SY_OP_WHILE:
  case SY_OP_CASE: sy_lower_control(c, node); break;
  case SY_OP_MANUAL: sy_lower_manual(c, node); break;
  case SY_OP_COMPOSITE: (sy_has_side_effect(node) ? sy_lower_callback : sy_lower_composite)(c, node); break;
  default:
    if (!sy_is_view_op(node))
      sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "the host plugin has no %s", sy_op_label(node)));
    sy_lower_move(c, node);
  }
}

static void store_value(sy_compiler *c, const sy_node *node, const sy_array_view *view) {
  sy_value *value = sy_value_of(c, node);
  sy_emit_store(c, view, value->expr);
  // A plain view goes on reading what it read before, unless that is about to be overwritten.
  bool plain = value->expr->kind == SY_EXPR_LOAD && value->expr->dtype == view->dtype;
  if (!value->expr->uniform && (!plain || value->expr->view->at.allocation->alias)) sy_set_loaded(c, node, view);
}

void sy_lower(sy_compiler *c, const sy_func *func, const sy_array_view *params, const sy_array_view *results) {
  // For each node, a linked list of the function's results that return it. An entry is a result's index plus one.
  int *first_result = SY_NEW(c, int, func->nnodes);
  int *next_result = SY_NEW(c, int, func->nresults);
  for (int i = func->nresults - 1; i >= 0; i--) {
    next_result[i] = first_result[func->results[i]->id];
    first_result[func->results[i]->id] = i + 1;
  }
  for (int id = 0; id < func->nnodes; id++) c->facts[id].value.type = func->nodes[id]->type;
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    sy_fact *fact = &c->facts[id];
    if (!fact->live || fact->absorbed || sy_is_empty(node)) continue;
    c->node = node;
    lower_node(c, node, params);
    if (!fact->value.expr) continue; // it has several results, or only a side effect
    for (int i = first_result[id]; i; i = next_result[i - 1]) store_value(c, node, &results[i - 1]);
    if (fact->shared && fact->value.expr->kind == SY_EXPR_CALL && !fact->value.expr->uniform) {
      sy_array_view view =
          fact->order ? sy_ordered_temporary(c, node) : sy_temporary_as_read(c, &fact->value, node->type.dtype);
      store_value(c, node, &view);
    }
    sy_limit_size(c, &fact->value, SY_LARGEST_EXPRESSION);
  }
}

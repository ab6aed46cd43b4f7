#include "host/fusion/value.h"

sy_value sy_value_reshape(const sy_value *x, sy_ints dims) {
  return (sy_value){sy_type_of(x->type.dtype, dims), x->expr};
}

sy_value sy_value_load(sy_compiler *c, const sy_type *type, const sy_array_view *view) {
  return (sy_value){*type, sy_expr_load(c, view)};
}

sy_move sy_move_none(const sy_type *from) {
  sy_move move = {.from = *from, .rank = from->rank};
  for (int d = 0; d < from->rank; d++) move.picks[d] = (sy_pick){.dim = d, .size = from->dims[d], .step = 1};
  return move;
}

sy_move sy_move_transpose(const sy_type *from, sy_ints permutation) {
  sy_move move = {.from = *from, .rank = permutation.n};
  for (int d = 0; d < permutation.n; d++) {
    move.picks[d] = (sy_pick){.dim = (int)permutation.v[d], .size = from->dims[permutation.v[d]], .step = 1};
  }
  return move;
}

sy_move sy_move_slice(const sy_type *from, int dim, int64_t start, int64_t size, int64_t step) {
  sy_move move = sy_move_none(from);
  move.picks[dim] = (sy_pick){.dim = dim, .start = start, .size = size, .step = step};
  return move;
}

static bool shift_view(sy_compiler *c, sy_array_view *view, const sy_layout *part, const sy_pick *pick) {
  if (part->n != 1 || !view->at.allocation) return false;
  sy_dynamic_offset *shift = SY_NEW(c, sy_dynamic_offset, 1);
  *shift = (sy_dynamic_offset){pick->index->at, pick->index->dtype, part->sizes[0] - pick->size,
                               part->strides[0] * sy_dtype_bytes(view->dtype), view->at.shifts};
  view->at.shifts = shift;
  return true;
}

bool sy_move_view(sy_compiler *c, sy_array_view *view, const sy_move *move) {
  sy_layout parts[SY_MAX_RANK];
  if (!sy_layout_split(&view->layout, sy_type_dims(&move->from), parts)) return false;
  view->layout.n = 0;
  int64_t offset = 0;
  for (const sy_pick *pick = move->picks; pick < move->picks + move->rank; pick++) {
    if (pick->dim < 0) {
      if (!sy_layout_push(&view->layout, pick->size, 0)) return false;
      continue;
    }
    sy_layout *part = &parts[pick->dim];
    if (pick->index && !shift_view(c, view, part, pick)) return false;
    bool whole = pick->step == 1 && pick->size == move->from.dims[pick->dim];
    if (!whole && !sy_layout_narrow(part, pick->start, pick->size, pick->step, &offset)) return false;
    if (!sy_layout_append(&view->layout, part)) return false;
  }
  view->at.offset += offset * sy_dtype_bytes(view->dtype);
  return true;
}

// Applies the move to each load of the expression. Returns NULL if the layout of a load cannot express it.
static sy_expr *move_expr(sy_compiler *c, sy_expr *root, const sy_move *move) {
  if (root->uniform) return root;
  sy_exprs nodes = sy_expr_nodes(c, 1, &root);
  sy_expr **moved = SY_NEW(c, sy_expr *, nodes.n);
  for (int i = 0; i < nodes.n; i++) {
    sy_expr *x = nodes.v[i];
    if (x->uniform) {
      moved[i] = x;
    } else if (x->kind == SY_EXPR_CALL) {
      sy_expr *args[3];
      for (int k = 0; k < x->nargs; k++) args[k] = moved[x->args[k]->index];
      moved[i] = sy_expr_call(c, x->fn, x->dtype, x->nargs, args);
      moved[i]->cost = x->cost;
      moved[i]->rounds_to_bf16 = x->rounds_to_bf16;
    } else {
      sy_array_view view = *x->view;
      if (!sy_move_view(c, &view, move)) return NULL;
      moved[i] = x->kind == SY_EXPR_LOAD ? sy_expr_load(c, &view) : sy_expr_iota(c, &view, x->dtype);
    }
  }
  moved[nodes.n - 1]->size = nodes.n;
  return moved[nodes.n - 1];
}

sy_value sy_value_move(sy_compiler *c, sy_value *x, const sy_move *move) {
  sy_value result = {.type = {.dtype = x->type.dtype, .rank = move->rank}};
  for (int d = 0; d < move->rank; d++) result.type.dims[d] = move->picks[d].size;
  if (!x->expr || sy_type_count(&result.type) == 0) return result;
  result.expr = move_expr(c, x->expr, move);
  if (!result.expr) {
    sy_array_view dense = sy_materialize(c, x, sy_stored_dtype(x));
    result.expr = move_expr(c, sy_expr_load(c, &dense), move);
  }
  return result;
}

sy_dtype sy_stored_dtype(const sy_value *x) {
  return x->expr && x->type.dtype == SY_F32 ? x->expr->dtype : x->type.dtype;
}

sy_array_view sy_materialize(sy_compiler *c, sy_value *x, sy_dtype dtype) {
  sy_array_view view = sy_temporary(c, dtype, sy_type_count(&x->type));
  if (!x->expr) return view;
  sy_emit_store(c, &view, x->expr);
  if (dtype == x->type.dtype || dtype == sy_stored_dtype(x)) x->expr = sy_expr_load(c, &view);
  return view;
}

sy_array_view sy_temporary_as_read(sy_compiler *c, const sy_value *x, sy_dtype dtype) {
  sy_array_view view = sy_temporary(c, dtype, sy_type_count(&x->type));
  sy_exprs nodes = sy_expr_nodes(c, 1, &x->expr);
  for (int i = 0; i < nodes.n; i++) {
    const sy_expr *leaf = nodes.v[i];
    if (leaf->kind != SY_EXPR_LOAD || leaf->uniform || !sy_layout_is_permutation(&leaf->view->layout)) continue;
    if (sy_layout_fit(&leaf->view->layout, sy_type_dims(&x->type), (int64_t[SY_MAX_RANK]){0}))
      view.layout = leaf->view->layout;
    break;
  }
  return view;
}

static bool in_memory(const sy_value *x, sy_dtype dtype, sy_array_view *view) {
  if (!x->expr || x->expr->kind != SY_EXPR_LOAD || x->expr->dtype != dtype) return false;
  *view = *x->expr->view;
  if (x->expr->uniform) view->layout = sy_layout_line(sy_type_count(&x->type), 0);
  return true;
}

sy_array_view sy_value_view(sy_compiler *c, sy_value *x, sy_dtype dtype) {
  sy_array_view view;
  return in_memory(x, dtype, &view) ? view : sy_materialize(c, x, dtype);
}

sy_array_view sy_value_dense_view(sy_compiler *c, sy_value *x, sy_dtype dtype) {
  sy_array_view view;
  return in_memory(x, dtype, &view) && sy_layout_is_dense(&view.layout) ? view : sy_materialize(c, x, dtype);
}

sy_array_view sy_value_strided_view(sy_compiler *c, sy_value *x, sy_dtype dtype, int64_t *strides) {
  sy_array_view view;
  if (in_memory(x, dtype, &view) && sy_layout_fit(&view.layout, sy_type_dims(&x->type), strides)) return view;
  int64_t stride = 1;
  for (int d = x->type.rank - 1; d >= 0; d--) {
    strides[d] = stride;
    stride *= x->type.dims[d];
  }
  return sy_materialize(c, x, dtype);
}

void sy_limit_size(sy_compiler *c, sy_value *x, int limit) {
  if (x->expr->size > limit) x->expr->size = sy_expr_nodes(c, 1, &x->expr).n;
  if (x->expr->size <= limit) return;
  sy_array_view view =
      x->expr->uniform ? sy_temporary(c, x->expr->dtype, 1) : sy_temporary_as_read(c, x, sy_stored_dtype(x));
  sy_emit_store(c, &view, x->expr);
  x->expr = sy_expr_load(c, &view);
}

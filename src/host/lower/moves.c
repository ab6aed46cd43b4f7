// The ops that rearrange elements.
//
// Slices, transposes and broadcasts are views, and emit nothing. The parts of a concatenation, a pad or an update are
// computed straight into the result. Parts that already lie side by side, as they do after a split, are not copied.
#include "host/exec/index.h"
#include "host/lower/ops.h"

enum { MOST_JOINED_PARTS = 4 };

// The window that dynamic_slice reads and dynamic_update_slice writes, whose starts are the operands from `first` on.
static sy_move dynamic_window(sy_compiler *c, const sy_node *node, int first, const sy_type *window) {
  sy_move move = sy_move_none(&node->args[0]->type);
  for (int d = 0; d < move.rank; d++) {
    sy_pick *pick = &move.picks[d];
    int64_t limit = pick->size - window->dims[d];
    pick->size = window->dims[d];
    if (limit == 0) continue;
    sy_value *start = sy_operand(c, node, first + d);
    const char *known = sy_expr_scalar(start->expr);
    if (known) {
      pick->start = sy_clamp_index(sy_load_index(start->type.dtype, known), limit);
    } else {
      sy_array_view *index = SY_NEW(c, sy_array_view, 1);
      *index = sy_value_view(c, start, start->type.dtype);
      pick->index = index;
    }
  }
  return move;
}

static sy_move broadcast_move(const sy_node *node) {
  sy_move move = {.from = node->args[0]->type, .rank = node->type.rank};
  for (int d = 0; d < move.rank; d++) move.picks[d] = (sy_pick){.dim = -1, .size = node->type.dims[d], .step = 1};
  for (int d = 0; d < move.from.rank; d++) {
    if (move.from.dims[d] > 1) move.picks[node->attrs[SY_DIMS].v[d]].dim = d;
  }
  return move;
}

static sy_move move_of(sy_compiler *c, const sy_node *node) {
  const sy_type *from = &node->args[0]->type;
  if (node->op == SY_OP_BROADCAST) return broadcast_move(node);
  if (node->op == SY_OP_TRANSPOSE) return sy_move_transpose(from, node->attrs[SY_DIMS]);
  if (node->op == SY_OP_DYNAMIC_SLICE) return dynamic_window(c, node, 1, &node->type);
  sy_move move = sy_move_none(from);
  for (int d = 0; d < move.rank; d++) {
    sy_pick *pick = &move.picks[d];
    if (node->op == SY_OP_SLICE) {
      pick->start = node->attrs[SY_SLICE_START].v[d];
      pick->size = node->type.dims[d];
      pick->step = pick->size > 1 ? node->attrs[SY_SLICE_STRIDES].v[d] : 1;
    } else if (sy_ints_contain(node->attrs[SY_DIMS], d)) {
      pick->start = pick->size - 1;
      pick->step = -1;
    }
  }
  return move;
}

void sy_lower_move(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0);
  // What a broadcast would have computed many times over is computed once, unless it is one cheap op on one array.
  if (sy_type_count(&node->type) > sy_type_count(&x->type) && !x->expr->uniform) {
    sy_limit_size(c, x, x->expr->cost > 1 ? 1 : 2);
  }
  sy_move move = move_of(c, node);
  *sy_value_of(c, node) = sy_value_move(c, x, &move);
}

static sy_array_view part_of(sy_compiler *c, const sy_array_view *whole, const sy_move *move) {
  sy_array_view part = *whole;
  sy_move_view(c, &part, move);
  return part;
}

// Parts of one shape go in one loop if they are computed, since they often share most of their work, or if they are a
// pair that alternates element by element.
static bool parts_join(sy_compiler *c, const sy_node *node) {
  if (node->nargs > MOST_JOINED_PARTS) return false;
  int dim = (int)sy_attr(node, SY_DIM);
  bool alternate = node->nargs == 2 && sy_product(node->type.rank - dim, node->type.dims + dim) == 2;
  sy_expr *parts[MOST_JOINED_PARTS];
  for (int i = 0; i < node->nargs; i++) {
    parts[i] = sy_operand(c, node, i)->expr;
    if (!parts[i] || !sy_same_dims(&node->args[i]->type, &node->args[0]->type)) return false;
    if (!alternate && (parts[i]->kind != SY_EXPR_CALL || parts[i]->uniform)) return false;
  }
  return sy_expr_nodes(c, node->nargs, parts).n <= 2 * SY_LARGEST_EXPRESSION;
}

// Whether the parts already lie as those of one dense array do, as after a split. If so, *whole is that array.
static bool parts_adjoin(sy_compiler *c, const sy_node *node, sy_array_view *whole) {
  int dim = (int)sy_attr(node, SY_DIM);
  int64_t start = 0;
  for (int i = 0; i < node->nargs; i++) {
    const sy_value *part = sy_operand(c, node, i);
    if (!part->expr || part->expr->kind != SY_EXPR_LOAD) return false;
    const sy_array_view *found = part->expr->view;
    if (i == 0) *whole = (sy_array_view){found->at, found->dtype, sy_layout_line(sy_type_count(&node->type), 1)};
    sy_move move = sy_move_slice(&node->type, dim, start, part->type.dims[dim], 1);
    sy_array_view place = part_of(c, whole, &move);
    if (found->at.allocation != place.at.allocation || found->dtype != place.dtype ||
        !sy_same_offset(&found->at, &place.at) || !sy_layout_equal(&found->layout, &place.layout)) {
      return false;
    }
    start += part->type.dims[dim];
  }
  return true;
}

void sy_lower_concatenate(sy_compiler *c, const sy_node *node) {
  sy_array_view whole;
  if (parts_adjoin(c, node, &whole)) {
    sy_set_loaded(c, node, &whole);
    return;
  }
  const sy_array_view *destination = sy_fact_of(c, node)->destination;
  int dim = (int)sy_attr(node, SY_DIM);
  bool join = parts_join(c, node);
  sy_array_view places[MOST_JOINED_PARTS];
  sy_expr *parts[MOST_JOINED_PARTS];
  int64_t start = 0;
  for (int i = 0; i < node->nargs; i++) {
    const sy_value *part = sy_operand(c, node, i);
    if (!part->expr) continue;
    sy_move move = sy_move_slice(&node->type, dim, start, part->type.dims[dim], 1);
    sy_array_view place = part_of(c, destination, &move);
    start += part->type.dims[dim];
    if (join) {
      places[i] = place;
      parts[i] = part->expr;
    } else {
      sy_emit_store(c, &place, part->expr);
    }
  }
  const bool multiplied = join && node->nargs == 2 && sy_store_complex_product(c, places, parts);
  if (join && !multiplied) sy_emit_stores(c, node->nargs, places, parts);
  sy_set_loaded(c, node, destination);
}

// Fills all of `to` but the box that `inside` picks, which has no gaps.
static void fill_borders(sy_compiler *c, const sy_array_view *to, const sy_move *inside, sy_expr *filler) {
  sy_move border = sy_move_none(&inside->from);
  for (int d = 0; d < inside->rank; d++) {
    int64_t end = inside->picks[d].start + inside->picks[d].size;
    int64_t spans[2][2] = {{0, inside->picks[d].start}, {end, inside->from.dims[d] - end}};
    for (int side = 0; side < 2; side++) {
      if (spans[side][1] == 0) continue;
      border.picks[d] = (sy_pick){.dim = d, .start = spans[side][0], .size = spans[side][1], .step = 1};
      sy_array_view place = part_of(c, to, &border);
      sy_emit_store(c, &place, filler);
    }
    border.picks[d] = inside->picks[d];
  }
}

sy_value sy_padded(sy_compiler *c, sy_value *x, sy_expr *filler, const sy_padding *padding, const sy_array_view *to) {
  sy_type type = x->type;
  sy_move crop = sy_move_none(&x->type), inside = crop;
  bool gaps = false, shows = true;
  for (int d = 0; d < type.rank; d++) {
    int64_t size = x->type.dims[d], low = padding->low[d], step = size > 1 ? padding->interior[d] + 1 : 1;
    type.dims[d] = low + (size ? (size - 1) * step + 1 : 0) + padding->high[d];
    int64_t first = sy_ceil_div(sy_max64(0, -low), step);
    int64_t count = sy_min64(size, sy_ceil_div(sy_max64(0, type.dims[d] - low), step)) - first;
    crop.picks[d] = (sy_pick){.dim = d, .start = first, .size = count, .step = 1};
    inside.picks[d] = (sy_pick){.dim = d, .start = low + first * step, .size = count, .step = step};
    gaps |= step > 1;
    shows &= count > 0;
  }
  if (!shows) return (sy_value){type, filler};
  inside.from = type;
  sy_value kept = sy_value_move(c, x, &crop);
  if (sy_same_dims(&kept.type, &type)) return kept;
  sy_array_view whole = to ? *to : sy_temporary(c, type.dtype, sy_type_count(&type));
  if (gaps) {
    sy_emit_store(c, &whole, filler);
  } else {
    fill_borders(c, &whole, &inside, filler);
  }
  sy_array_view place = part_of(c, &whole, &inside);
  sy_emit_store(c, &place, kept.expr);
  return sy_value_load(c, &type, &whole);
}

void sy_lower_pad(sy_compiler *c, const sy_node *node) {
  sy_padding padding = {0};
  for (int d = 0; d < node->type.rank; d++) {
    padding.low[d] = node->attrs[SY_PAD_LOW].v[d];
    padding.high[d] = node->attrs[SY_PAD_HIGH].v[d];
    padding.interior[d] = node->attrs[SY_PAD_INTERIOR].v[d];
  }
  sy_fact *fact = sy_fact_of(c, node);
  fact->value = sy_padded(c, sy_operand(c, node, 0), sy_operand(c, node, 1)->expr, &padding, fact->destination);
}

// Whether x reads the array that `place` may become part of, at other positions than it is written to.
static bool reads_elsewhere(sy_compiler *c, sy_expr *x, const sy_array_view *place, const sy_expr *old) {
  const sy_allocation *source = old->kind == SY_EXPR_LOAD && !old->uniform ? old->view->at.allocation : NULL;
  sy_exprs nodes = sy_expr_nodes(c, 1, &x);
  for (int i = 0; i < nodes.n; i++) {
    const sy_array_view *view = nodes.v[i]->view;
    if (nodes.v[i]->kind != SY_EXPR_LOAD) continue;
    if (view->at.allocation != place->at.allocation->alias && view->at.allocation != source) continue;
    if (sy_dtype_bytes(view->dtype) != sy_dtype_bytes(place->dtype)) return true;
    if (!sy_same_offset(&view->at, &place->at) || !sy_layout_equal(&view->layout, &place->layout)) return true;
  }
  return false;
}

void sy_lower_update(sy_compiler *c, const sy_node *node) {
  const sy_array_view *destination = sy_fact_of(c, node)->destination;
  sy_value *update = sy_operand(c, node, 1);
  if (sy_same_dims(&update->type, &node->type)) {
    sy_value_of(c, node)->expr = update->expr;
    return;
  }
  sy_expr *old = sy_operand(c, node, 0)->expr;
  sy_start_update(c, node, destination, old);
  if (update->expr) {
    sy_move window = dynamic_window(c, node, 2, &update->type);
    sy_array_view place = part_of(c, destination, &window);
    if (reads_elsewhere(c, update->expr, &place, old)) sy_materialize(c, update, sy_stored_dtype(update));
    sy_emit_store(c, &place, update->expr);
  }
  sy_set_loaded(c, node, destination);
}

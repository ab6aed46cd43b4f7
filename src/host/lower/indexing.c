// gather and scatter, as walks over their indices.
#include "host/exec/ops/indexing.h"
#include "host/exec/index.h"
#include "host/fusion/region.h"
#include "host/lower/ops.h"

// The two ops list their dimension numbers in the same order.
_Static_assert((int)SY_GATHER_INDEX_VECTOR_DIM == (int)SY_SCATTER_INDEX_VECTOR_DIM, "shared attribute places");

static sy_array_view plan_indices(sy_compiler *c, const sy_node *node, int operand, const int64_t *operand_strides,
                                  sy_index_walk *w) {
  sy_value *indices = sy_operand(c, node, operand);
  int64_t strides[SY_MAX_RANK];
  sy_array_view view = sy_value_strided_view(c, indices, indices->type.dtype, strides);
  int64_t vector_dim = sy_attr(node, SY_GATHER_INDEX_VECTOR_DIM);
  w->index_dtype = view.dtype;
  w->index_bytes = sy_dtype_bytes(view.dtype);
  w->component_stride = vector_dim < indices->type.rank ? strides[vector_dim] : 0;
  sy_ints batching = node->attrs[SY_GATHER_INDICES_BATCHING];
  for (int d = 0; d < indices->type.rank; d++) {
    if (d == vector_dim) continue;
    for (int k = 0; k < batching.n; k++) {
      if (batching.v[k] == d)
        w->operand_strides[w->rank] = operand_strides[node->attrs[SY_GATHER_OPERAND_BATCHING].v[k]];
    }
    w->sizes[w->rank] = indices->type.dims[d];
    w->index_strides[w->rank++] = strides[d];
  }
  return view;
}

// Adds a dimension to the walk, in the order of the other array. Along it, the index stays the same.
static void walk_along(sy_index_walk *w, int place, int64_t size, int64_t operand_stride, int64_t other_stride) {
  int64_t *const lists[] = {w->sizes, w->index_strides, w->operand_strides, w->other_strides};
  const int64_t values[] = {size, 0, operand_stride, other_stride};
  for (int k = 0; k < SY_COUNT(lists); k++) {
    memmove(lists[k] + place + 1, lists[k] + place, (size_t)(w->rank - place) * sizeof(int64_t));
    lists[k][place] = values[k];
  }
  w->rank++;
}

// Merges the dimensions of the walk that continue each other, so that its rows are long.
static void simplify_walk(sy_index_walk *w) {
  int64_t *const strides[] = {w->index_strides, w->operand_strides, w->other_strides};
  int rank = 0;
  for (int d = 0; d < w->rank; d++) {
    if (w->sizes[d] == 1) continue;
    bool continues = rank > 0;
    for (int k = 0; k < SY_COUNT(strides) && continues; k++)
      continues = strides[k][rank - 1] == w->sizes[d] * strides[k][d];
    w->sizes[rank - continues] = w->sizes[d] * (continues ? w->sizes[rank - 1] : 1);
    rank += !continues;
    for (int k = 0; k < SY_COUNT(strides); k++) strides[k][rank - 1] = strides[k][d];
  }
  if (rank == 0) w->sizes[rank++] = 1;
  w->rank = rank;
  w->count = sy_product(w->rank, w->sizes);
}

// `other` is dense. A dimension of the window that lies outside many indices in it, as the rows do when columns are
// picked, is walked over instead, so that both arrays are passed through once. The rest of the window is described as a
// copy from the operand.
static void plan_window(const sy_node *node, const int64_t *operand_strides, const sy_type *other, sy_index_walk *w) {
  const sy_type *operand = &node->args[0]->type;
  int64_t extents[SY_MAX_RANK];
  for (int d = 0; d < operand->rank; d++) extents[d] = 1;
  enum { MANY_INDICES = 8 };
  sy_ints map = node->attrs[SY_GATHER_INDEX_MAP];
  int dim = 0, batch = 0;
  for (int d = 0; d < other->rank; d++) {
    int64_t stride = sy_product(other->rank - d - 1, other->dims + d + 1);
    if (!sy_ints_contain(node->attrs[SY_GATHER_OFFSET_DIMS], d)) {
      w->other_strides[batch++] = stride;
      continue;
    }
    while (sy_ints_contain(node->attrs[SY_GATHER_COLLAPSED_DIMS], dim) ||
           sy_ints_contain(node->attrs[SY_GATHER_OPERAND_BATCHING], dim)) {
      dim++;
    }
    extents[dim] = other->dims[d];
    if (sy_product(w->rank - batch, w->sizes + batch) >= MANY_INDICES && !sy_ints_contain(map, dim)) {
      walk_along(w, batch++, other->dims[d], operand_strides[dim++], stride);
      continue;
    }
    w->window.sizes[w->window.rank] = other->dims[d];
    w->window.from_strides[w->window.rank] = operand_strides[dim++];
    w->window.to_strides[w->window.rank++] = stride;
  }
  simplify_walk(w);
  w->ncomponents = map.n;
  for (int k = 0; k < map.n; k++) {
    w->limits[k] = operand->dims[map.v[k]] - extents[map.v[k]];
    w->scales[k] = operand_strides[map.v[k]];
  }
  w->run = 1;
  for (int d = w->window.rank - 1; d >= 0; d--) {
    if (w->window.sizes[d] == 1) continue;
    bool contiguous = w->window.from_strides[d] == w->run && w->window.to_strides[d] == w->run;
    w->run = contiguous ? w->run * w->window.sizes[d] : 0;
  }
}

static double walk_nanoseconds(const sy_index_walk *w) {
  return (double)w->count * (2 + 0.05 * (double)sy_product(w->window.rank, w->window.sizes) * w->window.element_bytes);
}

void sy_lower_gather(sy_compiler *c, const sy_node *node) {
  sy_value *x = sy_operand(c, node, 0);
  if (!x->expr) {
    sy_value_of(c, node)->expr = sy_expr_int(c, node->type.dtype, 0);
    return;
  }
  // An array whose conversion has been put off is gathered in the type that it is stored in.
  sy_dtype dtype = x->expr->kind == SY_EXPR_LOAD ? x->expr->dtype : sy_stored_dtype(x);
  int64_t strides[SY_MAX_RANK];
  sy_array_view table = sy_value_strided_view(c, x, dtype, strides);
  sy_index_walk *w = SY_NEW(c, sy_index_walk, 1);
  sy_array_view indices = plan_indices(c, node, 1, strides, w);
  plan_window(node, strides, &node->type, w);
  w->window.element_bytes = sy_dtype_bytes(dtype);
  sy_copy_simplify(&w->window);
  w->per_tile = sy_items_per_tile(w->count, walk_nanoseconds(w));
  sy_array_view out =
      dtype == node->type.dtype ? sy_dense_destination(c, node) : sy_temporary(c, dtype, sy_type_count(&node->type));
  sy_draft_step *step = sy_emit(c, sy_run_gather, w, sizeof *w, 1, 3, walk_nanoseconds(w));
  step->operands[0] = out.at;
  step->operands[1] = table.at;
  step->operands[2] = indices.at;
  sy_set_loaded(c, node, &out);
}

static void plan_combiner(sy_compiler *c, const sy_node *node, sy_scatter_step *s) {
  sy_dtype *dtypes = SY_NEW(c, sy_dtype, 2 * s->n);
  s->widths = SY_KEEP(c, int, s->n);
  for (int i = 0; i < s->n; i++) {
    dtypes[i] = dtypes[s->n + i] = node->results[i]->type.dtype;
    s->widths[i] = sy_dtype_bytes(dtypes[i]);
  }
  const sy_op op = sy_operator_of(node);
  const sy_dtype dtype = dtypes[0];
  if (s->n == 1 && node->body->results[0] == node->body->params[1]) {
    s->kind = SY_SCATTER_OVERWRITES;
  } else if (op == SY_OP_ADD && s->windows.run == 1 && (dtype == SY_F32 || dtype == SY_I32 || dtype == SY_I64)) {
    s->kind = dtype == SY_F32 ? SY_SCATTER_ADDS_F32 : dtype == SY_I32 ? SY_SCATTER_ADDS_I32 : SY_SCATTER_ADDS_I64;
  } else {
    s->routine = sy_routine_of_region(c, node->body, dtypes, dtypes, &s->constants);
    if (op != SY_OP_COUNT && s->windows.run) s->primitive = sy_vector_arithmetic(c->machine->kernels, op, dtype);
  }
}

// An operand that is a view of a donated array must be read before the result overwrites it.
static sy_address apart_from_results(sy_compiler *c, sy_value *x, sy_dtype dtype, const sy_array_view *result) {
  sy_array_view view = sy_value_dense_view(c, x, dtype);
  return view.at.allocation == result->at.allocation->alias ? sy_materialize(c, x, dtype).at : view.at;
}

void sy_lower_scatter(sy_compiler *c, const sy_node *node) {
  int n = node->nresults;
  sy_address *operands = SY_NEW(c, sy_address, 2 * n + 1);
  for (int i = 0; i < n; i++) {
    const sy_array_view *destination = sy_fact_of(c, node->results[i])->destination;
    operands[i] = destination->at;
    operands[n + i] = apart_from_results(c, sy_operand(c, node, n + 1 + i), destination->dtype, destination);
    sy_start_update(c, node, destination, sy_operand(c, node, i)->expr);
    sy_set_loaded(c, node->results[i], destination);
  }
  const sy_type *updates = &node->args[n + 1]->type;
  if (sy_type_count(updates) == 0) return;
  sy_scatter_step *s = SY_NEW(c, sy_scatter_step, 1);
  s->n = n;
  int64_t strides[SY_MAX_RANK];
  sy_layout_fit(&sy_fact_of(c, node->results[0])->destination->layout, sy_dims(node), strides);
  operands[n + n] = plan_indices(c, node, n, strides, &s->windows).at;
  plan_window(node, strides, updates, &s->windows);
  plan_combiner(c, node, s);
  s->windows.window.element_bytes = s->widths[0];
  sy_copy_reverse(&s->windows.window);
  sy_copy_simplify(&s->windows.window);
  sy_draft_step *step = sy_emit(c, sy_run_scatter, s, sizeof *s, n, 2 * n + 1, 2 * walk_nanoseconds(&s->windows));
  memcpy(step->operands, operands, (size_t)step->noperands * sizeof *operands);
}

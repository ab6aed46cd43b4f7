// gather and scatter, as walks over their indices.
//
// Index vectors are often a concatenation of coordinates, most of which are iotas or broadcasts. That array is never
// built. Each coordinate is read where it lies, and an iota only adds to the strides of the walk.
#include <stdlib.h>

#include "host/exec/index.h"
#include "host/exec/ops/indexing.h"
#include "host/fusion/region.h"
#include "host/lower/ops.h"

// The two ops list their dimension numbers in the same order.
_Static_assert((int)SY_GATHER_INDEX_VECTOR_DIM == (int)SY_SCATTER_INDEX_VECTOR_DIM, "shared attribute places");

// A coordinate is stored densely unless the walk has rows of LONG_ROW indices, since dense rows merge into one.
enum { LONG_ROW = 16, MANY_INDICES = 8, BYTES_FOR_AN_OWNER = 256 };

typedef struct planner {
  sy_compiler *c;
  const sy_node *node;
  const int64_t *strides; // of the operand
  const sy_allocation *overwritten;
  sy_index_walk *walk;
  int64_t extents[SY_MAX_RANK]; // of a window, along each dimension of the operand
  // For each dimension of the walk: 1 if the windows at different positions along it never overlap.
  int64_t separates[SY_MAX_RANK];
  sy_index_component components[SY_MAX_RANK];
  sy_address indices[SY_MAX_RANK]; // for each component
} planner;

static const sy_node *indices_of(const sy_node *node) {
  return node->args[node->op == SY_OP_GATHER ? 1 : node->nresults];
}

// Indices must be in memory anyway, so their other users, such as a check of the bounds, need not compute them again.
static void share_indices(sy_compiler *c, const sy_node *indices) {
  while (indices->op == SY_OP_RESHAPE && sy_fact_of(c, indices)->uses == 1) indices = indices->args[0];
  if (sy_fact_of(c, indices)->uses > 1) sy_fact_of(c, indices)->nconsumers = SY_MOST_CONSUMERS + 1;
}

void sy_analyze_indices(sy_compiler *c, const sy_node *node) {
  const sy_node *vectors = indices_of(node);
  share_indices(c, vectors);
  const int64_t dim = sy_attr(node, SY_GATHER_INDEX_VECTOR_DIM);
  if (vectors->op != SY_OP_CONCATENATE || sy_attr(vectors, SY_DIM) != dim || sy_fact_of(c, vectors)->uses != 1) return;
  for (int k = 0; k < vectors->nargs; k++) {
    if (vectors->args[k]->type.dims[dim] != 1) return;
  }
  sy_fact_of(c, vectors)->absorbed = true;
  for (int k = 0; k < vectors->nargs; k++) {
    sy_fact *part = sy_fact_of(c, vectors->args[k]);
    part->last_user = (int)sy_max64(part->last_user, node->id);
    share_indices(c, vectors->args[k]);
  }
}

static bool is_dropped(const sy_node *node, int dim) {
  return sy_ints_contain(node->attrs[SY_GATHER_COLLAPSED_DIMS], dim) ||
         sy_ints_contain(node->attrs[SY_GATHER_OPERAND_BATCHING], dim);
}

static void find_extents(planner *p, const sy_type *other) {
  const int64_t *offset_dim = p->node->attrs[SY_GATHER_OFFSET_DIMS].v;
  for (int d = 0; d < p->node->args[0]->type.rank; d++)
    p->extents[d] = is_dropped(p->node, d) ? 1 : other->dims[*offset_dim++];
}

// Turns one stride for each dimension of the indices into one for each dimension of the walk.
static void drop_vector_dim(const planner *p, const int64_t *strides, int64_t *out) {
  const int64_t vector_dim = sy_attr(p->node, SY_GATHER_INDEX_VECTOR_DIM);
  for (int d = 0; d < indices_of(p->node)->type.rank; d++) {
    if (d != vector_dim) *out++ = strides[d];
  }
}

static int64_t limit_of(const planner *p, int dim) { return p->node->args[0]->type.dims[dim] - p->extents[dim]; }

// If the coordinate along `dim` is an iota that stays in bounds, this adds it to the walk's strides and returns true.
static bool follow_iota(planner *p, const sy_value *coordinate, int dim) {
  sy_index_walk *w = p->walk;
  const sy_expr *x = coordinate->expr;
  int64_t strides[SY_MAX_RANK] = {0}, steps[SY_MAX_RANK] = {0};
  if (x->kind != SY_EXPR_IOTA || !sy_layout_fit(&x->view->layout, sy_type_dims(&coordinate->type), strides))
    return false;
  drop_vector_dim(p, strides, steps);
  int64_t least = x->view->at.offset, most = least;
  int moving = 0;
  for (int d = 0; d < w->rank; d++) {
    *(steps[d] < 0 ? &least : &most) += steps[d] * (w->sizes[d] - 1);
    moving += steps[d] != 0 && w->sizes[d] > 1;
  }
  if (least < 0 || most > limit_of(p, dim)) return false;
  w->origin += x->view->at.offset * p->strides[dim];
  for (int d = 0; d < w->rank; d++) {
    w->operand_strides[d] += steps[d] * p->strides[dim];
    p->separates[d] |= moving == 1 && llabs(steps[d]) >= p->extents[dim];
  }
  return true;
}

// Adds the coordinate along `dim`, which is entry k of the vectors.
static void add_component(planner *p, sy_value *vectors, int64_t k, int dim) {
  sy_index_walk *w = p->walk;
  const int64_t vector_dim = sy_attr(p->node, SY_GATHER_INDEX_VECTOR_DIM), bytes = sy_dtype_bytes(w->index_dtype);
  int64_t strides[SY_MAX_RANK] = {0};
  sy_array_view view = sy_value_strided_view(p->c, vectors, w->index_dtype, strides);
  if (view.at.allocation == p->overwritten) {
    sy_materialize(p->c, vectors, w->index_dtype);
    view = sy_value_strided_view(p->c, vectors, w->index_dtype, strides);
  }
  for (int d = 0; d < vectors->type.rank; d++) strides[d] *= bytes;
  if (k) view.at.offset += k * strides[vector_dim];
  sy_index_component *component = &p->components[w->ncomponents];
  *component = (sy_index_component){.limit = limit_of(p, dim), .scale = p->strides[dim]};
  drop_vector_dim(p, strides, component->strides);
  p->indices[w->ncomponents++] = view.at;
}

static void plan_indices(planner *p) {
  sy_index_walk *w = p->walk;
  const sy_node *node = p->node, *vectors = indices_of(node);
  const int64_t vector_dim = sy_attr(node, SY_GATHER_INDEX_VECTOR_DIM);
  w->index_dtype = vectors->type.dtype;
  w->rank = vectors->type.rank - (vector_dim < vectors->type.rank);
  drop_vector_dim(p, vectors->type.dims, w->sizes);
  const sy_ints batching = node->attrs[SY_GATHER_INDICES_BATCHING], map = node->attrs[SY_GATHER_INDEX_MAP];
  for (int k = 0; k < batching.n; k++) {
    const int64_t d = batching.v[k] - (batching.v[k] > vector_dim);
    w->operand_strides[d] = p->strides[node->attrs[SY_GATHER_OPERAND_BATCHING].v[k]];
    p->separates[d] = 1;
  }
  int64_t row = 1;
  for (int d = 0; d < w->rank; d++) row = w->sizes[d] > 1 ? w->sizes[d] : row;
  for (int k = 0; k < map.n; k++) {
    if (!sy_fact_of(p->c, vectors)->absorbed) {
      add_component(p, sy_value_of(p->c, vectors), k, (int)map.v[k]);
      continue;
    }
    sy_value coordinate = *sy_operand(p->c, vectors, k);
    if (row < LONG_ROW && !coordinate.expr->uniform) sy_value_dense_view(p->c, &coordinate, w->index_dtype);
    if (!follow_iota(p, &coordinate, (int)map.v[k])) add_component(p, &coordinate, 0, (int)map.v[k]);
  }
}

// Lists the arrays that hold a stride for each dimension of the walk, and returns how many they are.
static int list_strides(planner *p, int64_t **lists) {
  lists[0] = p->walk->operand_strides;
  lists[1] = p->walk->other_strides;
  for (int k = 0; k < p->walk->ncomponents; k++) lists[2 + k] = p->components[k].strides;
  return 2 + p->walk->ncomponents;
}

static void insert(int64_t *list, int count, int place, int64_t value) {
  memmove(list + place + 1, list + place, (size_t)(count - place) * sizeof *list);
  list[place] = value;
}

// Adds a dimension to the walk, in the order of the other array. Along it, the index stays the same.
static void walk_along(planner *p, int place, int64_t size, int64_t operand_stride, int64_t other_stride) {
  sy_index_walk *w = p->walk;
  insert(w->sizes, w->rank, place, size);
  insert(w->operand_strides, w->rank, place, operand_stride);
  insert(w->other_strides, w->rank, place, other_stride);
  insert(p->separates, w->rank, place, 1);
  for (int k = 0; k < w->ncomponents; k++) insert(p->components[k].strides, w->rank, place, 0);
  w->rank++;
}

// `other` is dense. A dimension of the window that lies outside many indices in it, as the rows do when columns are
// picked, is walked over instead, so that both arrays are passed through once. The rest of the window is described as a
// copy from the operand.
static void plan_window(planner *p, const sy_type *other) {
  sy_index_walk *w = p->walk;
  const sy_node *node = p->node;
  int dim = 0, batch = 0;
  for (int d = 0; d < other->rank; d++) {
    int64_t stride = sy_product(other->rank - d - 1, other->dims + d + 1);
    if (!sy_ints_contain(node->attrs[SY_GATHER_OFFSET_DIMS], d)) {
      w->other_strides[batch++] = stride;
      continue;
    }
    while (is_dropped(node, dim)) dim++;
    if (sy_product(w->rank - batch, w->sizes + batch) >= MANY_INDICES &&
        !sy_ints_contain(node->attrs[SY_GATHER_INDEX_MAP], dim)) {
      walk_along(p, batch++, other->dims[d], p->strides[dim++], stride);
      continue;
    }
    w->window.sizes[w->window.rank] = other->dims[d];
    w->window.from_strides[w->window.rank] = p->strides[dim++];
    w->window.to_strides[w->window.rank++] = stride;
  }
  w->run = 1;
  for (int d = w->window.rank - 1; d >= 0; d--) {
    if (w->window.sizes[d] == 1) continue;
    bool contiguous = w->window.from_strides[d] == w->run && w->window.to_strides[d] == w->run;
    w->run = contiguous ? w->run * w->window.sizes[d] : 0;
  }
}

// Merges the dimensions of the walk that continue each other, so that its rows are long.
static void simplify_walk(planner *p) {
  sy_index_walk *w = p->walk;
  int64_t *strides[2 + SY_MAX_RANK];
  const int nlists = list_strides(p, strides);
  int rank = 0;
  for (int d = 0; d < w->rank; d++) {
    if (w->sizes[d] == 1) continue;
    bool continues = rank > 0;
    for (int k = 0; k < nlists && continues; k++) continues = strides[k][rank - 1] == w->sizes[d] * strides[k][d];
    w->sizes[rank - continues] = w->sizes[d] * (continues ? w->sizes[rank - 1] : 1);
    rank += !continues;
    for (int k = 0; k < nlists; k++) strides[k][rank - 1] = strides[k][d];
  }
  if (rank == 0) w->sizes[rank++] = 1;
  w->rank = rank;
  w->count = sy_product(w->rank, w->sizes);
}

// Keeps the components, with those that vary along a row first, and lists their addresses in the same order.
static void keep_components(planner *p, sy_address *addresses) {
  sy_index_walk *w = p->walk;
  sy_index_component sorted[SY_MAX_RANK] = {0};
  int count = 0;
  for (int varying = 1; varying >= 0; varying--) {
    w->nvarying = count;
    for (int k = 0; k < w->ncomponents; k++) {
      if ((p->components[k].strides[w->rank - 1] != 0) != varying) continue;
      addresses[count] = p->indices[k];
      sorted[count++] = p->components[k];
    }
  }
  w->components = sy_keep(p->c, sorted, (size_t)sy_max64(count, 1) * sizeof *sorted);
}

// Plans the walk as one task, and gives the addresses of its components. Returns the number of indices in a group: the
// windows of different groups never overlap.
static int64_t plan_walk(planner *p, const sy_type *other, sy_address *addresses) {
  sy_index_walk *w = p->walk;
  find_extents(p, other);
  plan_indices(p);
  plan_window(p, other);
  int outer = 0;
  while (outer < w->rank && (p->separates[outer] || w->sizes[outer] == 1)) outer++;
  const int64_t group = sy_product(w->rank - outer, w->sizes + outer);
  simplify_walk(p);
  keep_components(p, addresses);
  w->per_tile = w->count;
  w->owners = 1;
  return group;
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
  sy_address operands[2 + SY_MAX_RANK] = {[1] = table.at};
  plan_walk(&(planner){c, node, strides, .walk = w}, &node->type, operands + 2);
  w->window.element_bytes = sy_dtype_bytes(dtype);
  sy_copy_simplify(&w->window);
  w->per_tile = sy_items_per_tile(w->count, walk_nanoseconds(w));
  sy_array_view out =
      dtype == node->type.dtype ? sy_dense_destination(c, node) : sy_temporary(c, dtype, sy_type_count(&node->type));
  operands[0] = out.at;
  sy_draft_step *step = sy_emit(c, sy_run_gather, w, sizeof *w, 1, 2 + w->ncomponents, walk_nanoseconds(w));
  memcpy(step->operands, operands, (size_t)step->noperands * sizeof *operands);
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

// Threads take whole groups of indices if there are several. Otherwise they share out the windows, provided that those
// are long, and that any two are either the same or disjoint.
static void share_scatter(const planner *p, int64_t group, double nanoseconds) {
  sy_index_walk *w = p->walk;
  if (group < w->count) {
    w->per_tile = group * sy_items_per_tile(w->count / group, nanoseconds);
    return;
  }
  const sy_ints map = p->node->attrs[SY_SCATTER_INDEX_MAP];
  for (int k = 0; k < map.n; k++) {
    if (p->extents[map.v[k]] > 1) return;
  }
  const int64_t useful = w->run * w->window.element_bytes / BYTES_FOR_AN_OWNER;
  if (useful > 1 && w->count > 1 && sy_is_worth_threads(nanoseconds))
    w->owners = (int)sy_min64(useful, sy_pool_threads(p->c->machine->pool));
}

void sy_lower_scatter(sy_compiler *c, const sy_node *node) {
  int n = node->nresults;
  sy_address *operands = SY_NEW(c, sy_address, 2 * n + SY_MAX_RANK);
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
  const sy_array_view *result = sy_fact_of(c, node->results[0])->destination;
  sy_layout_fit(&result->layout, sy_dims(node), strides);
  planner p = {c, node, strides, result->at.allocation->alias, .walk = &s->windows};
  const int64_t group = plan_walk(&p, updates, operands + n + n);
  plan_combiner(c, node, s);
  s->windows.window.element_bytes = s->widths[0];
  sy_copy_reverse(&s->windows.window);
  sy_copy_simplify(&s->windows.window);
  const double nanoseconds = 2 * walk_nanoseconds(&s->windows);
  share_scatter(&p, group, nanoseconds);
  sy_draft_step *step = sy_emit(c, sy_run_scatter, s, sizeof *s, n, 2 * n + s->windows.ncomponents, nanoseconds);
  memcpy(step->operands, operands, (size_t)step->noperands * sizeof *operands);
}

// Shardings are propagated in one forward pass. Each dimension of a result takes the cuts of the first operand that has
// any for it, unless another dimension uses those cores already. The choice only decides where results are stored, so
// it cannot change their values.
#include "ir/sharding/propagate.h"

#include "ir/core/control.h"
#include "ir/core/manual.h"
#include "ir/core/module.h"
#include "ir/core/shape.h"

// For each dimension of an operand, that of the result which it becomes, or -1.
typedef struct dim_map {
  int64_t to[SY_MAX_RANK];
} dim_map;

static dim_map same_dims(void) {
  dim_map map;
  for (int d = 0; d < SY_MAX_RANK; d++) map.to[d] = d;
  return map;
}

static int64_t tiles_of(const sy_sharding *sharding, int dim) { return sharding->rank ? sharding->tiles[dim] : 1; }

static bool add_cut(sy_sharding *to, const sy_type *type, sy_cut cut) {
  return cut.dim >= 0 && cut.dim < type->rank && !sy_has_dim(to->closed, cut.dim) &&
         type->dims[cut.dim] % (tiles_of(to, cut.dim) * cut.size) == 0 && sy_sharding_cut(to, type->rank, cut);
}

static void merge(sy_sharding *to, const sy_type *type, const sy_sharding *from, dim_map map) {
  const sy_sharding before = *to;
  for (int k = 0; k < from->ncuts; k++) {
    sy_cut cut = from->cuts[k];
    cut.dim = (int)map.to[cut.dim];
    if (cut.dim >= 0 && cut.dim < type->rank && tiles_of(&before, cut.dim) == 1) add_cut(to, type, cut);
  }
}

// A reshape keeps a cut if that divides the elements at the same places in row-major order.
static void reshape(sy_sharding *to, const sy_type *type, const sy_sharding *from, const sy_type *from_type) {
  for (int d = 0; d < from->rank; d++) {
    int64_t outside = sy_product(d, from_type->dims);
    for (const sy_cut *cut = from->cuts; cut < from->cuts + from->ncuts; cut++) {
      if (cut->dim != d) continue;
      for (int e = 0; e < type->rank; e++) {
        bool aligned = sy_product(e, type->dims) * tiles_of(to, e) == outside;
        if (aligned && add_cut(to, type, (sy_cut){e, cut->size, cut->stride})) break;
      }
      outside *= cut->size;
    }
  }
}

static sy_dim_set set_of(sy_ints dims) {
  sy_dim_set set = 0;
  for (int i = 0; i < dims.n; i++) set |= 1U << dims.v[i];
  return set;
}

// Maps the dimensions that are not dropped to consecutive dimensions of the result, starting at `first`.
static dim_map without(sy_dim_set dropped, int64_t first) {
  dim_map map;
  for (int d = 0; d < SY_MAX_RANK; d++) map.to[d] = sy_has_dim(dropped, d) ? -1 : first++;
  return map;
}

static dim_map map_dot(const sy_node *node, int side) {
  sy_ints batch = node->attrs[SY_DOT_LHS_BATCH + side], contracted = node->attrs[SY_DOT_LHS_CONTRACT + side];
  dim_map map = without(set_of(batch) | set_of(contracted), side ? node->args[0]->type.rank - contracted.n : batch.n);
  for (int i = 0; i < batch.n; i++) map.to[batch.v[i]] = i;
  return map;
}

// The indices give the result's batch dimensions, and the operand those of its windows that are whole.
static dim_map map_gather(const sy_node *node, int operand) {
  sy_dim_set windows = set_of(node->attrs[SY_GATHER_OFFSET_DIMS]);
  sy_dim_set dropped =
      operand ? 1U << sy_attr(node, SY_GATHER_INDEX_VECTOR_DIM)
              : set_of(node->attrs[SY_GATHER_COLLAPSED_DIMS]) | set_of(node->attrs[SY_GATHER_OPERAND_BATCHING]);
  dim_map map = without(~0U, 0);
  for (int d = 0, e = 0; d < node->args[operand]->type.rank; d++) {
    if (sy_has_dim(dropped, d)) continue;
    while (e < node->type.rank && sy_has_dim(windows, e) == operand) e++;
    if (operand || node->type.dims[e] == node->args[0]->type.dims[d]) map.to[d] = e;
    e++;
  }
  return map;
}

static dim_map map_dims(const sy_node *node, int operand) {
  dim_map map = without(~0U, 0);
  sy_ints dims = node->attrs[SY_DIMS];
  switch (node->op) {
  case SY_OP_BROADCAST:
    for (int d = 0; d < dims.n; d++) map.to[d] = dims.v[d];
    return map;
  case SY_OP_TRANSPOSE:
    for (int d = 0; d < dims.n; d++) map.to[dims.v[d]] = d;
    return map;
  case SY_OP_CONVOLUTION:
    for (int i = 0; i < node->type.rank && operand == 0; i++) {
      if (i != 1) map.to[node->attrs[SY_CONV_INPUT_DIMS].v[i]] = node->attrs[SY_CONV_OUTPUT_DIMS].v[i];
    }
    if (operand == 1) map.to[node->attrs[SY_CONV_KERNEL_DIMS].v[0]] = node->attrs[SY_CONV_OUTPUT_DIMS].v[1];
    return map;
  case SY_OP_REDUCE: return without(set_of(dims), 0);
  case SY_OP_DOT: return map_dot(node, operand);
  case SY_OP_GATHER: return map_gather(node, operand);
  case SY_OP_SCATTER: return operand < node->nresults ? same_dims() : map;
  default: return same_dims();
  }
}

typedef struct propagator {
  sy_arena arena;
  int cores;
  bool failed;
} propagator;

static sy_sharding *propagate(propagator *p, const sy_func *func, const sy_sharding *outer, sy_node *const *args);

static void follow_region(propagator *p, const sy_node *node, const sy_func *region, sy_sharding *found) {
  const sy_sharding *inner = propagate(p, region, found, node->args + node->nargs - region->nparams);
  for (int i = 0; inner && i < node->nresults; i++) {
    sy_sharding *result = &found[node->results[i]->id];
    if (node->op == SY_OP_WHILE) *result = found[node->args[i]->id];
    merge(result, &node->results[i]->type, &inner[region->results[i]->id], same_dims());
  }
}

// A constraint may ask for a sharding that does not divide its array evenly, but a result's sharding has to.
static sy_sharding granted(const propagator *p, const sy_sharding *wish, const sy_type *type, const sy_sharding *rest) {
  sy_sharding sharding = {0};
  for (const sy_cut *cut = wish->cuts; cut < wish->cuts + wish->ncuts; cut++) {
    if (p->cores % (cut->size * cut->stride) == 0) add_cut(&sharding, type, *cut);
  }
  sharding.closed = wish->closed;
  merge(&sharding, type, rest, same_dims());
  sharding.closed = 0;
  return sharding;
}

// Propagates through a manual computation. Inside its body, values stay sharded along the mesh's other axes.
static void follow_manual(propagator *p, const sy_node *node, sy_sharding *found) {
  sy_sharding *params = sy_arena_zalloc(&p->arena, ((size_t)node->nargs + 1) * sizeof *params);
  p->failed |= !params;
  for (int i = 0; params && i < node->nargs; i++) {
    const sy_sharding *operand = &found[node->args[i]->id];
    sy_sharding manual = sy_node_sharding(node, i);
    for (const sy_cut *cut = operand->cuts; cut < operand->cuts + operand->ncuts; cut++) {
      if (sy_sharding_cut(&manual, operand->rank, *cut)) add_cut(&params[i], &node->body->params[i]->type, *cut);
    }
  }
  const sy_sharding *inner = params ? propagate(p, node->body, params, NULL) : NULL;
  for (int i = 0; inner && i < node->nresults; i++) {
    sy_sharding manual = sy_node_sharding(node, node->nargs + i);
    found[node->results[i]->id] = granted(p, &manual, &node->results[i]->type, &inner[node->body->results[i]->id]);
  }
}

static void follow(propagator *p, const sy_node *node, sy_sharding *found) {
  if (node->op == SY_OP_SHARDING) {
    sy_sharding wish = sy_node_sharding(node, 0);
    found[node->id] = granted(p, &wish, &node->type, &found[node->args[0]->id]);
  } else if (node->op == SY_OP_MANUAL) {
    follow_manual(p, node, found);
  } else if (node->op == SY_OP_RESHAPE) {
    reshape(&found[node->id], &node->type, &found[node->args[0]->id], &node->args[0]->type);
  } else if (node->op == SY_OP_COMPOSITE) {
    follow_region(p, node, node->body, found);
  } else if (node->nregions) {
    for (int i = node->op == SY_OP_WHILE ? SY_WHILE_BODY : 0; i < node->nregions; i++)
      follow_region(p, node, node->regions[i], found);
  } else if (node->op != SY_OP_RESULT) {
    for (int i = 0; i < node->nargs; i++) {
      const sy_sharding *operand = &found[node->args[i]->id];
      if (operand->ncuts) merge(&found[node->id], &node->type, operand, map_dims(node, i));
    }
    for (int i = 0; i < node->nresults; i++) found[node->results[i]->id] = found[node->id];
  }
}

// Gives the sharding of each node by id. Those of the parameters are outer[args[i]->id], or outer[i] without `args`.
static sy_sharding *propagate(propagator *p, const sy_func *func, const sy_sharding *outer, sy_node *const *args) {
  sy_sharding *found = sy_arena_zalloc(&p->arena, ((size_t)func->nnodes + 1) * sizeof *found);
  p->failed |= !found;
  for (int i = 0; found && i < func->nparams; i++) {
    found[func->params[i]->id] = outer[args ? args[i]->id : i];
    found[func->params[i]->id].closed = 0;
  }
  for (int id = 0; found && id < func->nnodes; id++) follow(p, func->nodes[id], found);
  return found;
}

static sy_error *check_given(sy_module *module, int count, sy_node *const *values, sy_sharding **list) {
  int cores = sy_module_placement(module)->cores;
  if (!*list) *list = sy_module_zalloc(module, ((size_t)count + 1) * sizeof **list);
  if (!*list) return sy_out_of_memory();
  for (int i = 0; i < count; i++) {
    SY_TRY(sy_error_context(sy_sharding_check(&(*list)[i], &values[i]->type, cores), "value %d", i));
    (*list)[i] = sy_sharding_as_cuts(&(*list)[i], cores);
  }
  return NULL;
}

sy_error *sy_propagate_shardings(sy_module *module) {
  const sy_func *func = sy_module_main(module);
  sy_placement *placement = sy_module_placement(module);
  SY_TRY(check_given(module, func->nparams, func->params, &placement->params));
  SY_TRY(check_given(module, func->nresults, func->results, &placement->results));
  propagator p = {.cores = placement->cores};
  const sy_sharding *found = propagate(&p, func, placement->params, NULL);
  for (int i = 0; found && i < func->nresults; i++) {
    merge(&placement->results[i], &func->results[i]->type, &found[func->results[i]->id], same_dims());
  }
  sy_arena_destroy(&p.arena);
  return p.failed ? sy_out_of_memory() : NULL;
}

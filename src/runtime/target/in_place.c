// Left to itself, XLA's CPU plugin passes over the whole array for an update of any size in these cases:
//
// - It fuses a dynamic_update_slice with a reshape beside it, and the fusion is not done in place. A scatter is, unless
//   it has a single window, since that turns it into a dynamic_update_slice.
// - It transposes a scatter's operand so that the indexed dimensions come first.
// - It widens an array of bf16 or fp8 even to move its elements, and a bitcast to integers is a pass too. So the array
//   is declared as integers from parameter to result. The plugin checks only the size of an argument.
// - It copies the array unless each read of the old contents is sure to come first, and by then it has dropped all
//   barriers. So such a read ends in a scatter, which cannot fuse into its users, and the update depends on that.
#include "runtime/target/in_place.h"

#include "ir/core/build.h"
#include "ir/core/module.h"

// An update is small if the array has this many bytes, and this many times as many elements.
enum { LARGE_BYTES = 1 << 16, SMALL_PART = 4 };

// The copies of a node. It has at least one of the two.
typedef struct copy {
  sy_node *plain, *bits;
  bool updated;          // a small update is made to it, perhaps after reshapes
  const sy_node *array;  // the array of which it is the whole or a large part
  const sy_node *update; // of an array: the last small update that is made to it
  const sy_node *sink;   // the one small update to which all its uses lead, or the node itself if there is none
  sy_node *awaited;      // of an update: a bool that depends on the reads which must come first
} copy;

static bool replaces(const sy_node *update) {
  return !update->body || update->body->results[0] == update->body->params[1];
}

static bool is_small_update(const sy_node *node) {
  bool scatters = node->op == SY_OP_SCATTER && node->nargs == 3 && !node->attrs[SY_SCATTER_OPERAND_BATCHING].n &&
                  sy_attr(node, SY_SCATTER_INDEX_VECTOR_DIM) >= node->args[1]->type.rank - 1;
  if (!scatters && node->op != SY_OP_DYNAMIC_UPDATE_SLICE) return false;
  const sy_type *part = &node->args[scatters ? 2 : 1]->type;
  return sy_type_bytes(&node->type) >= LARGE_BYTES && node->type.rank < SY_MAX_RANK && sy_type_count(part) > 0 &&
         node->args[1]->type.rank < SY_MAX_RANK && sy_type_count(part) <= sy_type_count(&node->type) / SMALL_PART;
}

static bool only_moves(const sy_node *node) {
  return node->op == SY_OP_RESHAPE || node->op == SY_OP_TRANSPOSE || node->op == SY_OP_SLICE ||
         node->op == SY_OP_DYNAMIC_SLICE || node->op == SY_OP_GATHER;
}

static sy_node *plain_of(const copy *copies, const sy_node *x) {
  return copies[x->id].plain ? copies[x->id].plain : sy_bitcast(copies[x->id].bits, x->type.dtype);
}

static sy_node *bits_of(const copy *copies, const sy_node *x) {
  return copies[x->id].bits ? copies[x->id].bits : sy_bitcast(copies[x->id].plain, sy_bits_dtype(x->type.dtype));
}

// Adds a first dimension that has x and then `filler`.
static sy_node *followed_by(sy_node *x, sy_ints sizes, int64_t filler) {
  int64_t dims[SY_MAX_RANK + 1] = {1};
  memcpy(dims + 1, sizes.v, (size_t)sizes.n * sizeof *dims);
  x = sy_reshape(x, (sy_ints){sizes.n + 1, dims});
  return sy_concatenate(2, (sy_node *[]){x, sy_splat_int(x->func, x->type.dtype, sy_dims(x), filler)}, 0);
}

static const int64_t COUNTING[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
_Static_assert(SY_COUNT(COUNTING) > SY_MAX_RANK, "a dimension number for every rank");

// `vectors` has a coordinate for every dimension of x. A lone window gets a second one, which is out of range.
// The result is made to depend on `awaited`, unless that is NULL.
static sy_node *scatter(sy_node *x, sy_node *vectors, sy_node *updates, sy_ints window, sy_ints inserted,
                        const sy_func *body, sy_node *awaited) {
  int rank = x->type.rank;
  if (sy_type_count(&vectors->type) == rank) {
    int64_t sizes[SY_MAX_RANK] = {0};
    for (int i = 0; i < window.n; i++) sizes[i] = updates->type.dims[window.v[i]];
    vectors = followed_by(vectors, SY_INTS(rank), -1);
    updates = followed_by(updates, (sy_ints){window.n, sizes}, 0);
    window.v = COUNTING + 1;
  }
  if (awaited) {
    sy_node *outside = sy_select(awaited, sy_like(vectors, -1), sy_like(vectors, -2));
    vectors = sy_binary(SY_OP_MAXIMUM, vectors, outside);
  }
  return sy_scatter(x, vectors, updates, &(sy_indexing){window, inserted, {rank, COUNTING}, vectors->type.rank - 1},
                    body);
}

sy_node *sy_unfused(sy_node *x) {
  sy_node *flat = sy_reshape(x, SY_INTS(sy_type_count(&x->type)));
  flat = scatter(sy_like(flat, 0), sy_splat_int(x->func, SY_I32, SY_INTS(1), 0), flat, SY_INTS(0), SY_NO_INTS,
                 sy_combiner(x->func->module, SY_OP_PARAMETER, x->type.dtype), NULL);
  return sy_reshape(flat, sy_dims(x));
}

static sy_node *rewrite_slice_update(const copy *copies, const sy_node *node, sy_node *x, sy_node *update,
                                     const sy_func *body) {
  sy_node *starts[SY_MAX_RANK];
  for (int d = 0; d < x->type.rank; d++) {
    sy_node *start = sy_reshape(plain_of(copies, node->args[2 + d]), SY_INTS(1));
    start = sy_binary(SY_OP_MINIMUM, start, sy_like(start, (double)(x->type.dims[d] - update->type.dims[d])));
    starts[d] = sy_binary(SY_OP_MAXIMUM, start, sy_like(start, 0));
  }
  return scatter(x, sy_concatenate(x->type.rank, starts, 0), update, (sy_ints){x->type.rank, COUNTING}, SY_NO_INTS,
                 body, copies[node->id].awaited);
}

static sy_node *rewrite_scatter(const copy *copies, const sy_node *node, sy_node *x, sy_node *updates,
                                const sy_func *body) {
  sy_node *indices = plain_of(copies, node->args[1]), *coordinates[SY_MAX_RANK];
  int last = (int)sy_attr(node, SY_SCATTER_INDEX_VECTOR_DIM);
  sy_ints map = node->attrs[SY_SCATTER_INDEX_MAP];
  int64_t first[SY_MAX_RANK] = {0}, limit[SY_MAX_RANK];
  memcpy(limit, indices->type.dims, sizeof limit);
  limit[last] = map.n;
  indices = sy_reshape(indices, (sy_ints){last + 1, limit});
  limit[last] = 1;
  for (int d = 0; d < x->type.rank; d++)
    coordinates[d] = sy_splat_int(x->func, indices->type.dtype, (sy_ints){last + 1, limit}, 0);
  for (int i = 0; i < map.n; i++) {
    first[last] = i;
    limit[last] = i + 1;
    coordinates[map.v[i]] = sy_slice(indices, (sy_ints){last + 1, first}, (sy_ints){last + 1, limit}, SY_NO_INTS);
  }
  return scatter(x, sy_concatenate(x->type.rank, coordinates, last), updates, node->attrs[SY_SCATTER_WINDOW_DIMS],
                 node->attrs[SY_SCATTER_INSERTED_DIMS], body, copies[node->id].awaited);
}

static void rewrite_update(copy *copies, const sy_node *node) {
  bool scatters = node->op == SY_OP_SCATTER, as_bits = sy_cpu_widens(node->type.dtype) && replaces(node);
  sy_node *(*read)(const copy *, const sy_node *) = as_bits ? bits_of : plain_of;
  sy_node *x = read(copies, node->args[0]), *part = read(copies, node->args[scatters ? 2 : 1]);
  const sy_func *body = replaces(node) ? sy_combiner(x->func->module, SY_OP_PARAMETER, x->type.dtype) : node->body;
  sy_node *y = (scatters ? rewrite_scatter : rewrite_slice_update)(copies, node, x, part, body);
  *(as_bits ? &copies[node->id].bits : &copies[node->id].plain) = y;
}

static void copy_node(copy *copies, const sy_node *node, sy_func *into) {
  sy_node **args = (sy_node **)sy_module_zalloc(into->module, (size_t)node->nargs * sizeof(sy_node *));
  if (!args) return;
  bool as_bits = only_moves(node) && copies[node->args[0]->id].bits;
  for (int i = 0; i < node->nargs; i++) args[i] = (as_bits && i == 0 ? bits_of : plain_of)(copies, node->args[i]);
  sy_node key = *node;
  key.args = args;
  if (as_bits) key.type.dtype = args[0]->type.dtype;
  *(as_bits ? &copies[node->id].bits : &copies[node->id].plain) = sy_intern(into, &key);
}

static void find_arrays(copy *copies, const sy_func *func) {
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    const sy_node *source = only_moves(node) || node->op == SY_OP_BITCAST ? copies[node->args[0]->id].array : node;
    copies[id].array = sy_type_bytes(&node->type) > sy_type_bytes(&source->type) / SMALL_PART ? source : node;
    if (is_small_update(node)) copies[copies[node->args[0]->id].array->id].update = node;
  }
}

static void find_sinks(copy *copies, const sy_func *func) {
  for (int i = 0; i < func->nresults; i++) copies[func->results[i]->id].sink = func->results[i];
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id], *sink = is_small_update(node) ? node : copies[id].sink;
    for (int i = 0; sink && i < node->nargs; i++) {
      copy *arg = &copies[node->args[i]->id];
      arg->sink = !arg->sink || arg->sink == sink ? sink : node->args[i];
    }
  }
}

// Makes a later update of an array wait for `node`, if that reads a small part of it for some other use.
static void order_read(copy *copies, const sy_node *node) {
  copy *read = &copies[node->id];
  if (!only_moves(node) || read->array != node || !read->sink || sy_type_count(&node->type) == 0) return;
  const sy_node *update = copies[copies[node->args[0]->id].array->id].update;
  if (!update || update->id < node->id || read->sink == update) return;
  sy_node **value = read->bits ? &read->bits : &read->plain;
  *value = sy_unfused(*value);
  sy_node *flat = sy_reshape(*value, SY_INTS(sy_type_count(&node->type)));
  sy_node *first = sy_reshape(sy_slice(flat, SY_INTS(0), SY_INTS(1), SY_NO_INTS), SY_NO_INTS);
  sy_node *done = sy_compare(SY_EQ, first, sy_like(first, 0)), **awaited = &copies[update->id].awaited;
  *awaited = *awaited ? sy_binary(SY_OP_OR, *awaited, done) : done;
}

static void declare_parameters(copy *copies, const sy_func *func, sy_func *into) {
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id];
    if ((is_small_update(node) && replaces(node)) || (node->op == SY_OP_RESHAPE && copies[id].updated))
      copies[node->args[0]->id].updated = true;
  }
  for (int i = 0; i < func->nparams; i++) {
    copy *parameter = &copies[func->params[i]->id];
    sy_type type = func->params[i]->type;
    bool as_bits = parameter->updated && sy_cpu_widens(type.dtype);
    if (as_bits) type.dtype = sy_bits_dtype(type.dtype);
    *(as_bits ? &parameter->bits : &parameter->plain) = sy_parameter(into, &type);
  }
}

// A result has the type of the parameter that is donated to it.
static void return_results(const copy *copies, const sy_func *func, sy_func *into) {
  sy_node **results = (sy_node **)sy_module_zalloc(into->module, (size_t)func->nresults * sizeof(sy_node *));
  if (!results || sy_module_failed(into->module)) return;
  for (int i = 0; i < func->nresults; i++) {
    const copy *result = &copies[func->results[i]->id];
    results[i] = result->bits ? result->bits : result->plain;
  }
  for (int i = 0; i < func->nparams; i++) {
    int alias = func->aliases[i];
    if (alias >= 0) results[alias] = sy_bitcast(results[alias], into->params[i]->type.dtype);
  }
  sy_func_return(into, func->nresults, results);
  for (int i = 0; i < func->nparams; i++) {
    if (func->aliases[i] >= 0) sy_func_donate(into->params[i], func->aliases[i]);
  }
}

void sy_update_in_place(const sy_func *func, sy_func *into) {
  copy *copies = sy_module_zalloc(into->module, (size_t)func->nnodes * sizeof *copies);
  if (!copies) return;
  find_arrays(copies, func);
  find_sinks(copies, func);
  declare_parameters(copies, func, into);
  for (int id = 0; id < func->nnodes && !sy_module_failed(into->module); id++) {
    const sy_node *node = func->nodes[id];
    if (is_small_update(node)) {
      rewrite_update(copies, node);
    } else if (node->op != SY_OP_PARAMETER) {
      copy_node(copies, node, into);
      if (!sy_module_failed(into->module)) order_read(copies, node);
    }
  }
  return_results(copies, func, into);
}

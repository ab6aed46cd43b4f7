// Left to itself, XLA's CPU plugin passes over the whole array for an update of any size in these cases:
//
// - It fuses a dynamic_update_slice with a reshape beside it, and the fusion is not done in place. A scatter is, unless
//   it has a single window, since that turns it into a dynamic_update_slice.
// - It transposes a scatter's operand so that the indexed dimensions come first.
// - It widens an array of bf16 or fp8 even to move its elements, and a bitcast to integers is a pass too. So the array
//   is declared as integers from parameter to result. The plugin checks only the size of an argument.
// - It copies the array unless each read of the old contents is sure to come first, and by then it has dropped all
//   barriers. So such a read ends in a scatter, which cannot fuse into its users, and the update depends on that.
#include "runtime/target/xla_cpu/in_place.h"

#include "ir/core/build.h"
#include "ir/core/copy.h"
#include "ir/core/module.h"

// An update is small if the array has at least LARGE_BYTES, and SMALL_PART times as many elements as the update.
enum { LARGE_BYTES = 1 << 16, SMALL_PART = 4 };

// What the pass knows about one node of the original function.
typedef struct facts {
  bool updated;          // a small update is made to it, perhaps after reshapes
  const sy_node *array;  // the array of which it is the whole or a large part
  const sy_node *update; // of an array: the last small update that is made to it
  const sy_node *sink;   // the one small update to which all its uses lead, or the node itself if there is none
  sy_node *awaited;      // of an update: a bool that depends on the reads which must come first
} facts;

typedef struct pass {
  const sy_func *func, *into;
  facts *nodes; // by id
} pass;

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

// The copy of an operand has either the original's type or that of its bits. These two give it in one of the forms.

static sy_node *as_original(const sy_node_copy *copy, int place) {
  return sy_bitcast(copy->args[place], copy->original->args[place]->type.dtype);
}

static sy_node *as_bits(const sy_node_copy *copy, int place) {
  return sy_bitcast(copy->args[place], sy_bits_dtype(copy->args[place]->type.dtype));
}

static facts *facts_of(const sy_node_copy *copy, const sy_node *node) { return &((pass *)copy->user)->nodes[node->id]; }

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

static sy_node *rewrite_slice_update(const sy_node_copy *copy, sy_node *x, sy_node *update, const sy_func *body) {
  sy_node *starts[SY_MAX_RANK];
  for (int d = 0; d < x->type.rank; d++) {
    sy_node *start = sy_reshape(as_original(copy, 2 + d), SY_INTS(1));
    start = sy_binary(SY_OP_MINIMUM, start, sy_like(start, (double)(x->type.dims[d] - update->type.dims[d])));
    starts[d] = sy_binary(SY_OP_MAXIMUM, start, sy_like(start, 0));
  }
  return scatter(x, sy_concatenate(x->type.rank, starts, 0), update, (sy_ints){x->type.rank, COUNTING}, SY_NO_INTS,
                 body, facts_of(copy, copy->original)->awaited);
}

static sy_node *rewrite_scatter(const sy_node_copy *copy, sy_node *x, sy_node *updates, const sy_func *body) {
  const sy_node *node = copy->original;
  sy_node *indices = as_original(copy, 1), *coordinates[SY_MAX_RANK];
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
                 node->attrs[SY_SCATTER_INSERTED_DIMS], body, facts_of(copy, node)->awaited);
}

static sy_node *rewrite_update(const sy_node_copy *copy) {
  const sy_node *node = copy->original;
  bool scatters = node->op == SY_OP_SCATTER;
  sy_node *(*read)(const sy_node_copy *, int) =
      sy_cpu_widens(node->type.dtype) && replaces(node) ? as_bits : as_original;
  sy_node *x = read(copy, 0), *part = read(copy, scatters ? 2 : 1);
  const sy_func *body = replaces(node) ? sy_combiner(x->func->module, SY_OP_PARAMETER, x->type.dtype) : node->body;
  return (scatters ? rewrite_scatter : rewrite_slice_update)(copy, x, part, body);
}

// An op that only moves elements keeps them as bits if they come so. Every other op gets the original types.
static sy_node *rebuild(sy_node_copy *copy) {
  const sy_node *node = copy->original;
  bool moves_bits = only_moves(node) && copy->args[0]->type.dtype != node->args[0]->type.dtype;
  for (int i = moves_bits; i < node->nargs; i++) copy->args[i] = as_original(copy, i);
  if (moves_bits) copy->key.type.dtype = copy->args[0]->type.dtype;
  return sy_intern(copy->into, &copy->key);
}

static void find_arrays(facts *nodes, const sy_func *func) {
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    const sy_node *source = only_moves(node) || node->op == SY_OP_BITCAST ? nodes[node->args[0]->id].array : node;
    nodes[id].array = sy_type_bytes(&node->type) > sy_type_bytes(&source->type) / SMALL_PART ? source : node;
    if (is_small_update(node)) nodes[nodes[node->args[0]->id].array->id].update = node;
  }
}

static void find_sinks(facts *nodes, const sy_func *func) {
  for (int i = 0; i < func->nresults; i++) nodes[func->results[i]->id].sink = func->results[i];
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id], *sink = is_small_update(node) ? node : nodes[id].sink;
    for (int i = 0; sink && i < node->nargs; i++) {
      facts *arg = &nodes[node->args[i]->id];
      arg->sink = !arg->sink || arg->sink == sink ? sink : node->args[i];
    }
  }
}

static void find_updated(facts *nodes, const sy_func *func) {
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id];
    if ((is_small_update(node) && replaces(node)) || (node->op == SY_OP_RESHAPE && nodes[id].updated))
      nodes[node->args[0]->id].updated = true;
  }
}

// If the node reads a small part of an array for some other use than updating it, a later update must wait for the
// read. Returns the value of the read, in a form that the update can depend on.
static sy_node *order_read(const sy_node_copy *copy, sy_node *value) {
  const sy_node *node = copy->original;
  const facts *read = facts_of(copy, node);
  if (!only_moves(node) || read->array != node || !read->sink || sy_type_count(&node->type) == 0) return value;
  const sy_node *update = facts_of(copy, facts_of(copy, node->args[0])->array)->update;
  if (!update || update->id < node->id || read->sink == update) return value;
  value = sy_unfused(value);
  sy_node *flat = sy_reshape(value, SY_INTS(sy_type_count(&node->type)));
  sy_node *first = sy_reshape(sy_slice(flat, SY_INTS(0), SY_INTS(1), SY_NO_INTS), SY_NO_INTS);
  sy_node *done = sy_compare(SY_EQ, first, sy_like(first, 0)), **awaited = &facts_of(copy, update)->awaited;
  *awaited = *awaited ? sy_binary(SY_OP_OR, *awaited, done) : done;
  return value;
}

static sy_node *rewrite_node(sy_node_copy *copy) {
  if (is_small_update(copy->original)) return rewrite_update(copy);
  sy_node *value = rebuild(copy);
  return sy_module_failed(copy->into->module) ? value : order_read(copy, value);
}

static sy_node *declare_parameter(void *user, sy_func *into, const sy_node *original) {
  sy_type type = original->type;
  if (((pass *)user)->nodes[original->id].updated && sy_cpu_widens(type.dtype)) type.dtype = sy_bits_dtype(type.dtype);
  return sy_parameter(into, &type);
}

// A result must have the type of the parameter that is donated to it.
static sy_node *match_donor(void *user, int index, sy_node *value) {
  const pass *p = user;
  int donor = sy_state(p->func)->donors[index] - 1;
  return donor < 0 ? value : sy_bitcast(value, p->into->params[donor]->type.dtype);
}

void sy_update_in_place(const sy_func *func, sy_func *into) {
  pass p = {func, into, sy_module_zalloc(into->module, (size_t)func->nnodes * sizeof(facts))};
  if (!p.nodes) return;
  find_arrays(p.nodes, func);
  find_sinks(p.nodes, func);
  find_updated(p.nodes, func);
  sy_func_copy(func, into, &(sy_rewrite){declare_parameter, rewrite_node, match_donor, false}, &p);
}

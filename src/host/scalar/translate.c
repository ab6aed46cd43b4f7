#include "host/scalar/translate.h"

#include "host/core/traits.h"
#include "host/exec/index.h"
#include "host/fusion/pointwise.h"
#include "host/scalar/arrays.h"
#include "ir/core/composites.h"

// A plan takes about as long as PLAN_INSTRUCTIONS for an iteration, and OP_INSTRUCTIONS more for each op.
enum { PLAN_INSTRUCTIONS = 100, OP_INSTRUCTIONS = 8, MOST_NODES = 2048, DEEPEST = 32 };

typedef struct translator {
  sy_assembler *a;
  sy_compiler *c;
  int visited, depth, ops; // the last counts only the ops that a plan would spend time on
} translator;

typedef sy_scalar_array array;

// The results, or NULL if the assembler has failed.
static array *translate_function(translator *t, const sy_func *func, const array *args);

static int count_of(const array *x) { return (int)sy_type_count(x->type); }

// ---- Ops on small arrays

// The element of a move's operand that goes to a position of its result.
static sy_expr *moved_element(translator *t, const sy_node *node, const array *args, int64_t *at) {
  const array *x = args;
  int64_t from[SY_MAX_RANK] = {0};
  for (int64_t dim = node->op == SY_OP_CONCATENATE ? sy_attr(node, SY_DIM) : -1;
       dim >= 0 && at[dim] >= x->type->dims[dim]; x++)
    at[dim] -= x->type->dims[dim];
  for (int d = 0; d < x->type->rank; d++) {
    const sy_ints *attrs = node->attrs;
    const int64_t size = x->type->dims[d];
    switch (node->op) {
    case SY_OP_BROADCAST: from[d] = size > 1 ? at[attrs[SY_DIMS].v[d]] : 0; break;
    case SY_OP_TRANSPOSE: from[attrs[SY_DIMS].v[d]] = at[d]; break;
    case SY_OP_REVERSE: from[d] = sy_ints_contain(attrs[SY_DIMS], d) ? size - 1 - at[d] : at[d]; break;
    case SY_OP_SLICE: from[d] = attrs[SY_SLICE_START].v[d] + at[d] * attrs[SY_SLICE_STRIDES].v[d]; break;
    case SY_OP_PAD: {
      const int64_t place = at[d] - attrs[SY_PAD_LOW].v[d], step = size > 1 ? attrs[SY_PAD_INTERIOR].v[d] + 1 : 1;
      if (place < 0 || place % step || place / step >= size) return args[1].elements[0];
      from[d] = place / step;
      break;
    }
    default: from[d] = at[d];
    }
  }
  return sy_scalar_element(t->a, x, from);
}

// Applies a region to scalars, and returns its results.
static const array *apply_region(translator *t, const sy_func *body, sy_expr *const *scalars) {
  array *args = SY_NEW(t->c, array, body->nparams);
  for (int i = 0; i < body->nparams; i++) {
    args[i] = sy_small_array(t->a, &body->params[i]->type);
    const bool converts = sy_compute_dtype(scalars[i]->dtype) != sy_compute_dtype(args[i].type->dtype);
    args[i].elements[0] = converts ? sy_expr_as(t->c, scalars[i], args[i].type->dtype) : scalars[i];
  }
  const int ops = t->ops;
  const array *results = translate_function(t, body, args);
  t->ops = ops;
  return results;
}

static void translate_reduce(translator *t, const sy_node *node, const array *args, array *results) {
  const int n = node->nresults;
  const sy_type *from = args->type;
  sy_expr **sides = SY_NEW(t->c, sy_expr *, 2 * n);
  for (int k = 0; k < n; k++) {
    for (int i = 0; i < count_of(results); i++)
      results[k].elements[i] = sy_expr_as(t->c, args[n + k].elements[0], results[k].type->dtype);
  }
  for (int i = 0; i < count_of(args); i++) {
    int64_t at[SY_MAX_RANK], place = 0;
    sy_position_set(from->rank, from->dims, i, at);
    for (int d = 0; d < from->rank; d++) {
      if (!sy_ints_contain(node->attrs[SY_DIMS], d)) place = place * from->dims[d] + at[d];
    }
    for (int k = 0; k < n; k++) {
      sides[k] = results[k].elements[place];
      sides[n + k] = args[k].elements[i];
    }
    const array *combined = apply_region(t, node->body, sides);
    if (!combined) return;
    for (int k = 0; k < n; k++) results[k].elements[place] = combined[k].elements[0];
  }
}

// Goes through all pairs of elements, and adds up those that meet in the batch and the contracted dimensions.
static void translate_dot(translator *t, const sy_node *node, const array *args, const array *result) {
  const sy_ints *attrs = node->attrs;
  const bool wide = args[0].type->dtype == SY_F64 || args[1].type->dtype == SY_F64;
  const sy_dtype dtype = wide && sy_is_float(node->type.dtype) ? SY_F64 : sy_compute_dtype(node->type.dtype);
  for (int pair = 0; pair < count_of(&args[0]) * count_of(&args[1]); pair++) {
    const int numbers[] = {pair / count_of(&args[1]), pair % count_of(&args[1])};
    int64_t at[2][SY_MAX_RANK], place = 0;
    for (int side = 0; side < 2; side++)
      sy_position_set(args[side].type->rank, args[side].type->dims, numbers[side], at[side]);
    bool meet = true;
    for (int list = SY_DOT_LHS_BATCH; list <= SY_DOT_LHS_CONTRACT; list += 2) {
      for (int i = 0; i < attrs[list].n; i++) meet &= at[0][attrs[list].v[i]] == at[1][attrs[list + 1].v[i]];
    }
    if (!meet) continue;
    for (int i = 0; i < attrs[SY_DOT_LHS_BATCH].n; i++)
      place = place * node->type.dims[i] + at[0][attrs[SY_DOT_LHS_BATCH].v[i]];
    for (int side = 0; side < 2; side++) {
      for (int d = 0; d < args[side].type->rank; d++) {
        const bool kept = !sy_ints_contain(attrs[SY_DOT_LHS_BATCH + side], d) &&
                          !sy_ints_contain(attrs[SY_DOT_LHS_CONTRACT + side], d);
        if (kept) place = place * args[side].type->dims[d] + at[side][d];
      }
    }
    sy_expr **total = &result->elements[place];
    sy_expr *product = sy_expr_arithmetic(t->c, SY_OP_MULTIPLY, sy_expr_as(t->c, args[0].elements[numbers[0]], dtype),
                                          sy_expr_as(t->c, args[1].elements[numbers[1]], dtype));
    *total = *total ? sy_expr_arithmetic(t->c, SY_OP_ADD, *total, product) : product;
  }
  for (int i = 0; i < count_of(result); i++) {
    sy_expr *total = result->elements[i];
    result->elements[i] = total ? sy_expr_as(t->c, total, node->type.dtype) : sy_expr_int(t->c, node->type.dtype, 0);
  }
}

// The element at one place of the result of an op whose operands are small, or of a slice. NULL for an op that has no
// translation.
static sy_expr *element_of(translator *t, const sy_node *node, const array *args, int place) {
  const sy_dtype dtype = node->type.dtype;
  int64_t at[SY_MAX_RANK];
  sy_position_set(node->type.rank, node->type.dims, place, at);
  if (sy_is_pointwise(node)) {
    sy_expr *operands[3] = {0};
    for (int i = 0; i < node->nargs && i < SY_COUNT(operands); i++)
      operands[i] = args[i].elements[args[i].type->rank ? place : 0];
    return sy_expr_op(t->c, node, operands);
  }
  switch (node->op) {
  case SY_OP_CONSTANT:
    return sy_expr_constant(t->c, dtype, 1,
                            (const char *)node->data + (node->splat ? 0 : place * sy_dtype_bytes(dtype)));
  case SY_OP_IOTA: return sy_expr_as(t->c, sy_expr_int(t->c, SY_I32, at[sy_attr(node, SY_DIM)]), dtype);
  case SY_OP_RESHAPE: return args->elements[place];
  case SY_OP_BROADCAST:
  case SY_OP_TRANSPOSE:
  case SY_OP_REVERSE:
  case SY_OP_SLICE:
  case SY_OP_PAD:
  case SY_OP_CONCATENATE: return moved_element(t, node, args, at);
  default: return NULL;
  }
}

// ---- Windows at indices that are computed

static sy_scalar_window dynamic_window(const sy_type *type, const array *starts) {
  sy_scalar_window window = {0};
  for (int d = 0; d < type->rank; d++) {
    window.starts[d] = starts[d].elements[0];
    window.sizes[d] = type->dims[d];
  }
  return window;
}

// The window of a gather or a scatter, whose other array is `other`. The assembler fails unless there is just one.
static sy_scalar_window indexed_window(translator *t, const sy_node *node, const array *indices, const sy_type *other) {
  const sy_ints map = node->attrs[SY_GATHER_INDEX_MAP], spanned = node->attrs[SY_GATHER_OFFSET_DIMS];
  const sy_type *type = &node->args[0]->type;
  sy_scalar_window window = {0};
  t->a->failed |= sy_type_count(indices->type) != map.n || !map.n || !sy_is_small(other) || !sy_type_count(other) ||
                  !sy_type_count(type);
  for (int d = 0, next = 0; d < type->rank && !t->a->failed; d++) {
    const bool dropped = sy_ints_contain(node->attrs[SY_GATHER_COLLAPSED_DIMS], d) ||
                         sy_ints_contain(node->attrs[SY_GATHER_OPERAND_BATCHING], d);
    window.sizes[d] = dropped ? 1 : other->dims[spanned.v[next++]];
  }
  for (int i = 0; i < map.n && !t->a->failed; i++) window.starts[map.v[i]] = indices->elements[i];
  return window;
}

static sy_expr *compare(translator *t, sy_direction direction, sy_expr *x, int64_t number) {
  sy_expr *sides[] = {x, sy_expr_int(t->c, x->dtype, number)};
  return sy_expr_call(t->c, sy_vector_compare(t->c->machine->kernels, direction, x->dtype), SY_BOOL, 2, sides);
}

// A window that is not wholly inside is dropped: it is clamped, and its old elements are written back.
static array translate_scatter(translator *t, const sy_node *node, const array *args) {
  const sy_dtype dtype = node->type.dtype;
  t->a->failed |= node->nresults != 1 || args->type->dtype != dtype;
  const sy_scalar_window window = indexed_window(t, node, &args[1], args[2].type);
  if (t->a->failed) return args[0];
  sy_expr *inside = NULL, *elements[SY_SMALL_ARRAY];
  for (int d = 0; d < node->type.rank; d++) {
    if (!window.starts[d]) continue;
    const bool narrow = window.starts[d]->dtype == SY_I32 && node->type.dims[d] <= INT32_MAX;
    sy_expr *start = sy_expr_as(t->c, window.starts[d], narrow ? SY_I32 : SY_I64);
    sy_expr *fits = sy_expr_arithmetic(t->c, SY_OP_AND, compare(t, SY_GE, start, 0),
                                       compare(t, SY_LE, start, node->type.dims[d] - window.sizes[d]));
    inside = inside ? sy_expr_arithmetic(t->c, SY_OP_AND, inside, fits) : fits;
  }
  sy_read_window(t->a, &args[0], &window, elements);
  for (int i = 0; i < count_of(&args[2]); i++) {
    const array *combined = apply_region(t, node->body, (sy_expr *[]){elements[i], args[2].elements[i]});
    if (!combined) return args[0];
    sy_expr *choices[] = {inside, sy_expr_as(t->c, combined->elements[0], dtype), sy_expr_as(t->c, elements[i], dtype)};
    elements[i] =
        sy_expr_call(t->c, sy_vector_select(t->c->machine->kernels, sy_dtype_bytes(dtype)), dtype, 3, choices);
  }
  return sy_write_window(t->a, &args[0], &window, elements);
}

// ---- Control flow

// The operands as a region sees them. What a region computes is not there after it, so nothing lazy may go in.
static array *region_arguments(translator *t, int count, const array *operands) {
  array *args = SY_NEW(t->c, array, count);
  for (int k = 0; k < count; k++) {
    args[k] = operands[k].memory ? operands[k] : sy_small_array(t->a, operands[k].type);
    for (int i = 0; !args[k].memory && i < count_of(&args[k]); i++)
      args[k].elements[i] =
          sy_expr_of_register(t->a, sy_register_of(t->a, operands[k].elements[i]), operands[k].elements[i]->dtype);
  }
  return args;
}

static array new_variable(translator *t, const sy_type *type) {
  const array x = sy_small_array(t->a, type);
  for (int i = 0; i < count_of(&x); i++) x.elements[i] = sy_expr_of_register(t->a, sy_new_register(t->a), type->dtype);
  return x;
}

// Moves each small value into its variable, except those that a loop only reads. `loop` may be NULL.
static void assign(translator *t, int since, int count, const array *variables, const array *values,
                   const sy_node *loop) {
  int *targets = SY_NEW(t->c, int, count *SY_SMALL_ARRAY), n = 0;
  sy_expr **sources = SY_NEW(t->c, sy_expr *, count * SY_SMALL_ARRAY);
  for (int k = 0; k < count; k++) {
    if (variables[k].memory || (loop && sy_while_keeps(loop, k))) continue;
    for (int i = 0; i < count_of(&variables[k]); i++, n++) {
      targets[n] = variables[k].elements[i]->index;
      sources[n] = sy_expr_as(t->c, values[k].elements[i], variables[k].type->dtype);
    }
  }
  sy_assign_registers(t->a, since, n, targets, sources);
}

static void jump_back_if(translator *t, sy_expr *condition, int since, int target) {
  sy_assembler *a = t->a;
  const int reg = sy_register_of(a, condition);
  if (a->failed) return;
  const sy_scalar_instruction last = a->code[a->ncode - 1];
  if (a->ncode > since && last.opcode == SY_BYTECODE_LT_i32 && last.out == reg && condition->kind == SY_EXPR_CALL) {
    a->ncode--;
    sy_assemble(a, SY_BYTECODE_JUMP_IF_LESS, 0, last.a, last.b, 0, target - a->ncode);
  } else {
    sy_assemble(a, SY_BYTECODE_JUMP_IF, 0, reg, 0, 0, target - a->ncode);
  }
}

// The condition follows the body, so that an iteration takes one jump.
static void translate_while(translator *t, const sy_node *node, const array *operands, array *results) {
  sy_assembler *a = t->a;
  const int count = node->nargs;
  const array *initial = region_arguments(t, count, operands);
  for (int k = 0; k < count; k++) {
    results[k] = initial[k];
    if (sy_while_keeps(node, k)) continue;
    // Later iterations see a changed array, so any other use of the operand inside the loop must fail.
    sy_require_current(a, &results[k]);
    if (results[k].memory) results[k].version = ++results[k].memory->version;
    if (!results[k].memory) results[k] = new_variable(t, &node->results[k]->type);
  }
  assign(t, a->ncode, count, results, initial, node);
  const int entry = sy_assemble(a, SY_BYTECODE_JUMP, 0, 0, 0, 0, 0), body = a->ncode;
  const array *next = translate_function(t, node->regions[SY_WHILE_BODY], region_arguments(t, count, results));
  if (!next) return;
  assign(t, body, count, results, next, node);
  for (int k = 0; k < count; k++) {
    sy_require_current(a, &next[k]);
    a->failed |= next[k].memory != results[k].memory;
    results[k].version = next[k].version;
  }
  sy_jump_here(a, entry);
  const int test = a->ncode;
  const array *condition =
      translate_function(t, node->regions[SY_WHILE_CONDITION], region_arguments(t, count, results));
  if (condition) jump_back_if(t, condition->elements[0], test, body);
  for (int k = 0; k < count; k++) sy_require_current(a, &results[k]);
}

// A large result must be the same memory in every branch. Each branch starts from the versions before the case, and
// afterwards each memory has the highest that any branch has reached.
static void translate_case(translator *t, const sy_node *node, const array *operands, array *results) {
  sy_assembler *a = t->a;
  const int count = node->nargs - 1;
  const array *args = region_arguments(t, node->nargs, operands) + 1;
  const int index = args[-1].elements[0]->index;
  int *exits = SY_NEW(t->c, int, node->nregions), *before = SY_NEW(t->c, int, count), *after = SY_NEW(t->c, int, count);
  for (int k = 0; k < count; k++) before[k] = args[k].memory ? args[k].memory->version : 0;
  for (int32_t branch = 0; branch < node->nregions; branch++) {
    const bool last = branch == node->nregions - 1;
    const int skip = last ? 0
                          : sy_assemble(a, SY_BYTECODE_JUMP_UNLESS_EQUAL, 0, index,
                                        sy_constant_register(a, &branch, sizeof branch), 0, 0);
    const int start = a->ncode;
    const array *values = translate_function(t, node->regions[branch], region_arguments(t, count, args));
    if (!values) return;
    for (int k = 0; k < node->nresults; k++) {
      if (branch == 0) results[k] = values[k].memory ? values[k] : new_variable(t, &node->results[k]->type);
      sy_require_current(a, &values[k]);
      a->failed |= values[k].memory != results[k].memory;
    }
    assign(t, start, node->nresults, results, values, NULL);
    for (int k = 0; k < count; k++) after[k] = args[k].memory ? (int)sy_max64(after[k], args[k].memory->version) : 0;
    for (int k = 0; k < count; k++) {
      if (args[k].memory) args[k].memory->version = last ? after[k] : before[k];
    }
    if (last) break;
    exits[branch] = sy_assemble(a, SY_BYTECODE_JUMP, 0, 0, 0, 0, 0);
    sy_jump_here(a, skip);
  }
  for (int branch = 0; branch < node->nregions - 1; branch++) sy_jump_here(a, exits[branch]);
  for (int k = 0; k < node->nresults; k++) results[k].version = results[k].memory ? results[k].memory->version : 0;
}

// ---- Functions

// A large constant, such as a table, is read where the plan keeps it.
static array large_constant(translator *t, const sy_node *node) {
  const int width = sy_dtype_bytes(node->type.dtype);
  const void *kept = sy_keep(t->c, node->data, node->splat ? (size_t)width : (size_t)sy_type_bytes(&node->type));
  const int address = sy_constant_register(t->a, (const void *)&kept, sizeof kept);
  return sy_array_in_memory(t->a, &node->type, sy_dense_memory(t->a, address, &node->type, node->splat ? 0 : width));
}

// The ops that may take or give a large array. Returns false for any other.
static bool translate_any_size(translator *t, const sy_node *node, const array *args, array *results) {
  switch (node->op) {
  case SY_OP_WHILE: translate_while(t, node, args, results); return true;
  case SY_OP_CASE: translate_case(t, node, args, results); return true;
  case SY_OP_SCATTER: *results = translate_scatter(t, node, args); return true;
  case SY_OP_DYNAMIC_UPDATE_SLICE: {
    const sy_scalar_window window = dynamic_window(args[1].type, args + 2);
    if (args[1].memory) return false;
    *results = sy_write_window(t->a, args, &window, args[1].elements);
    return true;
  }
  case SY_OP_DYNAMIC_SLICE:
  case SY_OP_GATHER: {
    const sy_scalar_window window = node->op == SY_OP_GATHER ? indexed_window(t, node, &args[1], &node->type)
                                                             : dynamic_window(&node->type, args + 1);
    if (!sy_is_small(&node->type) || t->a->failed) return false;
    *results = sy_small_array(t->a, &node->type);
    sy_read_window(t->a, args, &window, results->elements);
    return true;
  }
  case SY_OP_CONSTANT:
    if (!sy_is_small(&node->type)) *results = large_constant(t, node);
    return !sy_is_small(&node->type);
  case SY_OP_COMPOSITE: {
    if (sy_is_pointwise(node) || !sy_is_decomposable(node)) return false;
    const array *values = translate_function(t, node->body, args);
    if (values) memcpy(results, values, (size_t)node->nresults * sizeof *values);
    return true;
  }
  default: return false;
  }
}

static bool translate_node(translator *t, const sy_node *node, const array *args, array *results) {
  bool small = true;
  for (int i = 0; i < node->nresults; i++) {
    if (sy_is_complex(node->results[i]->type.dtype)) return false;
    small &= sy_is_small(&node->results[i]->type);
  }
  t->ops += node->op != SY_OP_CONSTANT && node->op != SY_OP_RESHAPE && node->op != SY_OP_BROADCAST;
  if (translate_any_size(t, node, args, results)) return true;
  for (int i = 0; i < node->nargs; i++) small &= !args[i].memory || node->op == SY_OP_SLICE;
  if (!small || t->a->failed) return false;
  for (int i = 0; i < node->nresults; i++) results[i] = sy_small_array(t->a, &node->results[i]->type);
  if (node->op == SY_OP_REDUCE) {
    translate_reduce(t, node, args, results);
  } else if (node->op == SY_OP_DOT) {
    translate_dot(t, node, args, results);
  } else {
    for (int i = 0; i < count_of(results); i++) {
      if (!(results->elements[i] = element_of(t, node, args, i))) return false;
    }
    return node->nresults == 1;
  }
  return true;
}

static array *translate_function(translator *t, const sy_func *func, const array *args) {
  t->visited += func->nnodes;
  t->a->failed |= t->visited > MOST_NODES || t->depth == DEEPEST;
  if (t->a->failed) return NULL;
  bool *live = SY_NEW(t->c, bool, func->nnodes);
  sy_func_mark_live(func, live);
  array *values = SY_NEW(t->c, array, func->nnodes);
  for (int i = 0; i < func->nparams; i++) values[func->params[i]->id] = args[i];
  t->depth++;
  for (int id = 0; id < func->nnodes && !t->a->failed; id++) {
    const sy_node *node = func->nodes[id];
    if (!live[id] || node->op == SY_OP_PARAMETER || node->op == SY_OP_RESULT) continue;
    array *operands = SY_NEW(t->c, array, node->nargs), *results = SY_NEW(t->c, array, node->nresults);
    for (int i = 0; i < node->nargs; i++) operands[i] = values[node->args[i]->id];
    if (!translate_node(t, node, operands, results)) t->a->failed = true;
    for (int i = 0; i < node->nresults; i++) values[node->results[i]->id] = results[i];
  }
  t->depth--;
  array *results = SY_NEW(t->c, array, func->nresults);
  for (int i = 0; i < func->nresults; i++) results[i] = values[func->results[i]->id];
  return t->a->failed ? NULL : results;
}

// ---- The step

// Without `operands`, it takes them to be dense. Returns how many instructions the loop itself has.
static int translate_step(translator *t, const sy_node *loop, const sy_loop_operand *operands) {
  if (!t->c->assembler) t->c->assembler = SY_NEW(t->c, sy_assembler, 1);
  sy_assembler *a = t->a = t->c->assembler;
  a->c = t->c;
  a->failed = sy_has_side_effect(loop) || loop->nargs > SY_MAX_STEP_OPERANDS;
  for (int k = 0; k < loop->nargs; k++) a->failed |= sy_is_complex(loop->args[k]->type.dtype);
  if (a->failed) return 0;
  sy_assembler_reset(a);
  array *args = SY_NEW(t->c, array, loop->nargs), *results = SY_NEW(t->c, array, loop->nargs);
  sy_scalar_memory **memories = SY_NEW(t->c, sy_scalar_memory *, loop->nargs);
  for (int k = 0; k < loop->nargs; k++) {
    const sy_type *type = &loop->args[k]->type;
    const int address = sy_assemble_value(a, SY_BYTECODE_OPERAND, 0, 0, 0, operands ? operands[k].place : 0);
    sy_scalar_memory *memory = memories[k] = sy_dense_memory(a, address, type, sy_dtype_bytes(type->dtype));
    memory->writable = !sy_while_keeps(loop, k);
    if (operands && !memory->writable) {
      for (int d = 0; d < type->rank; d++) memory->strides[d] = operands[k].strides[d] * sy_dtype_bytes(type->dtype);
    }
    args[k] = sy_array_in_memory(a, type, memory);
  }
  const int start = a->ncode;
  translate_while(t, loop, args, results);
  const int length = a->ncode - start;
  for (int k = 0; k < loop->nargs && !a->failed; k++) {
    if (memories[k]->writable && !results[k].memory) sy_store_small_array(a, &results[k], memories[k]);
  }
  sy_assemble(a, SY_BYTECODE_RETURN, 0, 0, 0, 0, 0);
  return length;
}

bool sy_is_scalar_loop(sy_compiler *c, const sy_node *loop) {
  translator t = {.c = c};
  const int length = translate_step(&t, loop, NULL);
  return !t.a->failed && length <= PLAN_INSTRUCTIONS + OP_INSTRUCTIONS * t.ops;
}

const sy_bytecode *sy_translate_scalar_loop(sy_compiler *c, const sy_node *loop, const sy_loop_operand *operands) {
  translator t = {.c = c};
  translate_step(&t, loop, operands);
  sy_bytecode *program = SY_NEW(c, sy_bytecode, 1);
  *program = (sy_bytecode){sy_keep(c, t.a->code, (size_t)t.a->ncode * sizeof *t.a->code),
                           sy_keep(c, t.a->initial, (size_t)t.a->nregisters * sizeof *t.a->initial), t.a->nregisters};
  return program;
}

// Expands ops on complex numbers into ops on their real and imaginary parts. Afterwards a complex array exists only in
// memory: as an argument, a result or a constant, or on its way to or from a kernel. Its parts are strided views of
// that memory.
#include "host/core/traits.h"
#include "host/passes/complex_math.h"
#include "host/passes/passes.h"

typedef struct expander {
  sy_compiler *c;
  sy_func *into;
  sy_complex_parts *values; // by the id of the original node
} expander;

static sy_complex_parts split(sy_node *x) {
  return (sy_complex_parts){sy_real(x), sy_is_complex(x->type.dtype) ? sy_imag(x) : NULL};
}
static sy_node *joined(sy_complex_parts z) { return z.im ? sy_complex(z.re, z.im) : z.re; }
static sy_node *real_part(sy_complex_parts z) { return z.re; }
static sy_node *imaginary_part(sy_complex_parts z) {
  return z.im ? z.im : z.re;
} // an index or a condition serves both parts

static sy_complex_parts operand(const expander *e, const sy_node *node, int i) { return e->values[node->args[i]->id]; }

static bool involves_complex(const sy_node *node) {
  bool found = node->op == SY_OP_REAL || node->op == SY_OP_IMAG;
  for (int i = 0; i < node->nargs; i++) found |= sy_is_complex(node->args[i]->type.dtype);
  for (int i = 0; i < node->nresults; i++) found |= sy_is_complex(node->results[i]->type.dtype);
  for (int id = 0; node->body && id < node->body->nnodes && !found; id++)
    found = involves_complex(node->body->nodes[id]);
  return found;
}

// The same op on what `take` makes of each operand.
static sy_node *applied(const expander *e, sy_node key, sy_node *(*take)(sy_complex_parts)) {
  sy_node **args = SY_NEW(e->c, sy_node *, key.nargs);
  for (int i = 0; i < key.nargs; i++) args[i] = take(operand(e, &key, i));
  key.args = args;
  return sy_intern(e->into, &key);
}

static sy_complex_parts part_by_part(const expander *e, sy_node key) {
  key.type.dtype = sy_part_dtype(key.type.dtype);
  return (sy_complex_parts){applied(e, key, real_part), applied(e, key, imaginary_part)};
}

static sy_complex_parts converted(sy_complex_parts z, sy_dtype dtype) {
  sy_node *re = sy_convert(z.re, sy_part_dtype(dtype));
  if (!sy_is_complex(dtype)) return (sy_complex_parts){re, NULL};
  return (sy_complex_parts){re, z.im ? sy_convert(z.im, re->type.dtype) : sy_like(re, 0)};
}

static sy_node *real_product(const expander *e, sy_node key, sy_node *a, sy_node *b) {
  key.type.dtype = sy_part_dtype(key.type.dtype);
  key.args = (sy_node *[]){a, b};
  return sy_intern(e->into, &key);
}

static sy_complex_parts product(const expander *e, const sy_node *node) {
  sy_complex_parts z = converted(operand(e, node, 0), sy_complex_dtype(node->args[0]->type.dtype));
  sy_complex_parts w = converted(operand(e, node, 1), sy_complex_dtype(node->args[1]->type.dtype));
  sy_complex_parts y = {sy_sub(real_product(e, *node, z.re, w.re), real_product(e, *node, z.im, w.im)),
                        sy_add(real_product(e, *node, z.re, w.im), real_product(e, *node, z.im, w.re))};
  return converted(y, node->type.dtype);
}

static sy_complex_parts constant(const expander *e, const sy_node *node) {
  if (!node->splat) return split(sy_intern(e->into, node));
  sy_node key = *node;
  key.type.dtype = sy_part_dtype(key.type.dtype);
  sy_node *re = sy_intern(e->into, &key);
  key.data = (const char *)key.data + sy_dtype_bytes(key.type.dtype);
  return (sy_complex_parts){re, sy_intern(e->into, &key)};
}

static sy_complex_parts iota(const expander *e, const sy_node *node) {
  sy_node *counted = sy_iota(e->into, sy_part_dtype(node->type.dtype), sy_dims(node), (int)sy_attr(node, SY_DIM));
  return (sy_complex_parts){counted, sy_like(counted, 0)};
}

static sy_complex_parts single_result(const expander *e, const sy_node *node) {
  if (node->nargs == 0) return node->op == SY_OP_CONSTANT ? constant(e, node) : iota(e, node);
  sy_complex_parts z = operand(e, node, 0), w = operand(e, node, node->nargs - 1);
  switch (node->op) {
  case SY_OP_REAL: return (sy_complex_parts){z.re, NULL};
  case SY_OP_IMAG: return (sy_complex_parts){sy_imag(joined(z)), NULL};
  case SY_OP_COMPLEX: return (sy_complex_parts){z.re, w.re};
  case SY_OP_CONVERT: return converted(z, node->type.dtype);
  case SY_OP_COMPARE: {
    sy_complex_parts tests = part_by_part(e, *node);
    bool equal = sy_attr(node, SY_COMPARE_DIRECTION) == SY_EQ;
    return (sy_complex_parts){sy_binary(equal ? SY_OP_AND : SY_OP_OR, tests.re, tests.im), NULL};
  }
  default: break;
  }
  unsigned traits = sy_ops[node->op].traits;
  if (traits & (SY_MOVES | SY_COLLECTIVE) || node->op == SY_OP_SELECT) return part_by_part(e, *node);
  if (traits & SY_CONTRACTS) return product(e, node);
  if (traits & SY_POINTWISE && node->op != SY_OP_BITCAST) return sy_complex_op(node->op, z, w);
  return split(applied(e, *node, joined));
}

static sy_complex_parts *expand_body(sy_compiler *c, const sy_func *func, sy_func *into,
                                     const sy_complex_parts *params);

static int push_parts(sy_complex_parts z, sy_node **list, int count) {
  list[count++] = z.re;
  if (z.im) list[count++] = z.im;
  return count;
}

// Each complex operand of the region's op has become two. The two sides of a comparator take turns.
static const sy_func *expand_region(sy_compiler *c, const sy_func *body, bool comparator) {
  sy_func *into = sy_func_create(body->module);
  sy_complex_parts *params = SY_NEW(c, sy_complex_parts, body->nparams);
  for (int first = 0, group = comparator ? 2 : 1; first < body->nparams; first += group) {
    sy_type part = body->params[first]->type;
    sy_dtype dtype = part.dtype;
    part.dtype = sy_part_dtype(dtype);
    for (int i = first; i < first + group; i++) params[i].re = sy_parameter(into, &part);
    for (int i = first; i < first + group && sy_is_complex(dtype); i++) params[i].im = sy_parameter(into, &part);
  }
  const sy_complex_parts *values = expand_body(c, body, into, params);
  sy_node **results = SY_NEW(c, sy_node *, 2 * body->nresults);
  int count = 0;
  for (int i = 0; i < body->nresults; i++) count = push_parts(values[body->results[i]->id], results, count);
  sy_func_return(into, count, results);
  return into;
}

// The operator of a region that adds or replaces, and so keeps the parts apart; otherwise SY_OP_COUNT.
static sy_op separable_operator(const sy_node *node) {
  if (!node->body || node->nresults > 1 || node->op == SY_OP_SORT || !sy_is_complex(node->type.dtype))
    return SY_OP_COUNT;
  const sy_node *result = node->body->results[0];
  sy_node *const *params = node->body->params;
  bool adds = result->op == SY_OP_ADD && result->args[0] == params[0] && result->args[1] == params[1];
  return adds || result == params[1] ? result->op : SY_OP_COUNT;
}

static void expand_with_region(const expander *e, const sy_node *node) {
  sy_node key = *node;
  sy_op op = separable_operator(node);
  if (op != SY_OP_COUNT) {
    key.body = sy_combiner(e->into->module, op, sy_part_dtype(node->type.dtype));
    e->values[node->id] = part_by_part(e, key);
    return;
  }
  sy_node **args = SY_NEW(e->c, sy_node *, 2 * node->nargs);
  key.args = args;
  key.nargs = 0;
  for (int i = 0; i < node->nargs; i++) key.nargs = push_parts(operand(e, node, i), args, key.nargs);
  if (node->body) key.body = expand_region(e->c, node->body, node->op == SY_OP_SORT);
  const sy_func **regions = SY_NEW(e->c, const sy_func *, node->nregions);
  for (int i = 0; i < node->nregions; i++) regions[i] = expand_region(e->c, node->regions[i], false);
  key.regions = regions;
  sy_node *const *results = sy_intern(e->into, &key)->results;
  for (int i = 0; i < node->nresults && !sy_module_failed(e->into->module); i++) {
    sy_complex_parts *value = &e->values[node->results[i]->id];
    value->re = *results++;
    if (sy_is_complex(node->results[i]->type.dtype)) value->im = *results++;
  }
}

static void expand_composite(const expander *e, const sy_node *node) {
  sy_complex_parts *args = SY_NEW(e->c, sy_complex_parts, node->nargs);
  for (int i = 0; i < node->nargs; i++) args[i] = operand(e, node, i);
  const sy_complex_parts *values = expand_body(e->c, node->body, e->into, args);
  for (int i = 0; i < node->nresults; i++) e->values[node->results[i]->id] = values[node->body->results[i]->id];
}

// Gives the value of each live node.
static sy_complex_parts *expand_body(sy_compiler *c, const sy_func *func, sy_func *into,
                                     const sy_complex_parts *params) {
  expander e = {c, into, SY_NEW(c, sy_complex_parts, func->nnodes)};
  bool *live = SY_NEW(c, bool, func->nnodes);
  sy_func_mark_live(func, live);
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    if (!live[id] || node->op == SY_OP_RESULT) continue;
    if (node->op == SY_OP_PARAMETER) {
      e.values[id] = params[sy_attr(node, SY_INDEX)];
    } else if (!involves_complex(node)) {
      sy_node *const *results = applied(&e, *node, real_part)->results;
      for (int i = 0; i < node->nresults && !sy_module_failed(func->module); i++)
        e.values[node->results[i]->id].re = results[i];
    } else if (node->op == SY_OP_COMPOSITE && !sy_has_side_effect(node)) {
      expand_composite(&e, node);
    } else if (node->op == SY_OP_COMPOSITE || node->op == SY_OP_MANUAL) {
      sy_node *const *results = applied(&e, *node, joined)->results;
      for (int i = 0; i < node->nresults && !sy_module_failed(func->module); i++)
        e.values[node->results[i]->id] = split(results[i]);
    } else if (node->body || node->nregions) {
      expand_with_region(&e, node);
    } else {
      e.values[id] = single_result(&e, node);
    }
    if (sy_module_failed(func->module)) sy_compiler_fail(c, sy_module_check(func->module));
  }
  return e.values;
}

const sy_func *sy_expand_complex(sy_compiler *c, const sy_func *func) {
  int id = 0;
  while (id < func->nnodes && !involves_complex(func->nodes[id])) id++;
  if (id == func->nnodes) return func;
  sy_func *into = sy_func_create(func->module);
  sy_complex_parts *params = SY_NEW(c, sy_complex_parts, func->nparams);
  for (int i = 0; i < func->nparams; i++) params[i] = split(sy_parameter(into, &func->params[i]->type));
  const sy_complex_parts *values = expand_body(c, func, into, params);
  sy_node **results = SY_NEW(c, sy_node *, func->nresults);
  for (int i = 0; i < func->nresults; i++) results[i] = joined(values[func->results[i]->id]);
  sy_func_return(into, func->nresults, results);
  if (sy_module_failed(func->module)) sy_compiler_fail(c, sy_module_check(func->module));
  return into;
}

// Rewrites a module for XLA, whose algebraic simplifier treats floats as real numbers, with no option to stop it.
//
// It turns x / c into x * (1 / c), a / b / c into a / (b * c) and a / sqrt(b) into a * rsqrt(b), and it merges the
// constants of (x + c) + d and (x * c) * d. Each moves a result by a last place, which a cast or a comparison then
// magnifies. So the operand that such a rule would match is hidden behind a select, whose condition is a `true` that
// has passed through an optimization barrier. Only that one scalar is held up by the barrier, and the select still
// fuses.
//
// On a CPU, LLVM also fuses a product into a sum, which skips its rounding: x * c - floor(x * c) can then be negative.
// On a GPU, a quotient of f32 may be two last places off. That of f64 is not, and it rounds to the right f32.
#include "runtime/target/target.h"

#include "ir/core/build.h"
#include "ir/print/text.h"
#include "ir/sharding/placement.h"
#include "runtime/target/in_place.h"
#include "runtime/target/narrow_loops.h"
#include "runtime/target/overfusion.h"

typedef enum scope {
  MAIN,
  CONTROL_FLOW,  // its parameters may turn out to be constants
  DECOMPOSITION, // a formula of our own, in which only a quotient by a constant has to be exact, as in a mean
  COMBINER,      // copied as it is
} scope;

typedef enum processor { CPU, GPU, OTHER } processor;

typedef struct rewriter {
  sy_func *into;
  scope scope;
  processor processor;
  bool *constant;   // by id: the node depends on no parameter, so XLA can fold it
  sy_node **copies; // by id
} rewriter;

static sy_node *hidden(sy_node *x) {
  sy_node *truth = sy_splat_int(x->func, SY_BOOL, SY_NO_INTS, true);
  return sy_select(sy_unary(SY_OP_OPTIMIZATION_BARRIER, truth), x, sy_like(x, 1));
}

// Barriers are gone by the time that LLVM runs, so this select depends on the data. It changes only the sign of a NaN.
static sy_node *rounded(sy_node *product) {
  return sy_select(sy_compare(SY_NE, product, product), sy_unary(SY_OP_NEGATE, product), product);
}

// The op that computes the elements, behind the moves and conversions that XLA sees through.
static const sy_node *source_of(const sy_node *x) {
  while (x->nargs == 1 && (x->op == SY_OP_CONVERT || sy_ops[x->op].traits & SY_MOVES)) x = x->args[0];
  return x;
}

static bool is_sum(const sy_node *x) { return x->op == SY_OP_ADD || x->op == SY_OP_SUBTRACT; }

// XLA drops x + 0, which turns -0 into 0.
static bool is_zero(const sy_node *x) {
  x = source_of(x);
  return x->op == SY_OP_CONSTANT && x->splat && sy_load_double(x->type.dtype, x->data) == 0;
}

// Whether x is a sum or a product, as `user` is, with a constant that could move into `user`.
static bool offers_constant(const rewriter *r, const sy_node *user, const sy_node *x) {
  x = source_of(x);
  if (is_sum(user) ? !is_sum(x) : x->op != SY_OP_MULTIPLY) return false;
  return r->constant[x->args[0]->id] || r->constant[x->args[1]->id];
}

static bool must_hide(const rewriter *r, const sy_node *node, int place) {
  if (r->scope == COMBINER || node->nargs != 2 || !sy_is_inexact(node->type.dtype)) return false;
  const sy_node *x = node->args[place], *other = node->args[1 - place];
  if (r->scope == DECOMPOSITION) return node->op == SY_OP_DIVIDE && place == 1 && r->constant[x->id];
  if (node->op == SY_OP_DIVIDE) return r->scope != MAIN || source_of(x)->op != SY_OP_PARAMETER;
  if (is_sum(node)) return is_zero(x) || (offers_constant(r, node, x) && r->constant[other->id]);
  return node->op == SY_OP_MULTIPLY && offers_constant(r, node, x) &&
         (r->constant[other->id] || other->op == SY_OP_BROADCAST || offers_constant(r, node, other));
}

static bool must_round(const rewriter *r, const sy_node *user, const sy_node *x) {
  return r->processor == CPU && r->scope <= CONTROL_FLOW && is_sum(user) && source_of(x)->op == SY_OP_MULTIPLY &&
         sy_is_float(x->type.dtype);
}

// XLA's tanh is several last places off near 1, which its gradient, 1 - y^2, magnifies. A narrow float cannot show
// that.
static bool needs_better_tanh(const rewriter *r, const sy_node *node) {
  if (node->op != SY_OP_TANH || r->scope > CONTROL_FLOW || !sy_is_float(node->type.dtype)) return false;
  const sy_node *x = node->args[0];
  sy_dtype dtype = (x->op == SY_OP_CONVERT ? x->args[0] : x)->type.dtype;
  return sy_compute_dtype(dtype) == dtype;
}

// From 0.625 on, the distance from 1 is below 1/2, so its own rounding errors are smaller than the result's last place.
static sy_node *better_tanh(sy_node *x) {
  sy_node *size = sy_unary(SY_OP_ABS, x), *one = sy_like(x, 1);
  sy_node *far = sy_sub(one, sy_div(sy_like(x, 2), sy_add(sy_unary(SY_OP_EXP, sy_add(size, size)), one)));
  far = sy_select(sy_compare(SY_LT, x, sy_like(x, 0)), sy_unary(SY_OP_NEGATE, far), far);
  return sy_select(sy_compare(SY_GT, size, sy_like(x, 0.625)), far, sy_unary(SY_OP_TANH, x));
}

// What computes `node`. `key` is that node with its operands rewritten.
static sy_node *accurate_form(const rewriter *r, const sy_node *node, const sy_node *key) {
  if (needs_better_tanh(r, node)) return better_tanh(key->args[0]);
  if (node->op == SY_OP_DIVIDE && node->type.dtype == SY_F32 && r->processor == GPU && r->scope <= CONTROL_FLOW)
    return sy_convert(sy_div(sy_convert(key->args[0], SY_F64), sy_convert(key->args[1], SY_F64)), SY_F32);
  return sy_intern(r->into, key);
}

static void *scratch(sy_func *into, int count, size_t each) {
  void *memory = sy_arena_zalloc(sy_module_arena(into->module), (size_t)count * each);
  if (!memory) sy_module_fail(into->module, sy_out_of_memory());
  return memory;
}

static sy_func *rewrite_function(const sy_func *func, sy_func *into, scope kind, processor target);

static const sy_func *rewrite_body(const rewriter *r, const sy_node *node, const sy_func *body) {
  scope kind = node->op == SY_OP_COMPOSITE ? DECOMPOSITION : COMBINER;
  if (node->nregions || node->op == SY_OP_MANUAL) kind = CONTROL_FLOW;
  return rewrite_function(body, sy_func_create(r->into->module), kind > r->scope ? kind : r->scope, r->processor);
}

static void rewrite_node(rewriter *r, const sy_node *node) {
  sy_node **args = (sy_node **)scratch(r->into, node->nargs, sizeof(sy_node *));
  const sy_func **regions = (const sy_func **)scratch(r->into, node->nregions, sizeof(sy_func *));
  if (!args || !regions) return;
  bool constant = node->op != SY_OP_PARAMETER;
  for (int i = 0; i < node->nargs; i++) {
    args[i] = r->copies[node->args[i]->id];
    if (must_round(r, node, node->args[i])) {
      args[i] = rounded(args[i]);
    } else if (must_hide(r, node, i)) {
      args[i] = hidden(args[i]);
    }
    constant = constant && r->constant[node->args[i]->id];
  }
  for (int i = 0; i < node->nregions; i++) regions[i] = rewrite_body(r, node, node->regions[i]);
  sy_node key = *node;
  key.args = args;
  if (node->nregions) key.regions = regions;
  if (node->body) key.body = rewrite_body(r, node, node->body);
  r->constant[node->id] = constant;
  sy_node *copy =
      node->op == SY_OP_WHILE && r->processor == CPU ? sy_narrow_loop(r->into, &key) : accurate_form(r, node, &key);
  r->copies[node->id] = node->op == SY_OP_RESULT ? sy_bitcast(copy, node->type.dtype) : copy; // it may come as bits
}

static sy_func *rewrite_function(const sy_func *func, sy_func *into, scope kind, processor target) {
  rewriter r = {into, kind, target, scratch(into, func->nnodes, sizeof(bool)),
                (sy_node **)scratch(into, func->nnodes, sizeof(sy_node *))};
  bool *live = scratch(into, func->nnodes, sizeof(bool));
  sy_node **results = (sy_node **)scratch(into, func->nresults, sizeof(sy_node *));
  if (!r.constant || !r.copies || !live || !results) return into;
  sy_func_mark_live(func, live);
  bool unfuses = target == CPU && kind <= CONTROL_FLOW && !sy_module_placement(into->module)->devices;
  const bool *overfused = unfuses ? sy_find_overfused(func, into->module) : NULL;
  for (int i = 0; i < func->nparams; i++) sy_parameter(into, &func->params[i]->type);
  for (int id = 0; id < func->nnodes && !sy_module_failed(into->module); id++) {
    if (live[id]) rewrite_node(&r, func->nodes[id]);
    if (overfused && overfused[id] && !sy_module_failed(into->module)) r.copies[id] = sy_unfused(r.copies[id]);
  }
  if (sy_module_failed(into->module)) return into;
  for (int i = 0; i < func->nresults; i++) results[i] = r.copies[func->results[i]->id];
  sy_func_return(into, func->nresults, results);
  for (int i = 0; i < func->nparams; i++) {
    if (func->aliases[i] >= 0) sy_func_donate(into->params[i], func->aliases[i]);
  }
  return into;
}

bool sy_device_is_host(const sy_device *device) { return strcmp(device->properties[0].value, "systolic") == 0; }

static processor processor_of(const sy_device *device) {
  return sy_device_is_cpu(device) ? CPU : strcmp(device->properties[0].value, "cuda") == 0 ? GPU : OTHER;
}

sy_error *sy_print_for(const sy_device *device, const sy_module *module, char **out, size_t *length) {
  if (sy_device_is_host(device) || !sy_module_main(module)->results) return sy_print(module, out, length);
  sy_module *rewritten = NULL;
  SY_TRY(sy_module_create(&rewritten));
  *sy_module_placement(rewritten) = *sy_module_placement(module); // the lists are borrowed
  if (sy_device_is_cpu(device) && !sy_module_placement(module)->devices) {
    sy_update_in_place(rewrite_function(sy_module_main(module), sy_func_create(rewritten), MAIN, CPU),
                       sy_module_main(rewritten));
  } else {
    rewrite_function(sy_module_main(module), sy_module_main(rewritten), MAIN, processor_of(device));
  }
  sy_error *error = sy_print(rewritten, out, length);
  sy_module_destroy(rewritten);
  return error;
}

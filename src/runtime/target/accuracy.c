// XLA's algebraic simplifier treats floats as real numbers, and there is no option to stop it.
//
// It turns x / c into x * (1 / c), a / b / c into a / (b * c) and a / sqrt(b) into a * rsqrt(b), and it merges the
// constants of (x + c) + d and (x * c) * d. Each moves a result by a last place, which a cast or a comparison then
// magnifies. So the operand that such a rule would match is hidden behind a select, whose condition is a `true` that
// has passed through an optimization barrier. Only that one scalar is held up by the barrier, and the select still
// fuses.
//
// On a CPU, LLVM also fuses a product into a sum, which skips its rounding: x * c - floor(x * c) can then be negative.
// On a GPU, a quotient of f32 may be two last places off. That of f64 is not, and it rounds to the right f32.
#include "runtime/target/accuracy.h"

#include "ir/core/build.h"
#include "ir/core/copy.h"
#include "ir/core/module.h"
#include "runtime/target/xla_cpu/in_place.h"
#include "runtime/target/xla_cpu/narrow_loops.h"
#include "runtime/target/xla_cpu/overfusion.h"

// The kind of function that is being rewritten. A function inside another gets the later of their two kinds.
typedef enum scope {
  MAIN,
  CONTROL_FLOW,  // its parameters may turn out to be constants
  DECOMPOSITION, // a formula of our own, in which only a quotient by a constant has to be exact, as in a mean
  COMBINER,      // copied as it is
} scope;

// The state of the pass within one function.
typedef struct rewriter {
  scope scope;
  sy_target_kind target;
  bool *constant;        // by id: the node depends on no parameter, so XLA can fold it
  const bool *overfused; // by id, or NULL: the node must be stored
} rewriter;

static sy_node *hidden(sy_node *x) {
  sy_node *truth = sy_splat_int(x->func, SY_BOOL, SY_NO_INTS, true);
  return sy_select(sy_optimization_barrier(1, &truth), x, sy_like(x, 1));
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

// XLA drops the addition in x + 0, although it should turn -0 into 0.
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
  return r->target == SY_TARGET_XLA_CPU && r->scope <= CONTROL_FLOW && is_sum(user) &&
         source_of(x)->op == SY_OP_MULTIPLY && sy_is_float(x->type.dtype);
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

static bool needs_wider_quotient(const rewriter *r, const sy_node *node) {
  return node->op == SY_OP_DIVIDE && node->type.dtype == SY_F32 && r->target == SY_TARGET_CUDA &&
         r->scope <= CONTROL_FLOW;
}

// Builds the node from its rewritten operands and regions.
static sy_node *accurate_form(const rewriter *r, const sy_node_copy *copy) {
  const sy_node *node = copy->original;
  if (node->op == SY_OP_WHILE && r->target == SY_TARGET_XLA_CPU) return sy_narrow_loop(copy->into, &copy->key);
  if (needs_better_tanh(r, node)) return better_tanh(copy->args[0]);
  if (needs_wider_quotient(r, node)) {
    sy_node *dividend = sy_convert(copy->args[0], SY_F64), *divisor = sy_convert(copy->args[1], SY_F64);
    return sy_convert(sy_div(dividend, divisor), SY_F32);
  }
  sy_node *same = sy_intern(copy->into, &copy->key);
  return node->op == SY_OP_RESULT ? sy_bitcast(same, node->type.dtype) : same; // a narrow loop gives integers
}

static sy_func *rewrite_function(const sy_func *func, sy_func *into, scope kind, sy_target_kind target);

static const sy_func *rewrite_body(const sy_node_copy *copy, const sy_func *body) {
  const rewriter *r = copy->user;
  const sy_node *node = copy->original;
  scope kind = node->op == SY_OP_COMPOSITE ? DECOMPOSITION : COMBINER;
  if (node->nregions || node->op == SY_OP_MANUAL) kind = CONTROL_FLOW;
  if (r->scope > kind) kind = r->scope;
  return rewrite_function(body, sy_func_create(copy->into->module), kind, r->target);
}

static sy_node *rewrite_node(sy_node_copy *copy) {
  const rewriter *r = copy->user;
  const sy_node *node = copy->original;
  sy_module *module = copy->into->module;
  const sy_func **regions = (const sy_func **)sy_module_zalloc(module, (size_t)node->nregions * sizeof(sy_func *));
  if (!regions) return NULL;
  bool constant = true;
  for (int i = 0; i < node->nargs; i++) {
    if (must_round(r, node, node->args[i])) {
      copy->args[i] = rounded(copy->args[i]);
    } else if (must_hide(r, node, i)) {
      copy->args[i] = hidden(copy->args[i]);
    }
    constant = constant && r->constant[node->args[i]->id];
  }
  r->constant[node->id] = constant;
  for (int i = 0; i < node->nregions; i++) regions[i] = rewrite_body(copy, node->regions[i]);
  copy->key.regions = regions;
  if (node->body) copy->key.body = rewrite_body(copy, node->body);
  sy_node *value = accurate_form(r, copy);
  return r->overfused && r->overfused[node->id] && !sy_module_failed(module) ? sy_unfused(value) : value;
}

static sy_func *rewrite_function(const sy_func *func, sy_func *into, scope kind, sy_target_kind target) {
  bool unfuses = target == SY_TARGET_XLA_CPU && kind <= CONTROL_FLOW && !sy_module_placement(into->module)->devices;
  rewriter r = {kind, target, sy_module_zalloc(into->module, (size_t)func->nnodes),
                unfuses ? sy_find_overfused(func, into->module) : NULL};
  return sy_func_copy(func, into, &(sy_rewrite){.node = rewrite_node}, &r);
}

void sy_keep_accuracy(sy_target_kind target, const sy_func *func, sy_func *into) {
  rewrite_function(func, into, MAIN, target);
}

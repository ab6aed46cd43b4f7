// What the source's values stand for, and how those from outside a region get into it.
#include "ir/core/composites.h"
#include "ir/core/control.h"
#include "ir/core/module.h"
#include "ir/core/type_text.h"
#include "ir/import/import.h"

enum { LONGEST_COPY = 32 }; // a chain of ops on constants that a region repeats

// Counts the tensors in a type, and lists them too if there is a list.
static void add_leaves(sy_importer *im, const sy_source_type *type, int depth, sy_leaves *to) {
  static const sy_source_type token = {.kind = SY_SOURCE_TENSOR, .tensor = {SY_BOOL, 1, {0}}};
  if (type->kind == SY_SOURCE_OTHER) {
    SY_IMPORT_FAIL(im, SY_UNIMPLEMENTED, "this type is not supported: %.*s", SY_SHOW(type->name));
  } else if (type->kind != SY_SOURCE_TUPLE) {
    if (to->at) to->at[to->count] = type->kind == SY_SOURCE_TOKEN ? &token : type;
    to->count++;
  } else if (depth == SY_MAX_DEPTH) {
    SY_IMPORT_FAIL(im, SY_INVALID, "tuples nest more than %d deep", SY_MAX_DEPTH);
  } else {
    for (int i = 0; i < type->nmembers && sy_import_charge(im, 1); i++) add_leaves(im, type->members[i], depth + 1, to);
  }
}

sy_leaves sy_import_leaves(sy_importer *im, int count, const sy_source_value *values) {
  sy_leaves counted = {0};
  for (int i = 0; i < count && sy_import_ok(im); i++) add_leaves(im, values[i].type, 0, &counted);
  sy_import_charge(im, count / 8);
  sy_leaves leaves = {0, sy_import_zalloc(im, counted.count, sizeof(sy_source_type *))};
  for (int i = 0; i < count && sy_import_ok(im); i++) add_leaves(im, values[i].type, 0, &leaves);
  return sy_import_ok(im) ? leaves : (sy_leaves){0};
}

static void check_type(sy_importer *im, const sy_type *declared, const sy_node *node) {
  if (sy_type_equal(declared, &node->type)) return;
  char said[SY_TYPE_TEXT], actual[SY_TYPE_TEXT];
  sy_type_text(declared, said);
  sy_type_text(&node->type, actual);
  SY_IMPORT_FAIL(im, SY_INVALID, "a value of %s is declared as %s", actual, said);
}

void sy_import_bind(sy_importer *im, int count, sy_source_value *values, sy_values nodes) {
  int next = 0;
  for (int i = 0; i < count && sy_import_ok(im); i++) {
    sy_source_value *value = &values[i];
    sy_leaves leaves =
        value->type->kind == SY_SOURCE_TENSOR ? (sy_leaves){1, &value->type} : sy_import_leaves(im, 1, value);
    next += leaves.count;
    if (next > nodes.count || !nodes.at) break;
    value->count = leaves.count;
    value->nodes = nodes.at + next - leaves.count;
    for (int j = 0; j < leaves.count; j++) check_type(im, &leaves.at[j]->tensor, value->nodes[j]);
  }
  if (next != nodes.count) SY_IMPORT_FAIL(im, SY_INVALID, "%d values do not match the declared types", nodes.count);
}

void sy_import_take(sy_importer *im, sy_func *func, int own_params, const sy_closure *closure, int count) {
  for (int i = func->nparams - own_params; i < count && sy_import_charge(im, 1); i++) {
    sy_parameter(func, &closure->captured.at[i]->type);
  }
}

static sy_node *capture(sy_importer *im, sy_scope *scope, sy_node *node) {
  sy_closure *closure = scope->closure;
  int *place = sy_map_find(&closure->places, (const void *)&node, sizeof(sy_node *));
  if (!place) {
    sy_values *list = &closure->captured;
    if (!(list->count & (list->count - 1))) { // it is full at each power of two
      sy_node **grown = sy_import_zalloc(im, 2 * (int64_t)list->count + 1, sizeof(sy_node *));
      for (int i = 0; grown && i < list->count; i++) grown[i] = list->at[i];
      if (grown) list->at = grown;
    }
    if (!(place = sy_import_zalloc(im, 1, sizeof *place))) return sy_func_placeholder(scope->func);
    *place = list->count;
    list->at[list->count++] = node;
    sy_module_fail(im->module, sy_map_put(&closure->places, (const void *)&node, sizeof(sy_node *), place));
  }
  sy_import_take(im, scope->func, scope->own_params, closure, *place + 1);
  return sy_import_ok(im) ? scope->func->params[scope->own_params + *place] : sy_func_placeholder(scope->func);
}

// Whether it is cheaper for a region to build the value again than to take it as a parameter.
static bool is_cheap(const sy_node *node) {
  if (node->op == SY_OP_BROADCAST) node = node->args[0];
  return node->splat || node->op == SY_OP_IOTA;
}

static sy_node *bring(sy_importer *im, sy_scope *scope, sy_node *node, int depth);

static sy_node *repeat(sy_importer *im, sy_scope *scope, const sy_node *node, int depth) {
  if (node->op == SY_OP_PARAMETER || sy_is_random_key(node) || sy_has_side_effect(node) || depth == LONGEST_COPY) {
    SY_IMPORT_FAIL(im, SY_UNIMPLEMENTED, "this region may use only constants from outside");
  }
  sy_node key = *node, **args = sy_import_zalloc(im, node->nargs, sizeof(sy_node *));
  for (int i = 0; args && i < node->nargs; i++) args[i] = bring(im, scope, node->args[i], depth + 1);
  key.args = args;
  sy_import_charge(im, 1 + (node->data && !node->splat ? sy_type_bytes(&node->type) / SY_BYTES_PER_OP : 0));
  return sy_intern(scope->func, &key);
}

// Makes a node of this scope, or of an enclosing one, usable in this scope, by capturing it or by building it again.
static sy_node *bring(sy_importer *im, sy_scope *scope, sy_node *node, int depth) {
  if (node->func == scope->func || !sy_import_ok(im)) return node;
  if (!scope->outer) return sy_func_fail(scope->func, sy_errorf(SY_INVALID, "a value is used outside its region"));
  sy_node *copy = sy_map_find(&scope->copies, (const void *)&node, sizeof(sy_node *));
  if (copy) return copy;
  bool captures = scope->closure && !is_cheap(node);
  copy = captures ? capture(im, scope, bring(im, scope->outer, node, depth)) : repeat(im, scope, node, depth);
  sy_module_fail(im->module, sy_map_put(&scope->copies, (const void *)&node, sizeof(sy_node *), copy));
  return copy;
}

sy_values sy_import_operands(sy_importer *im, const sy_source_op *op) {
  int64_t count = 0;
  if (!sy_import_charge(im, op->nargs / 8)) return (sy_values){0};
  for (int i = 0; i < op->nargs; i++) {
    if (!op->args[i]->nodes) {
      SY_IMPORT_FAIL(im, SY_INVALID, "operand %d is used before it is defined", i);
      return (sy_values){0};
    }
    count += op->args[i]->count;
  }
  sy_values values = {0, sy_import_zalloc(im, count, sizeof(sy_node *))};
  for (int i = 0; values.at && i < op->nargs; i++) {
    const sy_source_value *arg = op->args[i];
    for (int j = 0; j < arg->count; j++) values.at[values.count++] = bring(im, im->scope, arg->nodes[j], 0);
  }
  return sy_import_ok(im) ? values : (sy_values){0};
}

sy_values sy_import_region(sy_importer *im, const sy_source_region *region, sy_func *func, sy_closure *closure) {
  sy_scope scope = {
      .func = func, .outer = im->scope, .depth = im->scope ? im->scope->depth + 1 : 0, .closure = closure};
  if (scope.depth > SY_MAX_NESTING) {
    SY_IMPORT_FAIL(im, SY_INVALID, "regions and decompositions nest more than %d deep", SY_MAX_NESTING);
  }
  sy_leaves types = sy_import_leaves(im, region->nparams, region->params);
  sy_values params = {types.count, sy_import_zalloc(im, types.count, sizeof(sy_node *))};
  if (!sy_import_charge(im, 1 + types.count)) return (sy_values){0};
  for (int i = 0; i < types.count; i++) params.at[i] = sy_parameter(func, &types.at[i]->tensor);
  scope.own_params = types.count;
  im->scope = &scope;
  sy_values results = sy_import_inline(im, region, params);
  im->scope = scope.outer;
  sy_map_clear(&scope.copies, NULL);
  return results;
}

const sy_func *sy_import_closed(sy_importer *im, const sy_source_region *region) {
  sy_func *func = sy_func_create(im->module);
  sy_values results = sy_import_region(im, region, func, NULL);
  sy_func_return(func, results.count, results.at);
  return func;
}

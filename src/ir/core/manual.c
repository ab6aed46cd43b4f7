// SY_CUTS is a matrix with a row for each sharding: the dimension, size and stride of each cut, padded with sizes of 1.
#include "ir/core/manual.h"

#include "ir/core/module.h"
#include "ir/core/shape.h"

enum { DIM, SIZE, STRIDE, CUT_FIELDS };

static sy_ints encode(sy_module *module, int count, const sy_sharding *shardings) {
  int64_t most = 1;
  for (int i = 0; i < count; i++) most = sy_max64(most, shardings[i].ncuts);
  int64_t length = 1 + count * most * CUT_FIELDS;
  int64_t *attr = sy_module_zalloc(module, (size_t)length * sizeof *attr), *at = attr;
  if (!attr) return SY_NO_INTS;
  *at++ = most * CUT_FIELDS;
  for (const sy_sharding *sharding = shardings; sharding < shardings + count; sharding++) {
    for (int k = 0; k < most; k++, at += CUT_FIELDS) {
      sy_cut cut = k < sharding->ncuts ? sharding->cuts[k] : (sy_cut){0, 1, 1};
      at[DIM] = cut.dim;
      at[SIZE] = cut.size;
      at[STRIDE] = cut.stride;
    }
  }
  return (sy_ints){(int)length, attr};
}

sy_node *sy_constrain(sy_node *x, const sy_sharding *sharding) {
  sy_node key = {.op = SY_OP_SHARDING, .nargs = 1, .args = &x};
  key.attrs[SY_CUTS] = encode(x->func->module, 1, sharding);
  key.attrs[SY_CLOSED_DIMS] = SY_INTS(sharding->closed & ((1U << x->type.rank) - 1));
  return sy_intern(x->func, &key);
}

sy_node *sy_manual(sy_func *func, int nargs, sy_node *const *args, const sy_sharding *shardings, const sy_func *body) {
  sy_node key = {.op = SY_OP_MANUAL, .nargs = nargs, .args = args, .body = body};
  key.attrs[SY_CUTS] = encode(func->module, nargs + body->nresults, shardings);
  return sy_intern(func, &key);
}

static int narrowed(int64_t number) { return number >= 0 && number <= SY_MAX_REPLICAS ? (int)number : -1; }

static bool decode(const sy_node *node, int index, sy_sharding *out) {
  const sy_node *value = index < node->nargs ? node->args[index] : node->body->results[index - node->nargs];
  int64_t columns = sy_attr(node, SY_CUTS);
  const int64_t *row = node->attrs[SY_CUTS].v + 1 + index * columns;
  *out = (sy_sharding){.closed = node->op == SY_OP_SHARDING ? (uint32_t)sy_attr(node, SY_CLOSED_DIMS) : 0};
  for (const int64_t *at = row; at < row + columns; at += CUT_FIELDS) {
    sy_cut cut = {narrowed(at[DIM]), narrowed(at[SIZE]), narrowed(at[STRIDE])};
    if (cut.size != 1 && !sy_sharding_cut(out, value->type.rank, cut)) return false;
  }
  return true;
}

sy_sharding sy_node_sharding(const sy_node *node, int index) {
  sy_sharding sharding;
  decode(node, index, &sharding);
  return sharding;
}

static sy_error *need_shardings(const sy_node *node, int count) {
  sy_ints attr = node->attrs[SY_CUTS];
  SY_NEED(attr.n > 0 && attr.v[0] > 0 && attr.v[0] <= attr.n && attr.v[0] % CUT_FIELDS == 0 &&
              attr.n == 1 + count * attr.v[0],
          "there must be %d shardings", count);
  sy_sharding unused;
  for (int i = 0; i < count; i++) SY_NEED(decode(node, i, &unused), "sharding %d does not fit its array", i);
  return NULL;
}

sy_error *sy_rule_sharding(sy_draft *draft) { return need_shardings(&draft->node, 1); }

static sy_type whole_of(const sy_node *part, const sy_node *node, int index) {
  sy_sharding sharding = sy_node_sharding(node, index);
  sy_type whole = part->type;
  for (int d = 0; d < sharding.rank; d++) whole.dims[d] *= sharding.tiles[d];
  return whole;
}

sy_type sy_manual_result_type(const sy_node *node, int index) {
  return whole_of(node->body->results[index], node, node->nargs + index);
}

sy_error *sy_rule_manual(sy_draft *draft) {
  sy_node *node = &draft->node;
  const sy_func *body = node->body;
  SY_NEED(body->nparams == node->nargs && body->nresults > 0, "the body must take each operand, and have a result");
  SY_TRY(need_shardings(node, node->nargs + body->nresults));
  for (int i = 0; i < node->nargs; i++) {
    sy_type whole = whole_of(body->params[i], node, i);
    SY_NEED(sy_type_equal(&whole, &node->args[i]->type), "the body must take one part of operand %d", i);
  }
  node->nresults = body->nresults;
  node->type = sy_manual_result_type(node, 0);
  return NULL;
}

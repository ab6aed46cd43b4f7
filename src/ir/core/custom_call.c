// The builder and the shape rule of a custom call.
#include "ir/core/custom_call.h"

#include "ir/core/module.h"
#include "ir/core/shape.h"

static int rank_at(const sy_node *node, int place, int index) {
  return (place == SY_CALL_OPERAND_LAYOUTS ? &node->args[index]->type : &node->result_types[index])->rank;
}

// A node keeps the layouts of all its operands in one list, and those of its results in another.
static void set_layouts(sy_module *module, sy_node *key, int place, int count, const sy_ints *layouts) {
  int64_t *all = sy_module_zalloc(module, (size_t)count * SY_MAX_RANK * sizeof *all);
  int length = 0;
  for (int i = 0; all && i < count; i++) {
    int rank = rank_at(key, place, i);
    bool given = layouts && layouts[i].n;
    if (rank > SY_MAX_RANK || (given && layouts[i].n != rank)) {
      sy_module_fail(module, sy_errorf(SY_INVALID, "custom_call: a layout must list each dimension of its array"));
      return;
    }
    for (int d = 0; d < rank; d++) all[length++] = given ? layouts[i].v[d] : rank - 1 - d;
  }
  key->attrs[place] = (sy_ints){length, all};
}

sy_node *sy_custom_call(sy_func *func, int nargs, sy_node *const *args, const sy_kernel_call *call) {
  sy_node key = {
      .op = SY_OP_CUSTOM_CALL,
      .nargs = nargs,
      .args = args,
      .nresults = call->nresults,
      .attrs = {[SY_CALL_API_VERSION] = SY_INTS(sy_max64(call->api_version, 1)), [SY_CALL_ALIASES] = call->aliases},
      .name = call->target,
      .nbytes_attrs = call->nattrs,
      .bytes_attrs = call->attrs,
      .result_types = call->results};
  set_layouts(func->module, &key, SY_CALL_OPERAND_LAYOUTS, nargs, call->operand_layouts);
  set_layouts(func->module, &key, SY_CALL_RESULT_LAYOUTS, call->nresults, call->result_layouts);
  return sy_intern(func, &key);
}

static sy_error *check_layouts(const sy_node *node, int place, int count) {
  sy_ints rest = node->attrs[place];
  for (int i = 0; i < count; i++) {
    int rank = rank_at(node, place, i);
    sy_dim_set seen = 0;
    SY_NEED(rank <= rest.n, "a layout is missing");
    SY_TRY(sy_take_dims((sy_ints){rank, rest.v}, rank, &seen, "layout"));
    rest = (sy_ints){rest.n - rank, rest.v + rank};
  }
  return sy_need_length(rest, 0, "the end of the layouts");
}

static sy_error *check_aliases(const sy_node *node) {
  sy_ints pairs = node->attrs[SY_CALL_ALIASES];
  SY_NEED(pairs.n % 2 == 0, "aliases come in pairs");
  for (int i = 0; i < pairs.n; i += 2) {
    int64_t result = pairs.v[i], operand = pairs.v[i + 1];
    SY_NEED(result >= 0 && result < node->nresults && operand >= 0 && operand < node->nargs &&
                sy_type_equal(&node->result_types[result], &node->args[operand]->type),
            "an alias must pair a result with an operand of the same type");
  }
  return NULL;
}

sy_error *sy_rule_custom_call(sy_draft *draft) {
  sy_node *node = &draft->node;
  SY_NEED(node->name && *node->name, "the target must have a name");
  SY_NEED(node->nresults >= 1 && node->nresults <= SY_MAX_RESULTS, "there must be 1 to %d results", SY_MAX_RESULTS);
  for (int i = 0; i < node->nresults; i++) SY_TRY(sy_type_check(&node->result_types[i]));
  for (int i = 0; i < node->nbytes_attrs; i++) {
    const char *name = node->bytes_attrs[i].name;
    SY_NEED(sy_is_plain_name(name), "an attribute's name must be an identifier");
    for (int j = 0; j < i; j++) SY_NEED(strcmp(name, node->bytes_attrs[j].name) != 0, "%s is set twice", name);
  }
  node->type = node->result_types[0];
  SY_TRY(check_layouts(node, SY_CALL_OPERAND_LAYOUTS, node->nargs));
  SY_TRY(check_layouts(node, SY_CALL_RESULT_LAYOUTS, node->nresults));
  return check_aliases(node);
}

// The builders and shape rules of control flow.
#include "ir/core/control.h"

#include "ir/core/build.h"
#include "ir/core/module.h"
#include "ir/core/shape.h"

sy_node *sy_while(int count, sy_node *const *initial, const sy_func *condition, const sy_func *body) {
  const sy_func *regions[] = {condition, body};
  return sy_intern(initial[0]->func,
                   &(sy_node){.op = SY_OP_WHILE, .nargs = count, .args = initial, .nregions = 2, .regions = regions});
}

sy_node *sy_case(int nargs, sy_node *const *args, int nbranches, const sy_func *const *branches) {
  return sy_intern(
      args[0]->func,
      &(sy_node){.op = SY_OP_CASE, .nargs = nargs, .args = args, .nregions = nbranches, .regions = branches});
}

sy_node *sy_callback(sy_func *func, int64_t id, int nargs, sy_node *const *args, int nresults, const sy_type *results) {
  sy_func *body = sy_func_create(func->module);
  sy_node **zeros = sy_module_zalloc(func->module, (size_t)nresults * sizeof(sy_node *));
  if (sy_module_failed(func->module)) return sy_func_placeholder(func);
  for (int i = 0; i < nargs; i++) sy_parameter(body, &args[i]->type);
  for (int i = 0; i < nresults; i++)
    zeros[i] = sy_splat(body, results[i].dtype, (sy_ints){results[i].rank, results[i].dims}, 0);
  sy_func_return(body, nresults, zeros);
  sy_state(body)->has_side_effect = true;
  return sy_intern(func, &(sy_node){.op = SY_OP_COMPOSITE,
                                    .nargs = nargs,
                                    .args = args,
                                    .name = "systolic.callback",
                                    .nsettings = 1,
                                    .settings = &(sy_setting){"id", (double)id},
                                    .body = body});
}

bool sy_has_side_effect(const sy_node *node) {
  bool found = node->body && sy_state(node->body)->has_side_effect;
  for (int i = 0; i < node->nregions; i++) found |= sy_state(node->regions[i])->has_side_effect;
  return found;
}

static bool same_types(int count, sy_node *const *nodes, int other_count, sy_node *const *others) {
  bool same = count == other_count;
  for (int i = 0; same && i < count; i++) same = sy_type_equal(&nodes[i]->type, &others[i]->type);
  return same;
}

sy_error *sy_rule_while(sy_draft *draft) {
  sy_node *node = &draft->node;
  SY_NEED(node->nregions == 2, "there must be a condition and a body");
  const sy_func *condition = node->regions[SY_WHILE_CONDITION], *body = node->regions[SY_WHILE_BODY];
  SY_NEED(same_types(node->nargs, node->args, condition->nparams, condition->params) &&
              same_types(node->nargs, node->args, body->nparams, body->params),
          "both regions must take the operands' types");
  SY_NEED(condition->nresults == 1 && sy_is_scalar(condition->results[0], SY_BOOL),
          "the condition must return one bool");
  SY_NEED(same_types(node->nargs, node->args, body->nresults, body->results),
          "the body must return the operands' types");
  node->nresults = node->nargs;
  return NULL;
}

sy_error *sy_rule_case(sy_draft *draft) {
  sy_node *node = &draft->node;
  SY_NEED(sy_is_scalar(node->args[0], SY_I32), "the index must be an i32 scalar");
  SY_NEED(node->nregions > 0 && node->regions[0]->nresults > 0, "there must be a branch, and a result");
  const sy_func *first = node->regions[0];
  for (int i = 0; i < node->nregions; i++) {
    const sy_func *branch = node->regions[i];
    SY_NEED(same_types(node->nargs - 1, node->args + 1, branch->nparams, branch->params),
            "branch %d must take the operands' types", i);
    SY_NEED(same_types(first->nresults, first->results, branch->nresults, branch->results),
            "branch %d returns other types than the first", i);
  }
  node->nresults = first->nresults;
  node->type = first->results[0]->type;
  return NULL;
}

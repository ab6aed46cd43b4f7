// Builds one of the composites of ir/core/composites.h together with its decomposition.
#pragma once

#include "ir/algorithms/nodes.h"
#include "ir/core/composites.h"

enum { SY_MAX_COMPOSITE_OPERANDS = 7 };

// A zeroed builder is ready. The decomposition is built in `body`, from the parameters that stand for the operands.
typedef struct sy_composite_builder {
  sy_func *body;
  int count;
  sy_node *operands[SY_MAX_COMPOSITE_OPERANDS];
} sy_composite_builder;

// Adds an operand, and returns the parameter that stands for it. An absent operand is NULL, and so is its parameter.
static inline sy_node *sy_composite_pass(sy_composite_builder *c, sy_node *operand) {
  if (!operand) return NULL;
  if (!c->body) c->body = sy_func_create(operand->func->module);
  c->operands[c->count++] = operand;
  return sy_parameter(c->body, &operand->type);
}

// Takes the results of the decomposition, and returns the composite.
static inline sy_node *sy_composite_finish(sy_composite_builder *c, const char *name, int nresults,
                                           sy_node *const *results, int nsettings, const sy_setting *settings) {
  sy_func_return(c->body, nresults, results);
  return sy_composite(name, c->count, c->operands, nsettings, settings, c->body);
}

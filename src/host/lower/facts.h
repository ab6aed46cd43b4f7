// What the analysis has found out about each node of a function, and the lazy value that lowering gives it.
#pragma once

#include "host/fusion/value.h"

enum { SY_MOST_CONSUMERS = 2 };

typedef struct sy_fact {
  bool live;
  int uses, last_user; // an id
  // The loops that would evaluate the node if it stayed lazy. A count above SY_MOST_CONSUMERS means many.
  int nconsumers;
  uint64_t consumers[SY_MOST_CONSUMERS];
  bool costly; // its expression would hold a slow function, or the output of a product
  bool shared; // too many loops would evaluate it: it goes to memory
  // The memory in which the node's elements end up, if that is known. The step that computes the node saves a copy by
  // writing there. Its type may be a half type where the node's type is f32.
  const sy_array_view *destination;
  // The order in which a later kernel or a result wants the elements, if any does. A temporary for them takes it.
  const sy_layout *order;
  const sy_node *product; // ADD: the dot or convolution that is computed here, with the other operand as its bias
  const sy_node *bias;
  // Its user computes it. It is such a product, a reshape between the product and its ADD, or joined index vectors.
  bool absorbed;
  bool listed; // it is on the lists of readers of the arrays that its value loads
  sy_value value;
} sy_fact;

static inline sy_fact *sy_fact_of(const sy_compiler *c, const sy_node *node) { return &c->facts[node->id]; }
static inline sy_value *sy_value_of(const sy_compiler *c, const sy_node *node) { return &c->facts[node->id].value; }
static inline sy_value *sy_operand(const sy_compiler *c, const sy_node *node, int i) {
  return sy_value_of(c, node->args[i]);
}

// The node's destination if that is dense and of the node's type, and otherwise a new temporary.
sy_array_view sy_dense_destination(sy_compiler *c, const sy_node *node);
// A new temporary for the node, in the order that its readers want.
sy_array_view sy_ordered_temporary(sy_compiler *c, const sy_node *node);
// Makes the node's value a load of the view.
void sy_set_loaded(sy_compiler *c, const sy_node *node, const sy_array_view *view);
// Gives result i of the node a dense place, and returns its address. That is NULL if nothing uses the result.
sy_address sy_result_if_used(sy_compiler *c, const sy_node *node, int i);

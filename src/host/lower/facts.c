#include "host/lower/facts.h"

sy_array_view sy_dense_destination(sy_compiler *c, const sy_node *node) {
  const sy_array_view *destination = sy_fact_of(c, node)->destination;
  if (destination && destination->dtype == node->type.dtype && sy_layout_is_dense(&destination->layout))
    return *destination;
  return sy_temporary(c, node->type.dtype, sy_type_count(&node->type));
}

sy_array_view sy_ordered_temporary(sy_compiler *c, const sy_node *node) {
  const sy_layout *order = sy_fact_of(c, node)->order;
  sy_array_view view = sy_temporary(c, node->type.dtype, sy_type_count(&node->type));
  if (order && sy_layout_fit(order, sy_dims(node), (int64_t[SY_MAX_RANK]){0})) view.layout = *order;
  return view;
}

void sy_set_loaded(sy_compiler *c, const sy_node *node, const sy_array_view *view) {
  sy_value_of(c, node)->expr = sy_expr_load(c, view);
}

sy_address sy_result_if_used(sy_compiler *c, const sy_node *node, int i) {
  if (!sy_fact_of(c, node->results[i])->live) return (sy_address){0};
  sy_array_view view = sy_dense_destination(c, node->results[i]);
  sy_set_loaded(c, node->results[i], &view);
  return view.at;
}

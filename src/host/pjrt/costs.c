// What a program costs, as JAX's cost_analysis() reports it.
#include <stdlib.h>

#include "host/pjrt/objects.h"

static double elements(const sy_node *node) { return (double)sy_type_count(&node->type); }

// The flops of the node itself: two for each term of a product, and one for each element that is computed or reduced.
static double own_flops(const sy_node *node) {
  if (node->op == SY_OP_DOT) {
    sy_ints summed = node->attrs[SY_DOT_LHS_CONTRACT];
    double terms = elements(node);
    for (int i = 0; i < summed.n; i++) terms *= (double)node->args[0]->type.dims[summed.v[i]];
    return 2 * terms;
  }
  if (node->op == SY_OP_CONVOLUTION) {
    int64_t filters = node->args[1]->type.dims[sy_attr(node, SY_CONV_KERNEL_DIMS)];
    return 2 * elements(node) * elements(node->args[1]) / (double)sy_max64(1, filters);
  }
  if (node->op == SY_OP_REDUCE || node->op == SY_OP_REDUCE_WINDOW) return elements(node->args[0]);
  return sy_ops[node->op].traits & SY_POINTWISE ? elements(node) : 0;
}

// As in XLA, a loop's body and each branch count once.
sy_error *sy_count_flops(const sy_func *func, double *flops) {
  bool *live = calloc((size_t)func->nnodes + 1, sizeof *live);
  if (!live) return sy_out_of_memory();
  sy_func_mark_live(func, live);
  sy_error *error = NULL;
  for (int i = 0; i < func->nnodes && !error; i++) {
    const sy_node *node = func->nodes[i];
    if (!live[i]) continue;
    *flops += own_flops(node);
    if (node->op == SY_OP_COMPOSITE) error = sy_count_flops(node->body, flops);
    for (int r = 0; r < node->nregions && !error; r++) error = sy_count_flops(node->regions[r], flops);
  }
  free(live);
  return error;
}

void sy_describe_costs(PJRT_Executable *executable, double flops) {
  const sy_plan *plan = executable->plan;
  double bytes = (double)plan->slab_bytes;
  for (int i = 0; i < plan->nparams + plan->nresults; i++) bytes += (double)executable->bytes[i];
  executable->costs[0] = sy_named_value("flops", PJRT_NamedValue_kFloat, 1);
  executable->costs[0].float_value = (float)flops;
  executable->costs[1] = sy_named_value("bytes accessed", PJRT_NamedValue_kFloat, 1);
  executable->costs[1].float_value = (float)bytes;
}

sy_error *sy_host_executable_costs(PJRT_Executable_GetCostAnalysis_Args *args) {
  args->properties = args->executable->costs;
  args->num_properties = SY_COUNT(args->executable->costs);
  return NULL;
}

#include "host/lower/dequantize.h"

#include <stdlib.h>

#include "host/lower/facts.h"
#include "ir/print/print.h"

enum { SMALLEST_WEIGHT = 1 << 16 }; // a copy of fewer elements stays in the cache anyway

static int place_of(const sy_stored_weight *w, const sy_node *node, bool cut) {
  int place = w->nnodes - 1;
  while (place >= 0 && (w->nodes[place].node != node || w->nodes[place].cut != cut)) place--;
  return place;
}

// Whether the op is one of those allowed and, if it is to be cut, keeps the entries of its first dimension apart.
static bool is_separable(const sy_node *node, bool cut) {
  switch (node->op) {
  case SY_OP_PARAMETER:
  case SY_OP_RESHAPE:
  case SY_OP_BITCAST: return true;
  case SY_OP_CONSTANT: return !cut || node->splat;
  case SY_OP_IOTA:
  case SY_OP_CONCATENATE: return !cut || sy_attr(node, SY_DIM) != 0;
  case SY_OP_TRANSPOSE: return !cut || sy_attr(node, SY_DIMS) == 0;
  case SY_OP_SLICE:
  case SY_OP_DYNAMIC_SLICE: return !cut || node->type.dims[0] == node->args[0]->type.dims[0];
  case SY_OP_BROADCAST:
    for (int d = 1; d < node->args[0]->type.rank && cut; d++) {
      if (node->attrs[SY_DIMS].v[d] == 0 && node->args[0]->type.dims[d] > 1) return false;
    }
    return true;
  default: return sy_ops[node->op].traits & SY_POINTWISE;
  }
}

static bool cuts_operand(sy_weight_node user, int i) {
  const sy_type *type = &user.node->args[i]->type;
  if (!user.cut || user.node->op != SY_OP_BROADCAST) return user.cut && type->rank > 0;
  return type->rank > 0 && type->dims[0] > 1 && sy_attr(user.node, SY_DIMS) == 0;
}

// Lists x after the nodes that it depends on, or returns false if they do not qualify. A node that is not cut is
// computed again for each group, so it may be no larger than one group.
static bool list_nodes(sy_stored_weight *w, sy_weight_node x, int depth) {
  if (place_of(w, x.node, x.cut) >= 0) return true;
  const sy_type *type = &x.node->type;
  bool fits = x.cut ? type->dims[0] % w->groups == 0 : sy_type_count(type) <= sy_type_count(&w->root->type) / w->groups;
  if (!fits || depth == SY_MOST_WEIGHT_NODES || !is_separable(x.node, x.cut)) return false;
  for (int i = 0; i < x.node->nargs; i++) {
    if (!list_nodes(w, (sy_weight_node){x.node->args[i], cuts_operand(x, i)}, depth + 1)) return false;
  }
  if (w->nnodes == SY_MOST_WEIGHT_NODES) return false;
  w->nodes[w->nnodes++] = x;
  if (x.node->op != SY_OP_PARAMETER) return true;
  if (w->nsources == SY_MOST_WEIGHT_SOURCES) return false;
  w->sources[w->nsources++] = x;
  return true;
}

// The right operand as [n, k], if the dot is a plain product with it or with its transpose.
static const sy_node *right_rows(const sy_node *dot) {
  const sy_node *right = dot->args[1];
  sy_ints contracted = dot->attrs[SY_DOT_RHS_CONTRACT];
  if (right->type.rank != 2 || dot->attrs[SY_DOT_RHS_BATCH].n || contracted.n != 1) return NULL;
  if (contracted.v[0] == 1) return right;
  return right->op == SY_OP_TRANSPOSE && sy_attr(right, SY_DIMS) == 1 ? right->args[0] : NULL;
}

bool sy_find_stored_weight(const sy_node *node, sy_stored_weight *out) {
  const sy_node *root = node->op == SY_OP_DOT ? right_rows(node) : NULL;
  if (!root || sy_type_count(&root->type) < SMALLEST_WEIGHT || root->type.dims[0] <= SY_PRODUCED_UNIT ||
      root->type.dtype != node->args[0]->type.dtype || !sy_is_kernel_dtype(root->type.dtype) ||
      !sy_is_kernel_dtype(node->type.dtype)) {
    return false;
  }
  int64_t rows = SY_PRODUCED_UNIT, stored = 0;
  while (root->type.dims[0] % rows) rows /= 2;
  out->root = root;
  out->groups = root->type.dims[0] / rows;
  out->nnodes = out->nsources = 0;
  if (!list_nodes(out, (sy_weight_node){root, true}, 0)) return false;
  if (root->op == SY_OP_CONVERT && root->args[0]->op == SY_OP_SLICE && sy_dtype_bytes(root->args[0]->type.dtype) == 1) {
    return true; // however large the array that it is cut from
  }
  for (int i = 0; i < out->nsources; i++) stored += sy_type_bytes(&out->sources[i].node->type);
  // The kernel itself widens f16 and bf16, so this pays only for a form that is smaller than those.
  return stored < sy_type_count(&root->type) * sy_dtype_bytes(SY_BF16);
}

// `copies` has room for each node, and then for the operands of any one.
static void copy_one_group(const sy_stored_weight *w, sy_node **copies, sy_func *into) {
  sy_node **operands = copies + w->nnodes;
  for (int place = 0; place < w->nnodes; place++) {
    const sy_weight_node x = w->nodes[place];
    sy_node key = *x.node;
    for (int i = 0; i < key.nargs; i++) operands[i] = copies[place_of(w, key.args[i], cuts_operand(x, i))];
    key.args = operands;
    if (x.cut) key.type.dims[0] /= w->groups;
    int64_t limits[SY_MAX_RANK];
    if (x.cut && key.op == SY_OP_SLICE) {
      memcpy(limits, key.attrs[SY_SLICE_LIMIT].v, (size_t)key.type.rank * sizeof *limits);
      limits[0] = key.type.dims[0];
      key.attrs[SY_SLICE_LIMIT].v = limits;
    }
    if (key.op == SY_OP_DYNAMIC_SLICE) key.attrs[SY_SLICE_SIZES] = sy_dims(&key);
    copies[place] = key.op == SY_OP_PARAMETER ? sy_parameter(into, &key.type) : sy_intern(into, &key);
  }
  sy_func_return(into, 1, &copies[w->nnodes - 1]);
}

// Equal weights share one part, which the plan owns.
static sy_error *find_part(sy_compiler *c, sy_module *module, const char *text, const sy_plan **out) {
  sy_plan **link = &c->owner->next_part;
  while (*link && strcmp((*link)->text, text) != 0) link = &(*link)->next_part;
  if (!*link) {
    SY_TRY(c->pipeline->create_plan(&(sy_machine){c->machine->kernels, NULL}, module, link));
    (*link)->text = sy_arena_copy(&(*link)->arena, text, strlen(text) + 1);
    if (!(*link)->text) return sy_out_of_memory();
    c->owner->own_bytes += (*link)->own_bytes + (int64_t)strlen(text);
  }
  *out = *link;
  return NULL;
}

static const sy_plan *plan_one_group(sy_compiler *c, const sy_stored_weight *w) {
  int most_operands = 0;
  for (int i = 0; i < w->nnodes; i++) most_operands = (int)sy_max64(most_operands, w->nodes[i].node->nargs);
  sy_node **copies = SY_NEW(c, sy_node *, w->nnodes + most_operands);
  sy_module *module = NULL;
  char *text = NULL;
  size_t length = 0;
  const sy_plan *part = NULL;
  sy_error *error = sy_module_create(&module);
  if (!error) copy_one_group(w, copies, sy_module_main(module));
  if (!error) error = sy_print(module, &text, &length);
  if (!error) error = find_part(c, module, text, &part);
  free(text);
  sy_module_destroy(module);
  if (error) sy_compiler_fail(c, error);
  return part;
}

sy_draft_step *sy_emit_dequantizing_matmul(sy_compiler *c, const sy_stored_weight *weight, const sy_gemm *gemm,
                                           double nanoseconds) {
  sy_dequantizing_matmul *product = SY_NEW(c, sy_dequantizing_matmul, 1);
  product->part = plan_one_group(c, weight);
  sy_gemm produced = *gemm;
  produced.b_encoding = SY_ENCODING_PRODUCED;
  produced.producer_bytes = product->part->slab_bytes;
  const sy_product_plan *plan = sy_gemm_prepare(&c->arena, c->machine, &produced);
  if (!plan) sy_compiler_fail(c, sy_out_of_memory());
  product->plan = sy_keep(c, plan, plan->bytes);
  sy_address sources[SY_MOST_WEIGHT_SOURCES];
  for (int i = 0; i < weight->nsources; i++) {
    const sy_node *source = weight->sources[i].node;
    sources[i] = sy_value_dense_view(c, sy_value_of(c, source), source->type.dtype).at;
  }
  nanoseconds += product->part->nanoseconds * (double)weight->groups;
  sy_draft_step *step = sy_emit(c, sy_run_dequantizing_matmul, product, sizeof *product, SY_PRODUCT_LEFT,
                                SY_PRODUCT_OPERANDS + weight->nsources, nanoseconds);
  step->name = sy_step_name(c, "%s widened", step->name);
  for (int i = 0; i < weight->nsources; i++) {
    const sy_weight_node *source = &weight->sources[i];
    product->strides[i] = source->cut ? sy_type_bytes(&source->node->type) / weight->groups : 0;
    step->operands[SY_PRODUCT_OPERANDS + i] = sources[i];
  }
  step->operands[SY_PRODUCT_SCRATCH] = sy_step_scratch(c, plan->scratch_bytes);
  sy_offer_epilogue(c, step, (sy_epilogue_hook){sy_run_dequantizing_matmul_into, gemm->c.dtype, gemm->n});
  return step;
}

// Lowering the nodes of one function: what is known about each, and one entry for each family of ops.
#pragma once

#include "host/compiler/compiler.h"
#include "ir/core/control.h"

// A select of three of the largest expressions has fewer than SY_MAX_OPERANDS leaves.
enum { SY_MOST_CONSUMERS = 2, SY_LARGEST_EXPRESSION = 240 };

typedef struct sy_fact {
  bool live;
  int uses, last_user; // an id
  // The loops that would evaluate the node if it stayed lazy. A count above SY_MOST_CONSUMERS means many.
  int nconsumers;
  uint64_t consumers[SY_MOST_CONSUMERS];
  bool costly; // its expression would hold a slow function, or the sums of a product
  bool shared; // too many loops would evaluate it: it goes to memory
  // Where the node's elements end up, if that is known. Whoever computes it is spared a copy by writing there. The
  // type may be a half type where the node's is f32.
  const sy_view *home;
  // The order in which a later kernel or a result wants the elements, if any does. A temporary for them takes it.
  const sy_layout *order;
  const sy_node *product; // ADD: the dot or convolution that is computed here, with the other operand as its bias
  const sy_node *bias;
  bool absorbed; // that product, and the reshapes after it
  bool listed;   // among the readers of the arrays that its value loads
  sy_value value;
} sy_fact;

static inline sy_fact *sy_fact_of(const sy_compiler *c, const sy_node *node) { return &c->facts[node->id]; }
static inline sy_value *sy_value_of(const sy_compiler *c, const sy_node *node) { return &c->facts[node->id].value; }
static inline sy_value *sy_operand(const sy_compiler *c, const sy_node *node, int i) {
  return sy_value_of(c, node->args[i]);
}

static inline bool sy_is_kernel_dtype(sy_dtype dtype) { return dtype == SY_F32 || dtype == SY_BF16 || dtype == SY_F16; }

static inline bool sy_is_view(const sy_node *node) {
  return node->op == SY_OP_BROADCAST || node->op == SY_OP_TRANSPOSE || node->op == SY_OP_SLICE ||
         node->op == SY_OP_REVERSE || node->op == SY_OP_DYNAMIC_SLICE;
}

// Whether the node has nothing to compute or to do. Only the results of whole functions differ in their sizes.
static inline bool sy_is_empty(const sy_node *node) {
  return sy_type_count(&node->type) == 0 && (node->nresults == 1 || (!node->nregions && node->op != SY_OP_MANUAL)) &&
         !sy_has_side_effect(node);
}

static inline bool sy_rounds_like(const sy_node *reduce_precision, sy_dtype dtype) {
  return sy_attr(reduce_precision, SY_EXPONENT_BITS) == sy_dtypes[dtype].exponent_bits &&
         sy_attr(reduce_precision, SY_MANTISSA_BITS) == sy_dtypes[dtype].mantissa_bits;
}

static inline bool sy_ints_contain(sy_ints list, int64_t value) {
  for (int i = 0; i < list.n; i++) {
    if (list.v[i] == value) return true;
  }
  return false;
}

// The passes, in order.
const sy_func *sy_inline_composites(sy_compiler *c, const sy_func *func); // and whatever else no step computes
const sy_func *sy_expand_complex(sy_compiler *c, const sy_func *func);
const sy_func *sy_recognise_patterns(sy_compiler *c, const sy_func *func);
void sy_analyze(sy_compiler *c, const sy_func *func, const sy_view *results);
void sy_lower(sy_compiler *c, const sy_func *func, const sy_view *params, const sy_view *results);
void sy_coalesce(sy_compiler *c);
void sy_fold_epilogues(sy_compiler *c);
void sy_plan_memory(sy_compiler *c, const sy_view *results);
void sy_seal(sy_compiler *c); // gives the plan its steps

// A region becomes a plan of its own, by the same passes. Its views lie in slots that the caller chooses.
sy_view sy_slot_view(sy_compiler *c, int slot, const sy_type *type);
void sy_offer_argument(const sy_view *argument, const sy_view *result); // whose memory the result may take over
sy_plan *sy_compile_inner(sy_compiler *c, const sy_func *func, const sy_view *params, const sy_view *results,
                          int slab_slot);
sy_plan *sy_compile_function(sy_compiler *c, const sy_func *func); // with the slots that sy_plan_run describes
sy_address sy_peers_address(sy_compiler *c);                       // NULL if the program has one device

void sy_require_real(sy_compiler *c, const sy_node *node);
sy_view sy_dense_home(sy_compiler *c,
                      const sy_node *node); // its home if that is dense and of its type, else new memory
sy_view sy_ordered_temporary(sy_compiler *c, const sy_node *node);
void sy_limit_size(sy_compiler *c, sy_value *x, int limit); // stores x if its expression has more nodes
void sy_set_loaded(sy_compiler *c, const sy_node *node, const sy_view *view);

// Each sets the values of the node's results, none of which is empty.
void sy_lower_move(sy_compiler *c, const sy_node *node); // broadcast, transpose, slice, reverse, dynamic_slice
void sy_lower_concatenate(sy_compiler *c, const sy_node *node);
void sy_lower_pad(sy_compiler *c, const sy_node *node);
void sy_lower_update(sy_compiler *c, const sy_node *node);
void sy_lower_gather(sy_compiler *c, const sy_node *node);
void sy_lower_scatter(sy_compiler *c, const sy_node *node);
void sy_lower_reduce(sy_compiler *c, const sy_node *node);
void sy_lower_reduce_window(sy_compiler *c, const sy_node *node);
void sy_lower_sort(sy_compiler *c, const sy_node *node);
void sy_lower_part(sy_compiler *c, const sy_node *node); // real, imag
void sy_lower_pair(sy_compiler *c, const sy_node *node); // complex
void sy_lower_fft(sy_compiler *c, const sy_node *node);
void sy_lower_triangular(sy_compiler *c, const sy_node *node); // cholesky, triangular_solve
bool sy_has_kernel(const sy_node *node);                       // a composite
void sy_lower_composite(sy_compiler *c, const sy_node *node);
void sy_lower_control(sy_compiler *c, const sy_node *node);  // while, case; some of the results may be empty
void sy_lower_manual(sy_compiler *c, const sy_node *node);   // likewise
void sy_lower_callback(sy_compiler *c, const sy_node *node); // likewise
void sy_check_manual(sy_compiler *c, const sy_node *node, int cores);
// For each result of while or case, the operand that it starts as and is updated from in place, or -1.
const int *sy_carried_operands(sy_compiler *c, const sy_node *node);
// Copies `old` to where `node` will change it. Small values that would still read it are stored first, so
// that the copy can be left out.
void sy_start_update(sy_compiler *c, const sy_node *node, const sy_view *home, sy_expr *old);

// Where a product goes and what is added to it. Either may be NULL; the bias is in the product's row-major order.
typedef struct sy_finish {
  const sy_view *home;
  sy_value *bias;
} sy_finish;

sy_expr *sy_lower_dot(sy_compiler *c, const sy_node *node, sy_finish finish);
sy_expr *sy_lower_convolution(sy_compiler *c, const sy_node *node, sy_finish finish);
sy_expr *sy_lower_collective(sy_compiler *c, const sy_node *node);

// What the families share.
sy_expr *sy_matmul(sy_compiler *c, sy_value *a, sy_value *b, sy_dtype result, sy_precision precision,
                   sy_finish finish); // [batch, m, k] by [batch, k, n]
// The type that a kernel reads both factors in, for a result of the given type.
sy_dtype sy_factor_dtype(const sy_value *a, const sy_value *b, sy_dtype result);
sy_op sy_operator_of(const sy_node *reduction); // SY_OP_COUNT unless its region is one commuting operator
// x is [results, length]. `home` may be NULL.
sy_expr *sy_fold(sy_compiler *c, sy_op op, sy_expr *x, int64_t results, int64_t length, const sy_view *home);

// i64 keys that rise in the comparator's order, or NULL. `sides` has each operand twice, like the comparator.
sy_expr *sy_sort_keys(sy_compiler *c, const sy_func *comparator, sy_expr *const *sides);

typedef struct sy_padding {
  int64_t low[SY_MAX_RANK], high[SY_MAX_RANK], interior[SY_MAX_RANK];
} sy_padding;

// `to` fits the padded dimensions, or is NULL.
sy_value sy_padded(sy_compiler *c, sy_value *x, sy_expr *filler, const sy_padding *padding, const sy_view *to);

// The windows over the last dimensions of x, by the SY_WINDOW attributes of `node`. Gives [positions..., taps]: a view
// of the padded array in which the taps of one window are the last dimension.
sy_expr *sy_windows(sy_compiler *c, sy_value *x, sy_expr *filler, const sy_node *node, sy_ints sizes);

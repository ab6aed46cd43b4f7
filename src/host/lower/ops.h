// The lowering of each family of ops, and the helpers that the families share.
#pragma once

#include "host/exec/ops/linalg.h"
#include "host/lower/facts.h"

// Each of these sets the values of the node's results, none of which is empty.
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
void sy_lower_triangular(sy_compiler *c, const sy_node *node);                             // cholesky, triangular_solve
void sy_lower_factorization(sy_compiler *c, const sy_node *node, sy_linalg_method method); // a composite
void sy_lower_int8_linear(sy_compiler *c, const sy_node *node);
void sy_lower_gguf_linear(sy_compiler *c, const sy_node *node);
void sy_lower_composite(sy_compiler *c, const sy_node *node);
void sy_lower_control(sy_compiler *c, const sy_node *node);  // while, case; some of the results may be empty
void sy_lower_manual(sy_compiler *c, const sy_node *node);   // likewise
void sy_lower_callback(sy_compiler *c, const sy_node *node); // likewise
// For each result of while or case, the operand that it starts as and is updated from in place, or -1.
const int *sy_carried_operands(sy_compiler *c, const sy_node *node);
// Notes how a gather or a scatter will read its indices. Of a concatenation that nothing else uses, it reads the parts.
void sy_analyze_indices(sy_compiler *c, const sy_node *node);
// Copies `old` to where `node` will change it. Small values that would still read it are stored first, so
// that the copy can be left out.
void sy_start_update(sy_compiler *c, const sy_node *node, const sy_array_view *destination, sy_expr *old);

// Where a product goes and what is added to it. Either may be NULL; the bias is in the product's row-major order.
typedef struct sy_finish {
  const sy_array_view *destination;
  sy_value *bias;
} sy_finish;

sy_expr *sy_lower_dot(sy_compiler *c, const sy_node *node, sy_finish finish);
sy_expr *sy_lower_convolution(sy_compiler *c, const sy_node *node, sy_finish finish);
sy_expr *sy_lower_collective(sy_compiler *c, const sy_node *node);

// The helpers follow. This one multiplies two lazy values.
sy_expr *sy_matmul(sy_compiler *c, sy_value *a, sy_value *b, sy_dtype result, sy_precision precision,
                   sy_finish finish); // [batch, m, k] by [batch, k, n]
// Emits the step of a product, with its scratch. The caller fills in the other operands. A NULL plan is out of memory.
sy_draft_step *sy_emit_product(sy_compiler *c, const sy_product_plan *plan, double nanoseconds);
// The type that a kernel reads both factors in, for a result of the given type.
sy_dtype sy_factor_dtype(const sy_value *a, const sy_value *b, sy_dtype result);

typedef struct sy_padding {
  int64_t low[SY_MAX_RANK], high[SY_MAX_RANK], interior[SY_MAX_RANK];
} sy_padding;

// `to` fits the padded dimensions, or is NULL.
sy_value sy_padded(sy_compiler *c, sy_value *x, sy_expr *filler, const sy_padding *padding, const sy_array_view *to);

// The windows over the last dimensions of x, by the SY_WINDOW attributes of `node`. Gives [positions..., taps]: a view
// of the padded array in which the taps of one window are the last dimension.
sy_expr *sy_windows(sy_compiler *c, sy_value *x, sy_expr *filler, const sy_node *node, sy_ints sizes);

// If the reduction is an argmax or an argmin of the rows of values[0], this replaces the expressions of both values by
// the reduced ones, and returns true.
bool sy_reduce_to_extremes(sy_compiler *c, const sy_node *node, sy_value *values);

// What a comparison gives for two numbers.
static inline bool sy_comparison_holds(const sy_node *compare, double a, double b) {
  switch (sy_attr(compare, SY_COMPARE_DIRECTION)) {
  case SY_EQ: return a == b;
  case SY_NE: return a != b;
  case SY_LT: return a < b;
  case SY_LE: return a <= b;
  case SY_GT: return a > b;
  default: return a >= b;
  }
}

// If the places are the parts of one complex array, and `parts` those of a product of two others that are in memory,
// this stores that product and returns true.
bool sy_store_complex_product(sy_compiler *c, const sy_array_view places[2], sy_expr *const parts[2]);

// The address of the sy_peers, which is NULL if the program has one device.
sy_address sy_peers_address(sy_compiler *c);

// Whether im2col is faster than the kernel. It is for a few positions of a large window, as in the gradient of a
// weight.
bool sy_has_few_windows(const sy_node *convolution);
sy_expr *sy_convolve_by_im2col(sy_compiler *c, const sy_node *convolution);

// Weights that a program widens from a smaller stored form, such as fp8 or quantised blocks, on their way into a dot.
//
// The compiler knows no format. It takes whatever ops lie between the program's arguments and the weight, and compiles
// them once more, for eight rows of the weight, as a plan of their own. Each task of the matmul runs that plan on the
// rows that it is about to pack, so no widened copy of the weight exists.
//
// This applies if the weight is the right operand, is [outputs, inputs] and has at least 65,536 elements; if its
// arguments take less than two bytes for each of its elements, or it is a slice of an 8-bit array; and if the ops are
// pointwise ones, bitcasts and moves that keep its rows apart.
#pragma once

#include "host/core/step.h"
#include "host/exec/ops/products.h"

enum { SY_MOST_WEIGHT_NODES = 192 };

typedef struct sy_weight_node {
  const sy_node *node;
  bool cut; // each group of rows takes its own share of it, in row-major order; otherwise all take the whole
} sy_weight_node;

typedef struct sy_stored_weight {
  const sy_node *root; // [n, k]
  int64_t groups;      // of rows
  int nnodes, nsources;
  sy_weight_node nodes[SY_MOST_WEIGHT_NODES];     // operands first
  sy_weight_node sources[SY_MOST_WEIGHT_SOURCES]; // those that are parameters
} sy_stored_weight;

// Whether the node is a dot that reads such a weight's sources in place of its right operand.
bool sy_find_stored_weight(const sy_node *node, sy_stored_weight *out);
// Emits the product's step. The caller fills in its output, its left factor and its bias.
sy_draft_step *sy_emit_dequantizing_matmul(sy_compiler *c, const sy_stored_weight *weight, const sy_gemm *gemm,
                                           double nanoseconds);

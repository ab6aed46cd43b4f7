// The attention kernels of TPUs and GPUs, each of which can stand in for the composites of ir/algorithms/attention.h.
#pragma once

#include "base/map.h"
#include "ir/algorithms/attention.h"
#include "runtime/target/target.h"

// The operands of one composite. The last three are NULL in the forward pass.
typedef struct sy_attention_call {
  sy_attention_inputs in;
  sy_node *y, *logsumexp, *dy;
} sy_attention_call;

// What the kernels of one module are built with.
typedef struct sy_kernel_builder {
  const sy_target *target;
  bool interprets;   // Pallas kernels are in interpret mode, which any plugin runs
  bool small_blocks; // they use the smallest blocks, so that a small input has several
  sy_map functions;  // the exported functions that the module already has, by request; the owner clears it
} sy_kernel_builder;

typedef struct sy_attention_kernel {
  const char *name;
  // Says why the kernel cannot take the call, in a text that is never freed, or returns NULL if it can.
  const char *(*obstacle)(const sy_target *target, const sy_attention_call *call);
  // Builds y and the logsumexp, or dq, dk and dv. A failure stays in the module.
  void (*build)(sy_kernel_builder *builder, const sy_attention_call *call, sy_node *results[3]);
} sy_attention_kernel;

extern const sy_attention_kernel sy_splash_attention, sy_cudnn_attention;

// ---- What the two kernels share. Neither takes a bias of -inf, nor gives zeros for a query that sees no key.

// Returns the bias without its repeats, with finite values raised to `floor` and with -inf replaced by twice that.
sy_node *sy_finite_bias(const sy_attention_inputs *in, double floor);
// Gives y and the logsumexp of each query that sees no key the values that the composite promises.
void sy_mend_masked_rows(const sy_attention_inputs *in, sy_node *results[2]);
// Returns a logsumexp that agrees with sy_finite_bias, and makes the weights of a query that sees no key zero.
sy_node *sy_finite_logsumexp(const sy_attention_call *call, double floor);

// The program with which an attention kernel proves itself: it runs the kernel and the plain lowering on one small
// input, and measures how far they differ. The input has several blocks, padding, grouped queries and hidden keys.
#pragma once

#include "runtime/kernels/attention.h"

// Calls that differ in one of these run different code of the kernel, so each variant has a proof of its own.
typedef struct sy_attention_variant {
  sy_dtype dtype;
  bool precise, backward, causal, biased;
} sy_attention_variant;

enum { SY_ATTENTION_VARIANTS = 3 * 16, SY_PROOF_NOISE = 1 << 17 };

sy_attention_variant sy_attention_variant_of(const sy_attention_call *call); // of a call that some kernel can take
int sy_attention_variant_index(sy_attention_variant variant);                // below SY_ATTENTION_VARIANTS

// Builds the main function, which takes the noise and returns an f32 scalar: the largest error, relative to the largest
// magnitude in its result. A failure stays in the module.
void sy_build_proof(sy_module *module, const sy_attention_kernel *kernel, sy_kernel_builder *builder,
                    sy_attention_variant variant);
void sy_fill_proof_noise(float noise[SY_PROOF_NOISE]);
double sy_proof_tolerance(sy_attention_variant variant);

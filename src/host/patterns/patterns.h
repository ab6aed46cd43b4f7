// Finds fused ops that a program spells as plain StableHLO, as JAX's programs do, and replaces them by the composites
// that have kernels. Attention then holds no matrix of scores.
//
// Transposes, broadcasts, conversions among f16, bf16 and f32, and reshapes that cut no dimension of the result may
// stand anywhere in a pattern. A conversion inside a pattern is not rounded; a reduce_precision ends the pattern. A
// pattern stays plain ops if its intermediate values are needed elsewhere, as under jax.grad.
#pragma once

#include "host/core/compiler.h"

// Returns the function itself, or a rewritten copy in the same module.
const sy_func *sy_recognise_patterns(sy_compiler *c, const sy_func *func);
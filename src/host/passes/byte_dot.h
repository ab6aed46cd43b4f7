// Products of 8-bit integers, rewritten for the float kernels.
//
// Those are many times faster than the plain loop over i32, and widen a weight while they pack it. bf16 holds every
// byte, and f32 every sum up to 2^24, so the result is exact if the inner dimension is cut into short enough parts.
#pragma once

#include "ir/core/ir.h"

bool sy_is_byte_dot(const sy_node *node);
sy_node *sy_expand_byte_dot(const sy_node *dot, sy_node *const *operands); // in the operands' function

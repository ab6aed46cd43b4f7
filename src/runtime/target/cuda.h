// Keeps the convolutions of f16 and bf16 in those types on a GPU.
//
// The lowering asks for an f32 result, so that the bias is added before the only rounding. For such a result XLA widens
// both operands and convolves in f32. Here the convolution has the operands' type instead. cuDNN still accumulates it
// in f32, and it is rounded once more, before the bias, as in PyTorch's own CUDA kernels.
#pragma once

#include "ir/core/ir.h"

// Builds in `into`, an empty function of any module, what `func` computes.
void sy_rewrite_for_cuda(const sy_func *func, sy_func *into);

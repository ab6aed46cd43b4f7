// The bf16 micro-kernel for AMX. tdpbf16ps treats denormal inputs and results as zero. Its peak is 16 times that of
// f32, and the cost here assumes that a product reaches less than half of that.
#include "host/kernels/simd/avx512.h"

enum { MR = 32 };

#define DOT "tdpbf16ps"
#include "host/kernels/ukernels/loops/amx.h"

const sy_ukernel sy_amx_bf16 = {DOT,
                                SY_GEMM_BF16,
                                SY_BF16,
                                AMX_SHAPE,
                                .kr = 2,
                                .cost = 0.15F,
                                .pack_a = sy_pack_a_bf16,
                                .pack_b = sy_pack_b_bf16,
                                .multiply = multiply};

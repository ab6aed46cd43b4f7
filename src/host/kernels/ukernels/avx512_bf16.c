// The bf16 micro-kernel for AVX-512. vdpbf16ps treats denormal inputs and results as zero. It doubles the rate of f32
// on AMD's processors, but Intel's run it no faster than f32, and Sapphire Rapids at half of that.
#include "host/kernels/simd/avx512.h"

enum { MR = 6 };

INLINE vf v_step(vf a, vf b, vf accumulator) { return _mm512_dpbf16_ps(accumulator, (__m512bh)b, (__m512bh)a); }

#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_avx512_bf16 = {
    "vdpbf16ps",         BF16_FORMAT, .cost = 0.47F, .needs = SY_CPU_AVX512_BF16, .slow_on = SY_CPU_INTEL,
    .multiply = multiply};

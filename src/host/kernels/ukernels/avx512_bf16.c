// The register tile on pairs of bf16. vdpbf16ps treats denormal inputs and sums as zero.
#include "host/kernels/simd/avx512.h"

INLINE vf v_step(vf a, vf b, vf sum) { return _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)a); }

#include "host/kernels/ukernels/tile.h"

void sy_multiply_pairs_avx512(const sy_tiles *tiles) { multiply(tiles); }

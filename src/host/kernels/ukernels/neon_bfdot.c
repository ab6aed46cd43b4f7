// The register tile on pairs of bf16. bfdot treats denormal inputs and sums as zero, and rounds each sum to odd. That
// has no bias and errs by less than a unit in the last place of an f32, far inside what bf16 operands are allowed.
#include "host/kernels/simd/neon.h"

INLINE vf v_step(vf a, vf b, vf sum) { return vbfdotq_f32(sum, vreinterpretq_bf16_f32(b), vreinterpretq_bf16_f32(a)); }

#include "host/kernels/ukernels/tile.h"

void sy_multiply_pairs_neon(const sy_tiles *tiles) { multiply(tiles); }

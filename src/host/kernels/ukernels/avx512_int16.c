// The register tile on pairs of 16-bit integers, with AVX-512 VNNI.
#include "host/kernels/simd/avx512.h"

// Given the intrinsic, GCC copies each sum to another register and back.
INLINE vf v_step(vf a, vf b, vf sum) {
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpdpwssd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#define INTEGER_STEPS
#include "host/kernels/ukernels/tile.h"

void sy_multiply_integers_avx512_vnni(const sy_tiles *tiles) { multiply(tiles); }

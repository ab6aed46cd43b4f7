// The register tile on pairs of 16-bit integers.
#include "host/kernels/simd/avx2.h"

// The tile needs all sixteen registers. Given intrinsics, GCC makes the products first and spills the sums.
INLINE vf v_step(vf a, vf b, vf sum) {
  vf products;
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
  return sum;
}

#define INTEGER_STEPS
#include "host/kernels/ukernels/tile.h"

void sy_multiply_integers_avx2(const sy_tiles *tiles) { multiply(tiles); }

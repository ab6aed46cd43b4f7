// The 8-bit micro-kernel for AMX. Both operands are signed, so a quantised layer needs no offsets. A narrow b would
// leave most of a tile idle, and takes the dot products of AVX-512 VNNI.
#include "host/kernels/simd/avx512.h"

enum { MR = 6 }; // the rows that the dot products take together

INLINE vf v_step(vf a, vf b, vf accumulator) {
  return (vf)_mm512_dpbusd_epi32((__m512i)accumulator, (__m512i)b, (__m512i)a);
}

#define DOT "tdpbssd"
#include "host/kernels/ukernels/loops/amx.h"
#include "host/kernels/ukernels/loops/dots.h"

// With an offset, each row of c starts from what its products will lack.
static void multiply_with_offset(const sy_tiles *t) {
  sy_tiles tiles = *t;
  for (int64_t row = 0; t->b_offset && row < t->rows; row++) {
    uint32_t offsets[MR];
    find_offsets(1, t, row, offsets);
    float *c = t->c + row * t->c_stride;
    for (int64_t i = 0; i < t->columns; i += LANES)
      v_store(c + i, (vf)((t->add ? (vu)v_load(c + i) : (vu){0}) + offsets[0]));
    tiles.add = true;
  }
  multiply(&tiles);
}

const sy_ukernel sy_amx_int8 = {DOT,
                                SY_GEMM_INT8,
                                SY_I8,
                                AMX_SHAPE,
                                .kr = 4,
                                .cost = 0.08F,
                                .pack_a = sy_pack_a_int8,
                                .pack_b = sy_pack_b_int8,
                                .multiply = multiply_with_offset,
                                .narrow = NARROW_INT8(SY_U8)};

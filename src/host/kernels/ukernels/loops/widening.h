// A step of 8-bit products for processors with no instruction for it. The even and the odd bytes are each widened to 16
// bits and multiplied, and the products are widened again to be added. It follows a header of simd/.
#pragma once

typedef int16_t vs __attribute__((vector_size(LANES * 4)));
typedef uint16_t vus __attribute__((vector_size(LANES * 4)));

INLINE vs v_even_bytes(vf x) { return (vs)((vus)x << 8) >> 8; }
INLINE vu v_add_halves(vs x) { return (vu)(((vi)((vu)x << 16) >> 16) + ((vi)x >> 16)); }

INLINE vf v_step(vf a, vf b, vf accumulator) {
  const vs even = v_even_bytes(a) * v_even_bytes(b), odd = ((vs)a >> 8) * ((vs)b >> 8);
  return (vf)((vu)accumulator + v_add_halves(even) + v_add_halves(odd));
}

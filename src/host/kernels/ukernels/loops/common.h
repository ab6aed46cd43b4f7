// What the bodies of all micro-kernels share. It follows a header of simd/, and the definition of MR.
#pragma once

#include "host/kernels/simd/common.h"
#include "host/kernels/ukernels/ukernel.h"

// The fields of an sy_ukernel that follow from the vector layer and the format.
#define TILE_SHAPE .routines = &ROUTINES, .mr = MR, .nr = PANEL_WIDTH, .kc_steps = KC_STEPS
#define F32_FORMAT SY_GEMM_F32, SY_F32, TILE_SHAPE, .kr = 1, .pack_a = sy_pack_a_f32, .pack_b = sy_pack_b_f32
#define BF16_FORMAT SY_GEMM_BF16, SY_BF16, TILE_SHAPE, .kr = 2, .pack_a = sy_pack_a_bf16, .pack_b = sy_pack_b_bf16
#define INT16_FORMAT SY_GEMM_INT16, SY_I16, TILE_SHAPE, .kr = 2
#define INT8_FORMAT(b_dtype)                                                                      \
  SY_GEMM_INT8, b_dtype, TILE_SHAPE, .kr = 4, .pack_a = sy_pack_a_int8, .pack_b = sy_pack_b_int8, \
      .narrow = NARROW_INT8(b_dtype)
#define NARROW_INT8(b_dtype)                                                                         \
  (&(const sy_ukernel){"dots", SY_GEMM_INT8, b_dtype, TILE_SHAPE, .kr = 4, .pack_a = sy_pack_a_int8, \
                       .pack_b = sy_pack_columns_int8, .multiply = multiply_narrow})

// How far the fetching of sy_tiles.prefetch has got.
typedef struct fetcher {
  uintptr_t at, end; // within a run
  const sy_prefetch *current, *last;
  int64_t run, interval; // `interval` is the number of steps between two fetches
  int64_t owed;          // the steps that have passed since the last fetch
} fetcher;

INLINE fetcher fetcher_for(const sy_tiles *t) {
  const int64_t lines = t->prefetch[0].runs * t->prefetch[0].lines + t->prefetch[1].runs * t->prefetch[1].lines;
  const int64_t steps = sy_ceil_div(t->rows, MR) * sy_ceil_div(t->columns, PANEL_WIDTH) * t->steps;
  return (fetcher){
      .current = t->prefetch, .last = t->prefetch + 1, .interval = lines ? sy_max64(2, steps / lines) : t->steps};
}

INLINE void fetch_line(fetcher *f) {
  if (__builtin_expect(f->at == f->end, 0)) {
    for (; f->run == f->current->runs; f->current++, f->run = 0) {
      if (f->current == f->last) return;
    }
    f->at = (uintptr_t)f->current->start + (uintptr_t)(f->run++ * f->current->stride);
    f->end = f->at + (uintptr_t)f->current->lines * SY_CACHE_LINE;
  }
  __builtin_prefetch((const void *)f->at, 0, 2);
  f->at += SY_CACHE_LINE;
}

INLINE void fetch_for_steps(fetcher *f, int64_t steps) {
  for (f->owed += steps; f->owed >= f->interval; f->owed -= f->interval) fetch_line(f);
}

INLINE void fetch_tile(int rows, int vectors, const float *c, int64_t c_stride) {
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int j = 0; j < vectors * LANES; j += SY_CACHE_LINE / SY_FLOAT_BYTES)
        __builtin_prefetch(c + i * c_stride + j, 1);
  }
}

INLINE vf v_broadcast(const void *from) {
  uint32_t bits;
  memcpy(&bits, from, sizeof bits);
  return (vf)((vu){0} + bits);
}

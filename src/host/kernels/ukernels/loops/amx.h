// The body of a micro-kernel for Intel's AMX. A file that includes it first defines DOT, the name of the multiplying
// instruction.
//
// A tile register holds up to 16 rows of 16 words. One instruction takes 16 steps at once, from 16 rows of a as they
// lie and from 16 lines of an ordinary panel. The eight registers hold a square of 32 x 32 accumulators and its
// operands:
//
//          b   6 7
//     a  4     0 1
//        5     2 3
//
// The instructions are written in assembly, because GCC's intrinsics do not tell the compiler what memory they use.
#pragma once

#include "host/kernels/ukernels/loops/common.h"

enum { TILE = 16, SQUARE = 2 * TILE, TILE_ROW_BYTES = TILE * SY_STEP_BYTES };

// A strip of a then takes 32 KB, which leaves room in the L1 cache for the lines of b that pass by.
#define AMX_SHAPE .routines = &ROUTINES, .mr = SQUARE, .nr = PANEL_WIDTH, .kc_steps = 256, .needs = SY_CPU_AMX

// NOLINTBEGIN(portability-no-assembler)
#define AT(address, stride) : : "r"(address), "r"((int64_t)(stride)) : "memory"
#define LOAD(tile, from, stride) __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile AT(from, stride))
#define STREAM(tile, from, stride) __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #tile AT(from, stride))
#define STORE(tile, to, stride) __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" AT(to, stride))
#define CLEAR(tile) __asm__ volatile("tilezero %tmm" #tile)
#define MULTIPLY(c, a, b) __asm__ volatile(DOT " %tmm" #b ", %tmm" #a ", %tmm" #c)

// Gives the registers the height of a strip, so that no row after its last is touched.
static void configure(int64_t rows) {
  const uint8_t top = (uint8_t)sy_min64(rows, TILE), bottom = (uint8_t)(rows - top);
  struct {
    _Alignas(SY_CACHE_LINE) uint8_t palette;
    uint8_t zeros[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } config = {1, .rows = {top, top, bottom, bottom, top, bottom, TILE, TILE}};
  for (int i = 0; i < SY_COUNT(config.rows); i++) config.row_bytes[i] = config.rows[i] ? TILE_ROW_BYTES : 0;
  __asm__ volatile("ldtilecfg %0" : : "m"(config));
}

// A thread whose tiles are released costs no more to switch than any other.
INLINE void release(void) { __asm__ volatile("tilerelease"); }

// `tall` says whether the square has its lower half, and `wide` its right half. Strides count bytes.
INLINE void sixteen_steps(bool tall, bool wide, const char *a, int64_t a_stride, const float *b, int64_t b_stride) {
  LOAD(4, a, a_stride);
  STREAM(6, b, b_stride);
  MULTIPLY(0, 4, 6);
  if (wide) STREAM(7, b + TILE, b_stride);
  if (wide) MULTIPLY(1, 4, 7);
  if (tall) LOAD(5, a + TILE * a_stride, a_stride);
  if (tall) MULTIPLY(2, 5, 6);
  if (tall && wide) MULTIPLY(3, 5, 7);
}

INLINE void start_square(bool tall, bool wide, bool add, const float *c, int64_t c_stride) {
  const int64_t stride = c_stride * SY_FLOAT_BYTES;
  if (add) {
    LOAD(0, c, stride);
    if (wide) LOAD(1, c + TILE, stride);
    if (tall) LOAD(2, c + TILE * c_stride, stride);
    if (tall && wide) LOAD(3, c + TILE * c_stride + TILE, stride);
  } else {
    CLEAR(0);
    if (wide) CLEAR(1);
    if (tall) CLEAR(2);
    if (tall && wide) CLEAR(3);
  }
}

INLINE void store_square(bool tall, bool wide, float *c, int64_t c_stride) {
  const int64_t stride = c_stride * SY_FLOAT_BYTES;
  STORE(0, c, stride);
  if (wide) STORE(1, c + TILE, stride);
  if (tall) STORE(2, c + TILE * c_stride, stride);
  if (tall && wide) STORE(3, c + TILE * c_stride + TILE, stride);
}
// NOLINTEND(portability-no-assembler)

// The steps after the last whole sixteen are multiplied from copies that are padded with zeros.
typedef struct last_steps {
  _Alignas(SY_CACHE_LINE) float a[SQUARE][TILE];
  float b[TILE][SQUARE];
} last_steps;

static void multiply(const sy_tiles *t) {
  const int64_t rest = t->steps % TILE, whole = t->steps - rest;
  const int64_t lines = t->prefetch[0].runs * t->prefetch[0].lines + t->prefetch[1].runs * t->prefetch[1].lines;
  const int64_t rounds = sy_ceil_div(t->rows, SQUARE) * sy_ceil_div(t->columns, SQUARE) * (whole / TILE);
  const int64_t fetches = sy_ceil_div(lines, sy_max64(1, rounds));
  fetcher f = fetcher_for(t);
  last_steps last;
  if (rest) memset(last.b, 0, sizeof last.b);

  for (int64_t row = 0; row < t->rows; row += SQUARE) {
    const int64_t rows = sy_min64(SQUARE, t->rows - row);
    const char *a = t->a + row * t->a_stride;
    if (row == 0 || rows < SQUARE) configure(rows);
    for (int64_t i = 0; rest && i < rows; i++) v_store(last.a[i], v_read(SY_F32, a + i * t->a_stride, whole, rest));
    for (int64_t column = 0; column < t->columns; column += SQUARE) {
      const bool tall = rows > TILE, wide = t->columns - column > TILE;
      const float *b = t->b + (column - column % PANEL_WIDTH) * t->steps + column % PANEL_WIDTH;
      float *c = t->c + row * t->c_stride + column;
      for (int64_t i = 0; i < rest; i++) {
        for (int j = 0; j < (wide ? SQUARE : TILE); j += TILE)
          v_store(last.b[i] + j, v_load(b + (whole + i) * PANEL_WIDTH + j));
      }
      start_square(tall, wide, t->add, c, t->c_stride);
      for (int64_t step = 0; step < whole; step += TILE) {
        sixteen_steps(tall, wide, a + step * SY_STEP_BYTES, t->a_stride, b + step * PANEL_WIDTH,
                      PANEL_WIDTH * SY_STEP_BYTES);
        for (int64_t i = 0; i < fetches; i++) fetch_line(&f);
      }
      if (rest) sixteen_steps(tall, wide, (const char *)last.a, sizeof last.a[0], last.b[0], sizeof last.b[0]);
      store_square(tall, wide, c, t->c_stride);
    }
  }
  release();
}

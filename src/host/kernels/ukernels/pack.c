// The packers, which bring operands from their stored type and layout into the form that a micro-kernel reads.
#include "host/kernels/ukernels/ukernel.h"

sy_prefetch sy_prefetch_of(sy_block block) {
  const int64_t bytes = sy_dtype_bytes(block.dtype);
  if (block.column_stride != bytes) block = sy_block_transposed(block);
  if (block.column_stride != bytes || block.rows <= 0 || block.columns <= 0) return (sy_prefetch){0};
  const int64_t skew = (int64_t)(((uintptr_t)block.data | (uintptr_t)block.row_stride) % SY_CACHE_LINE);
  const int64_t lines = sy_ceil_div(skew + block.columns * bytes, SY_CACHE_LINE);
  return (sy_prefetch){block.data, block.rows, lines, block.row_stride};
}

static void read_in_place(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a) {
  tiles->rows = a->rows;
  tiles->steps = sy_ukernel_steps(ukernel, a->columns);
  tiles->a = a->data;
  tiles->a_stride = a->row_stride;
}

static void read_from_spare(sy_tiles *tiles, const float *spare) {
  tiles->a = (const char *)spare;
  tiles->a_stride = sy_row_pitch(tiles->steps) * SY_STEP_BYTES;
}

void sy_pack_a_f32(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a, float *spare) {
  read_in_place(ukernel, tiles, a);
  if (a->dtype == SY_F32 && a->column_stride == SY_FLOAT_BYTES) return;
  ukernel->routines->widen(spare, sy_row_pitch(tiles->steps), a, false);
  read_from_spare(tiles, spare);
}

void sy_pack_a_bf16(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a, float *spare) {
  (void)spare;
  read_in_place(ukernel, tiles, a);
}

void sy_pack_a_int8(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a, float *spare) {
  read_in_place(ukernel, tiles, a);
  if (a->dtype == SY_I8 && a->column_stride == 1 && a->columns % ukernel->kr == 0) return;
  const sy_block columns = sy_block_transposed(*a);
  ukernel->routines->pack_bytes(spare, 1, sy_row_pitch(tiles->steps), &columns, a->dtype != SY_I8);
  read_from_spare(tiles, spare);
}

void sy_pack_b_f32(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare) {
  (void)spare;
  ukernel->routines->widen(panel, ukernel->nr, b, false);
}

// Where the two values of a step are neighbours in memory, they move as the bits of one f32. Otherwise some rows at a
// time are widened, and then merged in pairs.
void sy_pack_b_bf16(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare) {
  enum { ROWS = SY_PACK_SPARE_BYTES / SY_FLOAT_BYTES / SY_WIDEST_PANEL };
  const sy_routines *routines = ukernel->routines;
  if (b->row_stride == sy_dtype_bytes(SY_BF16)) {
    const sy_block pairs = {b->data, SY_F32, b->rows / 2, b->columns, SY_STEP_BYTES, b->column_stride};
    routines->widen(panel, ukernel->nr, &pairs, false);
    return;
  }
  int32_t offsets[ROWS];
  for (int i = 0; i < ROWS; i++) offsets[i] = i * SY_WIDEST_PANEL;
  for (int64_t row = 0; row < b->rows; row += ROWS) {
    const sy_block part = sy_block_part(*b, row, sy_min64(ROWS, b->rows - row), 0, b->columns);
    routines->widen(spare, SY_WIDEST_PANEL, &part, false);
    routines->gather_rows(panel + row / 2 * ukernel->nr, spare, offsets, part.rows, (sy_interval){0, part.columns},
                          true);
  }
}

void sy_pack_b_int8(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare) {
  (void)spare;
  ukernel->routines->pack_bytes(panel, ukernel->nr, 1, b, b->dtype != ukernel->b_dtype);
}

void sy_pack_columns_int8(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare) {
  (void)spare;
  const int64_t pitch = sy_round_up(sy_ukernel_steps(ukernel, b->rows), ukernel->routines->lanes);
  ukernel->routines->pack_bytes(panel, 1, pitch, b, b->dtype != ukernel->b_dtype);
}

void sy_pack_panels(const sy_ukernel *ukernel, float *panels, const sy_block *b, float *spare) {
  const int64_t nr = ukernel->nr, steps = sy_ukernel_steps(ukernel, b->rows);
  for (int64_t column = 0; column < b->columns; column += nr, panels += steps * nr) {
    const sy_block part = sy_block_part(*b, 0, b->rows, column, sy_min64(nr, b->columns - column));
    ukernel->pack_b(ukernel, panels, &part, spare);
    if (ukernel->interleave) ukernel->interleave(panels, steps, part.columns);
  }
}

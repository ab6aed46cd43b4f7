// Moving matrices between their stored form and f32 scratch, and from one layout to another.
#pragma once

#include "host/kernels/simd/common.h"
#include "host/kernels/vector/routines.h"

INLINE void v_deposit(float *to, vf x, bool add) { v_store(to, add ? x + v_load(to) : x); }

// Reads `lines` lines of n elements, zeros in place of the rest, and transposes them.
INLINE void read_transposed(sy_dtype dtype, vf v[LANES], const char *from, int64_t stride, int64_t lines, int64_t n) {
  UNROLL for (int j = 0; j < LANES; j++) v[j] = j < lines ? v_read(dtype, from + j * stride, 0, n) : v_splat(0);
  v_transpose(v);
}

INLINE void widen_transposing(sy_dtype dtype, float *to, int64_t to_stride, sy_block from, bool add) {
  for (int64_t column = 0; column < from.columns; column += LANES) {
    int64_t lines = from.columns - column;
    for (int64_t row = 0; row < from.rows; row += LANES) {
      const char *corner = from.data + column * from.column_stride + row * bytes_of(dtype);
      float *target = to + row * to_stride + column;
      int64_t n = sy_min64(LANES, from.rows - row);
      vf v[LANES];
      if (n == LANES && lines >= LANES) {
        read_transposed(dtype, v, corner, from.column_stride, LANES, LANES);
        UNROLL for (int j = 0; j < LANES; j++) v_deposit(target + j * to_stride, v[j], add);
      } else {
        read_transposed(dtype, v, corner, from.column_stride, lines, n);
        UNROLL for (int j = 0; j < LANES; j++) {
          if (j < n) v_deposit(target + j * to_stride, v[j], add);
        }
      }
    }
  }
}

// n elements that lie `stride` bytes apart.
INLINE vf v_read_strided(sy_dtype dtype, const char *from, int64_t stride, int64_t n) {
  const int bytes = bytes_of(dtype);

  if (stride == 2 * bytes) {
    int64_t span = 2 * n - 1;
    vf second = span > LANES ? v_read(dtype, from, LANES, span - LANES) : v_splat(0);
    return v_evens(v_read(dtype, from, 0, sy_min64(span, LANES)), second);
  }
  char gathered[sizeof(vf)] = {0};
  for (int64_t i = 0; i < n; i++) memcpy(gathered + i * bytes, from + i * stride, (size_t)bytes);
  return v_read(dtype, gathered, 0, LANES);
}

INLINE void widen_as(sy_dtype dtype, float *to, int64_t to_stride, sy_block from, bool add) {
  if (from.column_stride == bytes_of(dtype)) {
    for (int64_t row = 0; row < from.rows; row++, to += to_stride) {
      const char *line = from.data + row * from.row_stride;
      EACH_VECTOR(from.columns, v_deposit(to + i, v_read(dtype, line, i, n), add));
    }
  } else if (from.column_stride == 0) {
    for (int64_t row = 0; row < from.rows && from.columns > 0; row++, to += to_stride) {
      const vf x = (vf)((vu){0} + ((vu)v_read(dtype, from.data + row * from.row_stride, 0, 1))[0]);
      EACH_VECTOR(from.columns, v_deposit(to + i, v_keep(x, n, 0), add));
    }
  } else if (from.row_stride == bytes_of(dtype) && from.rows > 1) {
    widen_transposing(dtype, to, to_stride, from, add);
  } else {
    for (int64_t row = 0; row < from.rows; row++, to += to_stride) {
      for (int64_t i = 0; i < from.columns; i += LANES) {
        const char *first = from.data + row * from.row_stride + i * from.column_stride;
        v_deposit(to + i, v_read_strided(dtype, first, from.column_stride, sy_min64(LANES, from.columns - i)), add);
      }
    }
  }
}

static void widen(float *to, int64_t to_stride, const sy_block *from, bool add) {
  FOR_DTYPE(from->dtype, widen_as, to, to_stride, *from, add);
}

INLINE void narrow_rows(sy_dtype dtype, sy_block to, const float *from, int64_t from_stride) {
  for (int64_t row = 0; row < to.rows; row++, from += from_stride) {
    char *line = (char *)to.data + row * to.row_stride;
    if (to.column_stride == bytes_of(dtype)) {
      EACH_VECTOR(to.columns, v_write(dtype, line, i, n, v_load(from + i)));
    } else {
      for (int64_t i = 0; i < to.columns; i++) v_write(dtype, line + i * to.column_stride, 0, 1, v_splat(from[i]));
    }
  }
}

static void narrow(const sy_block *to, const float *from, int64_t from_stride) {
  enum { SPAN = 128 };
  if (to->column_stride == bytes_of(to->dtype) || to->row_stride != bytes_of(to->dtype)) {
    FOR_DTYPE(to->dtype, narrow_rows, *to, from, from_stride);
    return;
  }
  const sy_block source = {(const char *)from, SY_F32, to->rows, to->columns, from_stride * 4, 4};
  _Alignas(vf) float transposed[LANES * SPAN];
  for (int64_t column = 0; column < to->columns; column += LANES) {
    for (int64_t row = 0; row < to->rows; row += SPAN) {
      int64_t rows = sy_min64(SPAN, to->rows - row), columns = sy_min64(LANES, to->columns - column);
      sy_block part = sy_block_transposed(sy_block_part(source, row, rows, column, columns));
      widen(transposed, SPAN, &part, false);
      part = sy_block_transposed(sy_block_part(*to, row, rows, column, columns));
      narrow(&part, transposed, SPAN);
    }
  }
}

INLINE vf v_gathered(const float *from, const int32_t *offsets, bool pairs) {
  vf first = v_load(from + offsets[0]);
  return pairs ? (vf)((vu)first >> 16 | (vu)v_load(from + offsets[1])) : first;
}

// Stores are aligned, so a vector that starts before the first column keeps what is there. That reads before `from`.
INLINE void gather_as(bool pairs, float *panel, const float *from, const int32_t *offsets, int64_t rows,
                      sy_interval columns) {
  const int64_t end = columns.start + columns.count;
  if (columns.count == PANEL_WIDTH) {
    for (int64_t row = 0; row < rows; row += 1 + pairs, panel += PANEL_WIDTH) {
      UNROLL for (int i = 0; i < PANEL_WIDTH; i += LANES)
          v_store(panel + i, v_gathered(from + i, offsets + row, pairs));
    }
    return;
  }
  for (int64_t i = columns.start / LANES * LANES; i < end; i += LANES) {
    const vmask old = v_first(sy_max64(0, columns.start - i)), filled = v_first(sy_min64(LANES, end - i));
    float *to = panel + i;
    for (int64_t row = 0; row < rows; row += 1 + pairs, to += PANEL_WIDTH) {
      vf x = v_select(filled, v_gathered(from + i - columns.start, offsets + row, pairs), v_splat(0));
      v_store(to, i < columns.start ? v_select(old, v_load(to), x) : x);
    }
  }
}

static void gather_rows(float *panel, const float *from, const int32_t *offsets, int64_t rows, sy_interval columns,
                        bool pairs) {
  if (pairs) {
    gather_as(true, panel, from, offsets, rows, columns);
  } else {
    gather_as(false, panel, from, offsets, rows, columns);
  }
}

INLINE void copy_square(int bytes, const sy_plane *plane, char *to, const char *from, int64_t rows, int64_t columns) {
  vf v[LANES];
  UNROLL for (int j = 0; j < LANES; j++) {
    v[j] = j < columns ? (vf)v_load_bits(bytes, from + j * plane->from_column * bytes, rows) : v_splat(0);
  }
  v_transpose(v);
  UNROLL for (int j = 0; j < LANES; j++) {
    if (j < rows) v_store_bits(bytes, to + j * plane->to_row * bytes, (vu)v[j], columns);
  }
}

INLINE void copy_transposing(int bytes, sy_plane plane, char *to, const char *from) {
  for (int64_t row = 0; row < plane.rows; row += LANES) {
    for (int64_t column = 0; column < plane.columns; column += LANES) {
      char *target = to + (row * plane.to_row + column) * bytes;
      const char *source = from + (column * plane.from_column + row) * bytes;
      int64_t rows = sy_min64(LANES, plane.rows - row), columns = sy_min64(LANES, plane.columns - column);
      if (rows == LANES && columns == LANES) {
        copy_square(bytes, &plane, target, source, LANES, LANES);
      } else {
        copy_square(bytes, &plane, target, source, rows, columns);
      }
    }
  }
}

INLINE void copy_zipped(int bytes, char *to, const char *first, const char *second, int64_t n) {
  vf zipped[2];
  v_zip((vf)v_load_bits(bytes, first, n), (vf)v_load_bits(bytes, second, n), zipped);
  v_store_bits(bytes, to, (vu)zipped[0], sy_min64(LANES, 2 * n));
  if (2 * n > LANES) v_store_bits(bytes, to + LANES * bytes, (vu)zipped[1], 2 * n - LANES);
}

// The element after the last one that is wanted may not exist, so a last vector stops short of it.
INLINE void copy_evens(int bytes, char *to, const char *from, int64_t n, bool last) {
  int64_t span = 2 * n - last;
  vu second = span > LANES ? v_load_bits(bytes, from + LANES * bytes, span - LANES) : (vu){0};
  v_store_bits(bytes, to, (vu)v_evens((vf)v_load_bits(bytes, from, sy_min64(span, LANES)), (vf)second), n);
}

INLINE vu v_reverse(vu x) {
  UNROLL for (int d = 1; d < LANES; d *= 2) x = (vu)v_swap_lanes((vf)x, d);
  return x;
}

// Each row of the source runs backwards and has at least LANES elements. Its last vector overlaps the one before.
INLINE void copy_reversing(int bytes, sy_plane plane, char *to, const char *from) {
  for (int64_t row = 0; row < plane.rows; row++, to += plane.to_row * bytes, from += plane.from_row * bytes) {
    for (int64_t done = 0; done < plane.columns; done += LANES) {
      const int64_t i = sy_min64(done, plane.columns - LANES);
      v_store_bits(bytes, to + i * bytes, v_reverse(v_load_bits(bytes, from - (i + LANES - 1) * bytes, LANES)), LANES);
    }
  }
}

enum { PIECE = 16 };

// Rows of whole pieces that are contiguous, or one value repeated.
INLINE void copy_short_rows(int bytes, sy_plane plane, char *to, const char *from) {
  const int64_t length = plane.columns * bytes;
  for (int64_t row = 0; row < plane.rows; row++, to += plane.to_row * bytes, from += plane.from_row * bytes) {
    uint32_t word = 0;
    for (int i = 0; i < 4; i += bytes) memcpy((char *)&word + i, from, (size_t)bytes);
    const vu repeated = (vu){0} + word;
    int64_t done = 0;
    for (; done + (int64_t)sizeof(vu) <= length; done += sizeof(vu)) {
      v_store(to + done, plane.from_column ? v_load(from + done) : (vf)repeated);
    }
    for (; done < length; done += PIECE) {
      if (plane.from_column) {
        memcpy(to + done, from + done, PIECE);
      } else {
        memcpy(to + done, &repeated, PIECE);
      }
    }
  }
}

INLINE bool copy_plane_of(int bytes, sy_plane plane, char *to, const char *from) {
  if (plane.to_column != 1) return false;
  if ((plane.from_column == 0 || plane.from_column == 1) && plane.columns * bytes % PIECE == 0) {
    copy_short_rows(bytes, plane, to, from);
    return true;
  }
  if (bytes > 1 && plane.from_row == 1 && plane.columns == 2 && plane.to_row == 2) {
    const char *second = from + plane.from_column * bytes;
    EACH_VECTOR(plane.rows, copy_zipped(bytes, to + 2 * i * bytes, from + i * bytes, second + i * bytes, n));
  } else if (bytes > 1 && plane.from_column == 2) {
    for (int64_t row = 0; row < plane.rows; row++) {
      char *target = to + row * plane.to_row * bytes;
      const char *source = from + row * plane.from_row * bytes;
      int64_t i = 0;
      for (; i + LANES < plane.columns; i += LANES) {
        copy_evens(bytes, target + i * bytes, source + 2 * i * bytes, LANES, false);
      }
      copy_evens(bytes, target + i * bytes, source + 2 * i * bytes, plane.columns - i, true);
    }
  } else if (plane.from_column == -1 && plane.columns >= LANES) {
    copy_reversing(bytes, plane, to, from);
  } else if (plane.from_row == 1 && plane.rows >= 3 && plane.columns >= 3) {
    copy_transposing(bytes, plane, to, from);
  } else {
    return false;
  }
  return true;
}

static bool copy_plane(const sy_plane *plane, char *to, const char *from) {
  if (plane->bytes == 4) return copy_plane_of(4, *plane, to, from);
  if (plane->bytes == 2) return copy_plane_of(2, *plane, to, from);
  return plane->bytes == 1 && copy_plane_of(1, *plane, to, from);
}

// The inner loops of the norms and of softmax.
#pragma once

#include "host/kernels/vector/loops/functions.h"

enum { SUM_RUN = 2048 }; // elements that are summed in f32 before the total moves to a double

INLINE void add_powers(vf x, vf *first, vf *second) {
  *first += x;
  *second = v_fma(x, x, *second);
}

INLINE void row_sums_as(sy_dtype dtype, float *first, float *second, const float *centers, sy_block in) {
  enum { CHAINS = 4 };
  for (int64_t row = 0; row < in.rows; row++) {
    const char *line = in.data + row * in.row_stride;
    const vf center = v_splat(centers[row]);
    vf sum[CHAINS] = {0}, squares[CHAINS] = {0};
    int64_t done = 0;
    for (; done + CHAINS * LANES <= in.columns; done += CHAINS * LANES) {
      UNROLL for (int j = 0; j < CHAINS; j++) {
        add_powers(v_read(dtype, line, done + j * LANES, LANES) - center, sum + j, squares + j);
      }
    }
    EACH_VECTOR(in.columns - done, add_powers(v_keep(v_read(dtype, line, done + i, n) - center, n, 0), sum, squares));
    first[row] += v_sum((sum[0] + sum[1]) + (sum[2] + sum[3]));
    second[row] += v_sum((squares[0] + squares[1]) + (squares[2] + squares[3]));
  }
}

static void row_sums(float *first, float *second, const float *centers, const sy_block *in) {
  FOR_DTYPE(in->dtype, row_sums_as, first, second, centers, *in);
}

INLINE void column_vector(sy_dtype dtype, float *first, float *second, const float *centers, sy_block in, int64_t i,
                          int64_t n) {
  vf center = v_load(centers + i), sum = v_splat(0), squares = v_splat(0);
  for (int64_t row = 0; row < in.rows; row++) {
    const char *line = in.data + row * in.row_stride;
    __builtin_prefetch(line + 2 * in.rows * in.row_stride + i * bytes_of(dtype)); // the processor sees no stream here
    add_powers(v_read(dtype, line, i, n) - center, &sum, &squares);
  }
  v_store(first + i, v_load(first + i) + sum);
  v_store(second + i, v_load(second + i) + squares);
}

INLINE void column_sums_as(sy_dtype dtype, float *first, float *second, const float *centers, sy_block in) {
  enum { BAND = 8 };
  for (int64_t row = 0; row < in.rows; row += BAND) {
    sy_block band = sy_block_part(in, row, sy_min64(BAND, in.rows - row), 0, in.columns);
    EACH_VECTOR(in.columns, column_vector(dtype, first, second, centers, band, i, n));
  }
}

static void column_sums(float *first, float *second, const float *centers, const sy_block *in) {
  FOR_DTYPE(in->dtype, column_sums_as, first, second, centers, *in);
}

INLINE vf v_affine(const sy_norm_affine *f, sy_row_map map, vf x, int64_t i, int64_t n) {
  x = f->maps ? v_fma(x - map.center, v_splat(map.scale), v_splat(map.shift)) : x - v_load(f->centers + i);
  if (f->weight) x *= v_read(f->weight_dtype, f->weight, i, n);
  return f->bias ? x + v_read(f->bias_dtype, f->bias, i, n) : x;
}

INLINE void affine_rows(const sy_norm_affine *f, char *out, sy_block in) {
  for (int64_t row = 0; row < in.rows; row++, out += in.columns * bytes_of(f->out_dtype)) {
    const char *line = in.data + row * in.row_stride;
    const sy_row_map map = f->maps ? f->maps[row] : (sy_row_map){0};
    EACH_VECTOR(in.columns, v_write(f->out_dtype, out, i, n, v_affine(f, map, v_read(in.dtype, line, i, n), i, n)));
  }
}

// The branches are alike, but each tells the compiler enough to take the tests out of its loop.
INLINE void affine_as(sy_dtype dtype, sy_norm_affine f, char *out, sy_block in) {
  const bool by_rows = f.maps && !f.weight && !f.bias;
  const bool by_columns = !f.maps && f.weight && f.bias && f.weight_dtype == SY_F32 && f.bias_dtype == SY_F32;
  in.dtype = dtype;
  if (by_rows && f.out_dtype == dtype) { // NOLINT(bugprone-branch-clone)
    affine_rows(&f, out, in);
  } else if (by_rows && f.out_dtype == SY_F32) {
    affine_rows(&f, out, in);
  } else if (f.maps && f.weight && f.weight_dtype == dtype && f.out_dtype == dtype) {
    affine_rows(&f, out, in);
  } else if (by_columns && f.out_dtype == dtype) {
    affine_rows(&f, out, in);
  } else if (by_columns && f.out_dtype == SY_F32) {
    affine_rows(&f, out, in);
  } else {
    affine_rows(&f, out, in);
  }
}

static void affine(const sy_norm_affine *f, void *out, const sy_block *in) {
  FOR_DTYPE(in->dtype, affine_as, *f, out, *in);
}

// What to subtract before exp. While nothing is above -inf that is zero, because the difference would be NaN.
INLINE vf v_finite_base(vf maximum) { return v_select(v_equal(maximum, v_splat(-INFINITY)), v_splat(0), maximum); }

static double exponentials(float *out, const void *in, sy_dtype dtype, int64_t count, bool safe) {
  vf top = v_splat(-INFINITY);
  EACH_VECTOR(count, {
    vf x = v_keep(v_read(dtype, in, i, n), n, -INFINITY);
    v_store(out + i, x);
    top = v_max(x, top); // passes over NaN, which comes back in the sum
  });
  top = safe ? v_finite_base(v_across(v_max, top)) : v_across(v_max, top);
  double total = 0;
  for (int64_t start = 0; start < count; start += SUM_RUN) {
    vf sum = v_splat(0);
    for (int64_t i = start; i < sy_min64(count, start + SUM_RUN); i += LANES) {
      vf x = v_exp(v_load(out + i) - top);
      v_store(out + i, x);
      sum += x;
    }
    total += v_sum(sum);
  }
  return total;
}

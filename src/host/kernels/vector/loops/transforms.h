// The routines of conv_routines.h. Each transform is one rule for a line, applied down the columns and then along the
// rows. Opposite points share their even and their odd part.
#pragma once

#include "host/kernels/simd/common.h"
#include "host/kernels/vector/conv_routines.h"

enum { MOST_PAIRS = SY_LARGEST_SIDE / 2, FILTERED_PIXELS = 4 };

// The points and polynomials for each side of a tile. Polynomials are in x^2, lowest power first.
static const struct scheme {
  float all[MOST_PAIRS + 1]; // zero at every pair of points
  struct {
    float point, others[MOST_PAIRS]; // zero at every other pair
    float scale;                     // 1 / (2 point^2 others(point))
  } pairs[MOST_PAIRS];
} SCHEMES[MOST_PAIRS] = {
    {{-1, 1}, {{1, {1}, 0.5F}}},
    {{4, -5, 1}, {{2, {-1, 1}, 1.0F / 24}, {1, {-4, 1}, -1.0F / 6}}},
    {{-1, 5.25F, -5.25F, 1},
     {{0.5F, {4, -5, 1}, 32.0F / 45}, {2, {0.25F, -1.25F, 1}, 1.0F / 90}, {1, {1, -4.25F, 1}, -2.0F / 9}}},
};

#define FOR_SIDE(side, function, ...) \
  ((side) == 6 ? function(6, __VA_ARGS__) : (side) == 4 ? function(4, __VA_ARGS__) : function(2, __VA_ARGS__))

// sum + factor * x, for a factor that is known when compiling.
INLINE vf v_plus(vf sum, float factor, vf x) {
  return factor == 1 ? sum + x : factor == -1 ? sum - x : v_fma(v_splat(factor), x, sum);
}

// The sum of every second x, weighted by a polynomial whose highest coefficient is 1.
INLINE vf v_weighted(const float *polynomial, int degree, const vf *x) {
  vf sum = x[2 * degree];
  UNROLL for (int i = 0; i < degree; i++) sum = v_plus(sum, polynomial[i], x[2 * i]);
  return sum;
}

INLINE void weight_line(int side, const vf taps[3], vf *points) {
  const struct scheme *s = &SCHEMES[side / 2 - 1];
  points[0] = taps[0] * (1 / s->all[0]);
  points[1] = taps[2];
  UNROLL for (int i = 0; i < side / 2; i++) {
    const float point = s->pairs[i].point, scale = s->pairs[i].scale;
    const vf even = v_plus(taps[0], point * point, taps[2]) * scale;
    points[2 + 2 * i] = v_plus(even, point * scale, taps[1]);
    points[3 + 2 * i] = v_plus(even, -point * scale, taps[1]);
  }
}

INLINE void input_line(int side, const vf *pixels, vf *points) {
  const struct scheme *s = &SCHEMES[side / 2 - 1];
  points[0] = v_weighted(s->all, side / 2, pixels);
  points[1] = v_weighted(s->all, side / 2, pixels + 1);
  UNROLL for (int i = 0; i < side / 2; i++) {
    const vf odd = v_weighted(s->pairs[i].others, side / 2 - 1, pixels + 1);
    const vf even = v_weighted(s->pairs[i].others, side / 2 - 1, pixels + 2);
    points[2 + 2 * i] = v_plus(even, s->pairs[i].point, odd);
    points[3 + 2 * i] = v_plus(even, -s->pairs[i].point, odd);
  }
}

INLINE void output_line(int side, const vf *points, vf *outputs) {
  const struct scheme *s = &SCHEMES[side / 2 - 1];
  const vf *unit = points + side;
  UNROLL for (int j = 0; j < side; j++) outputs[j] = j % 2 ? unit[0] - unit[1] : unit[0] + unit[1];
  UNROLL for (int i = 0; i < side / 2 - 1; i++) {
    const vf parts[2] = {points[2 + 2 * i] + points[3 + 2 * i], points[2 + 2 * i] - points[3 + 2 * i]};
    float power = 1;
    UNROLL for (int j = 0; j < side; j++, power *= s->pairs[i].point) {
      outputs[j] = v_plus(outputs[j], power, parts[j % 2]);
    }
  }
  outputs[0] += points[0];
  outputs[side - 1] += points[1];
}

// The square of the largest factor that output_line gives to a point.
INLINE float point_weight(int side, int index) {
  const float point = index < 2 ? 1 : SCHEMES[side / 2 - 1].pairs[index / 2 - 1].point;
  return point > 1 ? (float)(1 << 2 * (side - 1)) : 1;
}

INLINE void store_points(int side, const sy_transform *t, float *to, const vf *points) {
  UNROLL for (int j = 0; j < side + 2; j++, to += t->to.column) {
    if (j > side && t->doubled) break;
    __builtin_prefetch(to + t->to.next, 1);
    v_store(to, points[j]);
  }
}

// Products, and inputs on their way into an energy, are held this much too large. Their squares then stay in range for
// numbers as small as a trained network's gradients.
static const float MAGNIFIED = 0x1p28F;

INLINE void weight_square(int side, const sy_transform *t, const vf taps[9], float *to) {
  vf half[SY_MOST_POINTS][3], points[SY_MOST_POINTS];
  UNROLL for (int j = 0; j < 3; j++) {
    weight_line(side, (vf[]){taps[j], taps[3 + j], taps[6 + j]}, points);
    UNROLL for (int i = 0; i < side + 2; i++) half[i][j] = points[i];
  }
  for (int i = 0; i < side + 2 - t->doubled; i++, to += t->to.row) {
    weight_line(side, half[i], points);
    store_points(side, t, to, points);
  }
}

// A tap of the square at `from`, or of the second of a pair of them.
INLINE vf v_tap(bool paired, const sy_transform *t, const float *from, int second, int tap) {
  const int half = 9 * second + tap;
  const vu bits =
      (vu)v_load(from + (paired ? half / 2 * t->from.column : tap / 3 * t->from.row + tap % 3 * t->from.column));
  return (vf)(!paired ? bits : half % 2 ? bits & 0xffff0000U : bits << 16) * MAGNIFIED;
}

// A filter is dense if a quarter of its taps, as judged by a corner and the centre, are at least 2^-10 of its norm. A
// NaN among the points of any other reaches its results, and so sends them to the direct method.
INLINE void spoil_sparse_filters(bool paired, const sy_transform *t, int64_t i, vf energy) {
  const float *from = t->from.data + i;
  const vf least = energy * 0x1p-20F;
  vf count = v_splat(0);
  for (int64_t square = 0; square < t->count; square += 1 + paired, from += t->from.next) {
    UNROLL for (int j = 0; j < 2 << paired; j++) {
      const vf tap = v_tap(paired, t, from, j / 2, j % 2 * 4);
      count = v_select(v_less(tap * tap, least), count, count + 1);
    }
  }
  const vmask sparse = v_less(count, v_splat((float)t->count / 2));
  v_store(t->to.data + i, v_select(sparse, v_splat(NAN), v_load(t->to.data + i)));
}

INLINE void weight_squares(int side, bool paired, sy_transform t) {
  vf energies[SY_MOST_LANES / LANES] = {0};
  const float *from = t.from.data;
  for (int64_t square = 0; square < t.count; square += 1 + paired, from += t.from.next) {
    for (int64_t i = 0; i < t.width; i += LANES) {
      UNROLL for (int second = 0; second <= paired; second++) {
        vf taps[9], energy = v_splat(0);
        UNROLL for (int tap = 0; tap < 9; tap++) {
          taps[tap] = v_tap(paired, &t, from + i, second, tap);
          energy = v_fma(taps[tap], taps[tap], energy);
        }
        energies[i / LANES] += energy;
        weight_square(side, &t, taps, t.to.data + (square + second) * t.to.next + i);
      }
    }
  }
  for (int64_t i = 0; i < t.width; i += LANES) spoil_sparse_filters(paired, &t, i, energies[i / LANES]);
}

static void transform_weights(const sy_transform *t) { FOR_SIDE(t->side, weight_squares, false, *t); }

static void transform_paired_weights(const sy_transform *t) { FOR_SIDE(t->side, weight_squares, true, *t); }

INLINE void input_square(int side, const sy_transform *t, const float *from, float *to) {
  vf half[SY_MOST_POINTS][SY_MOST_POINTS], line[SY_MOST_POINTS], points[SY_MOST_POINTS];
  const int doubled = t->doubled;
  for (int j = 0; j < side + 2; j++) {
    const float *column = from + ((j + doubled) >> doubled) * t->from.column;
    UNROLL for (int i = 0; i < side + 2; i++) line[i] = v_load(column + ((i + doubled) >> doubled) * t->from.row);
    input_line(side, line, points);
    UNROLL for (int i = 0; i < side + 2; i++) half[i][j] = points[i];
  }
  for (int i = 0; i < side + 2 - doubled; i++, to += t->to.row) {
    input_line(side, half[i], points);
    store_points(side, t, to, points);
  }
}

INLINE void input_squares(int side, sy_transform t) {
  for (int64_t square = 0; square < t.count; square++, t.from.data += t.from.next, t.to.data += t.to.next) {
    for (int64_t i = 0; i < t.width; i += LANES) input_square(side, &t, t.from.data + i, t.to.data + i);
  }
}

static void transform_inputs(const sy_transform *t) { FOR_SIDE(t->side, input_squares, *t); }

static void add_energies(float *totals, const float *lines, int64_t stride, int64_t count, int64_t width) {
  for (int64_t first = 0; first < count; first += LANES, lines += LANES * stride) {
    vf v[LANES];
    UNROLL for (int j = 0; j < LANES; j++) v[j] = v_splat(0);
    for (int64_t i = 0; i < width; i += LANES) {
      UNROLL for (int j = 0; j < LANES; j++) {
        const vf x = v_load(lines + j * stride + i) * MAGNIFIED;
        v[j] = v_fma(x, x, v[j]);
      }
    }
    UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
      UNROLL for (int j = 0; j < half; j++) {
        vf zipped[2];
        v_zip(v[j], v[j + half], zipped);
        v[j] = zipped[0] + zipped[1];
      }
    }
    v_store(totals + first, v_load(totals + first) + v[0]);
  }
}

// An sy_tile_energy before its lanes are added up.
typedef struct lane_energy {
  vf terms, outputs[SY_LARGEST_SIDE][SY_LARGEST_SIDE];
  vu bits;
} lane_energy;

INLINE void output_square(int side, const sy_transform *t, const float *from, float *to, vf bias, lane_energy *e) {
  vf half[SY_LARGEST_SIDE][SY_MOST_POINTS], points[SY_MOST_POINTS], line[SY_LARGEST_SIDE];
  UNROLL for (int i = 0; i < side; i++) half[i][side + 1] = v_splat(0);
  for (int j = 0; j < side + 2 - t->doubled; j++, from += t->from.column) {
    vf plain = v_splat(0), heavy = plain;
    UNROLL for (int i = 0; i < side + 2; i++) {
      __builtin_prefetch(from + i * t->from.row + t->from.next);
      points[i] = i > side && t->doubled ? v_splat(0) : v_load(from + i * t->from.row);
      vf *energy = point_weight(side, i) > 1 ? &heavy : &plain;
      *energy = v_fma(points[i], points[i], *energy);
      e->bits |= (vu)points[i];
    }
    e->terms = v_fma(v_plus(plain, point_weight(side, side - 2), heavy), v_splat(point_weight(side, j)), e->terms);
    output_line(side, points, line);
    UNROLL for (int i = 0; i < side; i++) half[i][j] = line[i];
  }
  for (int i = 0; i < side; i++, to += t->to.row) {
    output_line(side, half[i], line);
    UNROLL for (int j = 0; j < side; j++) {
      e->outputs[i][j] = v_fma(line[j], line[j], e->outputs[i][j]);
      v_store(to + j * t->to.column, v_fma(line[j], v_splat(1 / MAGNIFIED), bias));
    }
  }
}

INLINE void output_tile(int side, sy_transform t, const float *bias, sy_tile_energy *energy) {
  lane_energy e;
  e.terms = v_splat(0);
  e.bits = (vu){0};
  UNROLL for (int i = 0; i < side; i++) { UNROLL for (int j = 0; j < side; j++) e.outputs[i][j] = v_splat(0); }
  for (int64_t i = 0; i < t.width; i += LANES) {
    output_square(side, &t, t.from.data + i, t.to.data + i, v_load(bias + i), &e);
  }
  energy->terms = v_sum(e.terms);
  energy->blank = v_sum(v_abs((vf)e.bits)) == 0;
  for (int i = 0; i < side; i++) {
    UNROLL for (int j = 0; j < side; j++) energy->outputs[i][j] = v_sum(e.outputs[i][j]);
  }
}

static void transform_outputs(const sy_transform *t, const float *bias, sy_tile_energy *energy) {
  FOR_SIDE(t->side, output_tile, *t, bias, energy);
}

INLINE void filter_pixels(int pixels, const sy_filter *f, int64_t first, int64_t i) {
  const float *from = f->from.data + first * f->from.next + i;
  vf accumulators[FILTERED_PIXELS];
  UNROLL for (int j = 0; j < pixels; j++) accumulators[j] = v_load(f->bias + i);
  for (int64_t tap = 0; tap < f->taps; tap++) {
    const vf weight = v_load(f->weights + tap * f->to.column + i);
    UNROLL for (int j = 0; j < pixels; j++) accumulators[j] =
        v_fma(weight, v_load(from + f->offsets[tap] + j * f->from.next), accumulators[j]);
  }
  UNROLL for (int j = 0; j < pixels; j++) v_store(f->to.data + (first + j) * f->to.column + i, accumulators[j]);
}

static void filter_row(const sy_filter *filter) {
  const sy_filter f = *filter;
  for (int64_t i = 0; i < f.width; i += LANES) {
    int64_t done = 0;
    for (; done + FILTERED_PIXELS <= f.count; done += FILTERED_PIXELS) filter_pixels(FILTERED_PIXELS, &f, done, i);
    for (; done < f.count; done++) filter_pixels(1, &f, done, i);
  }
}

static const sy_conv_routines conv_routines = {transform_weights, transform_paired_weights, transform_inputs,
                                               add_energies,      transform_outputs,        filter_row};

// Exact 8-bit products for x86 processors without VNNI, in one of two ways for each strip of a.
//
// The fast way multiplies with vpmaddubsw, which adds two products in 16 bits, and adds four of those results in 16
// bits before it widens them. That takes 10 instructions for four steps, and is exact under two conditions:
//
// - vpmaddubsw must not saturate, so the two signed bytes of a pair may sum to at most 128 in magnitude.
// - The sum of a group's eight products must fit in 16 bits. The offset of 128 in b is taken out first, which is exact
//   because those additions wrap. Cauchy-Schwarz then bounds the sum by the norms of the group in a and in b.
//
// The strip is copied, and whatever breaks a condition is moved from the copy to a list of remainders: half of a step
// with a large pair, or all of a group with a large norm. The remainders are multiplied afterwards, a row at a time.
// Normally distributed operands have one for about every hundredth step.
//
// Where remainders would be many, as for uniform bytes, the other way widens both operands to 16 bits, which takes 17
// instructions for four steps.
//
// The including file defines MR, the type vs of vectors of int16, and:
//
//   v_byte_products(unsigned, signed)   vpmaddubsw
//   v_abs_bytes(x), v_max_words(a, b)
//   v_any_words(x)                      a bit for each 32-bit lane that is not zero
#pragma once

typedef uint16_t vus __attribute__((vector_size(LANES * 4)));

INLINE vs v_even_bytes(vf x) { return (vs)((vus)x << 8) >> 8; }

// Given intrinsics, GCC makes a tile's products first and spills the accumulators.
INLINE vf v_add_products(vs a, vs b, vf accumulator) {
  vf products;
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+v"(accumulator), "=&v"(products) : "v"(a), "v"(b));
  return accumulator;
}

// An exact step for any operands.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  accumulator = v_add_products(v_even_bytes(a), (vs)b & 0xff, accumulator);
  return v_add_products((vs)a >> 8, (vs)((vus)b >> 8), accumulator);
}

#include "host/kernels/ukernels/loops/dots.h"

// A chunk is four vectors of a row. A group is the four steps that have one lane of them, so that a row's groups are
// measured without shuffles. Each half of a lane has a sum, a norm and a limit of its own.
enum { GROUP = 4, CHUNK = GROUP * LANES, MOST_REMAINDERS = SY_MOST_STEPS / 4, PITCH = SY_MOST_STEPS + SY_MOST_LANES };

typedef int8_t step_bytes __attribute__((vector_size(SY_STEP_BYTES)));

INLINE vs v_pair_sums(vf x) { return v_byte_products((vf)((vu){0} + 0x01010101), x); }
INLINE vf v_widened(vs x, vf accumulator) { return v_add_products(x, (vs){0} + 1, accumulator); }

INLINE void deposit(float *c, vf x, bool add) { v_store(c, add ? v_add_words(x, v_load(c)) : x); }

// A quarter of each pair's squared norm, rounded down. Four of them sum to at most 2^15, and reach it only if every
// byte is -128. A magnitude of 128 fits a signed byte only with its sign changed.
INLINE vs v_quarter_squares(vf x) {
  typedef uint8_t bytes __attribute__((vector_size(LANES * 4)));
  const vf magnitudes = v_abs_bytes(x);
  return (vs)(-(vus)v_byte_products(magnitudes, (vf) - (bytes)magnitudes) >> 2);
}

// For each group, the largest total of v_quarter_squares in a that is safe with every column of b.
static void measure_b(const sy_tiles *t, float *limits) {
  for (int64_t group = 0; group < t->steps / CHUNK * LANES; group++) {
    vs largest = {0};
    for (int64_t column = 0; column < t->columns; column += LANES) {
      const int64_t within = column % PANEL_WIDTH;
      const float *b =
          t->b + (column - within) * t->steps + (group / LANES * CHUNK + group % LANES) * PANEL_WIDTH + within;
      vus total = {0};
      UNROLL for (int i = 0; i < GROUP; i++) total +=
          (vus)v_quarter_squares((vf)((vu)v_load(b + i * LANES * PANEL_WIDTH) ^ 0x80808080U));
      largest = v_max_words(largest, (vs)(total - (total >> 15))); // 2^15 would be negative
    }
    int16_t limit[2];
    for (int half = 0; half < 2; half++) {
      int norm = 0;
      for (int lane = 0; lane < LANES; lane++) norm = norm > largest[2 * lane + half] ? norm : largest[2 * lane + half];
      // Adding GROUP makes up for the rounding of the quarters.
      limit[half] = (int16_t)sy_min64(INT16_MAX, INT16_MAX * INT16_MAX / 16 / (norm + GROUP) - GROUP);
    }
    memcpy(limits + group, limit, sizeof limit);
  }
}

// One row of a, taken apart for the fast way.
typedef struct split_row {
  _Alignas(SY_CACHE_LINE) step_bytes steps[PITCH];
  uint32_t starts[SY_MOST_STEPS / GROUP]; // each group's sums start from these, which take out b's offset of 128
  uint32_t offset;                        // what the row's products lack in the end
  int count;                              // of the remainders
  uint16_t remainder_steps[MOST_REMAINDERS];
  step_bytes remainders[MOST_REMAINDERS];
} split_row;

INLINE void move_to_remainders(split_row *row, int64_t step, step_bytes left) {
  const step_bytes moved = row->steps[step] - left;
  row->steps[step] = left;
  row->remainder_steps[row->count] = (uint16_t)step;
  row->remainders[row->count++] = moved;
  row->offset -= 128 * (uint32_t)(moved[0] + moved[1] + moved[2] + moved[3]);
}

// Copies the row and halves its steps that have a large pair. Returns false if those are more than `most`. The loop
// over the row has no branch on the data, since that would be mispredicted.
INLINE bool halve_large_pairs(split_row *row, const char *from, const sy_tiles *t, int64_t most) {
  enum { WORD = 64 };
  const int64_t steps = t->steps;
  uint64_t large[SY_MOST_STEPS / WORD];
  vf total = {0};
  for (int64_t first = 0; first < steps; first += WORD) {
    uint64_t bits = 0;
    EACH_VECTOR(sy_min64(WORD, steps - first), {
      const vf x = v_read(SY_F32, from, first + i, n);
      const vs sums = v_pair_sums(x);
      v_store(row->steps + first + i, x);
      total = v_widened(sums, total);
      bits |= (uint64_t)v_any_words((vs)((vus)(sums + 128) > 256)) << i;
    });
    large[first / WORD] = bits;
    most -= __builtin_popcountll(bits);
    if (most < 0) return false;
  }
  row->count = 0;
  row->offset = ((vu)v_across(v_add_words, total))[0] * (uint32_t)(t->b_offset + 128);
  for (int64_t first = 0; first < steps; first += WORD) {
    for (uint64_t bits = large[first / WORD]; bits; bits &= bits - 1) {
      const int64_t step = first + __builtin_ctzll(bits);
      move_to_remainders(row, step, row->steps[step] >> 1);
    }
  }
  return true;
}

// Returns false if more than a quarter of the steps would be remainders. Those after the last whole chunk all are.
static bool split(split_row *row, const char *from, const sy_tiles *t) {
  const int64_t whole = t->steps / CHUNK * CHUNK, most = t->steps / 4 - (t->steps - whole);
  if (!halve_large_pairs(row, from, t, most)) return false;
  for (int64_t first = 0; first < whole; first += CHUNK) {
    vs sums = {0}, squares = {0};
    UNROLL for (int i = 0; i < GROUP; i++) {
      const vf x = v_load(row->steps + first + i * LANES);
      sums += v_pair_sums(x);
      squares += v_quarter_squares(x);
    }
    v_store(row->starts + first / GROUP, (vf)((vus)-sums << 7));
    for (uint32_t bits = v_any_words(squares > (vs)v_load(t->b_limits + first / GROUP)); bits; bits &= bits - 1) {
      const int lane = __builtin_ctz(bits);
      if (row->count + GROUP > most) return false;
      for (int i = 0; i < GROUP; i++) move_to_remainders(row, first + i * LANES + lane, (step_bytes){0});
      row->starts[first / GROUP + lane] = 0;
    }
  }
  for (int64_t step = whole; step < t->steps; step++) move_to_remainders(row, step, (step_bytes){0});
  return true;
}

// Adds one group of one row, times two vectors of b, to two accumulators in memory. Left to itself, GCC spills the
// lines.
INLINE void add_group(vf accumulators[2], const uint32_t *start, const step_bytes *a, vf lines[GROUP][2]) {
  vf left, right, factor, products;
#define ADD_STEP(s, addend)                                                                            \
  "vpbroadcastd %[a" #s "], %[factor]\n\t"                                                             \
  "vpmaddubsw %[factor], %[left" #s "], %[products]\n\tvpaddw %[products], %[" addend "], %[left]\n\t" \
  "vpmaddubsw %[factor], %[right" #s "], %[products]\n\tvpaddw %[products], %[right], %[right]\n\t"
#define WIDEN(side) "vpmaddwd %[ones], %[" side "], %[" side "]\n\tvpaddd %[to_" side "], %[" side "], %[" side "]\n\t"
#define STEP_INPUTS(s) [a##s] "m"(a[(s) * LANES]), [left##s] "v"(lines[s][0]), [right##s] "v"(lines[s][1])
  // clang-format off
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpbroadcastd %[start], %[right]\n\t"
          ADD_STEP(0, "right") ADD_STEP(1, "left") ADD_STEP(2, "left") ADD_STEP(3, "left") WIDEN("left") WIDEN("right")
          "vmovups %[left], %[to_left]\n\tvmovups %[right], %[to_right]"
          : [left] "=&v"(left), [right] "=&v"(right), [factor] "=&v"(factor), [products] "=&v"(products),
            [to_left] "+m"(accumulators[0]), [to_right] "+m"(accumulators[1])
          : [start] "m"(*start), [ones] "v"((vs){0} + 1), STEP_INPUTS(0), STEP_INPUTS(1), STEP_INPUTS(2), STEP_INPUTS(3));
  // clang-format on
}

// The lines of b for one group stay in registers while the rows pass by, and the accumulators stay in the L1 cache. A
// tile has two vectors of columns. If there is only one, that is multiplied twice.
static void grouped_tile(const sy_tiles *t, fetcher *f, const split_row *a, float *c, int64_t column) {
  const int vectors = t->columns - column > LANES ? 2 : 1;
  const int64_t within = column % PANEL_WIDTH, second = (vectors - 1) * LANES;
  const float *b = t->b + (column - within) * t->steps + within;
  vf accumulators[MR][2];
  UNROLL for (int i = 0; i < MR; i++) accumulators[i][0] = accumulators[i][1] = v_broadcast(&a[i].offset);
  fetch_tile(MR, 2, c + column, t->c_stride);
  for (int64_t first = 0; first + CHUNK <= t->steps; first += CHUNK) {
    fetch_for_steps(f, CHUNK * 2 / PANEL_VECTORS);
    for (int64_t step = first, group = first / GROUP; step < first + LANES; step++, group++) {
      vf lines[GROUP][2];
      UNROLL for (int s = 0; s < GROUP; s++) {
        lines[s][0] = v_load(b + (step + s * LANES) * PANEL_WIDTH);
        lines[s][1] = v_load(b + (step + s * LANES) * PANEL_WIDTH + second);
      }
      UNROLL for (int i = 0; i < MR; i++) add_group(accumulators[i], &a[i].starts[group], &a[i].steps[step], lines);
    }
  }
  for (int j = 0; j < vectors; j++) {
    UNROLL for (int i = 0; i < MR; i++) deposit(c + i * t->c_stride + column + j * LANES, accumulators[i][j], t->add);
  }
}

INLINE void add_remainders(int vectors, const sy_tiles *t, const split_row *row, float *c, int64_t column) {
  const float *lines[2 * PANEL_VECTORS];
  vf accumulators[2 * PANEL_VECTORS];
  UNROLL for (int j = 0; j < vectors; j++) {
    const int64_t first = column + j * LANES, within = first % PANEL_WIDTH;
    lines[j] = t->b + (first - within) * t->steps + within;
    accumulators[j] = v_load(c + first);
  }
  for (int i = 0; i < row->count; i++) {
    const vf factor = v_broadcast(&row->remainders[i]);
    UNROLL for (int j = 0; j < vectors; j++) {
      const vf line = v_load(lines[j] + row->remainder_steps[i] * PANEL_WIDTH);
      accumulators[j] = v_widened(v_byte_products(line, factor), accumulators[j]);
    }
  }
  UNROLL for (int j = 0; j < vectors; j++) v_store(c + column + j * LANES, accumulators[j]);
}

static void multiply_grouped(const sy_tiles *t, fetcher *f, const split_row *a, float *c) {
  for (int64_t column = 0; column < t->columns; column += 2 * LANES) grouped_tile(t, f, a, c, column);
  for (int i = 0; i < MR; i++, c += t->c_stride) {
    int64_t column = 0;
    for (; a[i].count && column + 2 * PANEL_WIDTH <= t->columns; column += 2 * PANEL_WIDTH)
      add_remainders(2 * PANEL_VECTORS, t, &a[i], c, column);
    for (; a[i].count && column < t->columns; column += LANES) add_remainders(1, t, &a[i], c, column);
  }
}

// One row of a for the other way: the even bytes of each step, and the odd ones, as pairs of int16.
typedef struct widened_row {
  _Alignas(SY_CACHE_LINE) uint32_t halves[2][PITCH];
  uint32_t offset;
} widened_row;

static void widen_row(widened_row *row, const char *from, const sy_tiles *t) {
  vf total = {0};
  EACH_VECTOR(t->steps, {
    const vf x = v_read(SY_F32, from, i, n);
    v_store(row->halves[0] + i, (vf)v_even_bytes(x));
    v_store(row->halves[1] + i, (vf)((vs)x >> 8));
    total = v_widened(v_pair_sums(x), total);
  });
  row->offset = ((vu)v_across(v_add_words, total))[0] * (uint32_t)t->b_offset;
}

INLINE void widened_tile(int rows, int vectors, const sy_tiles *t, fetcher *f, const widened_row *a, const float *b,
                         float *c) {
  vf accumulators[MR][PANEL_VECTORS];
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int j = 0; j < vectors; j++) accumulators[i][j] = v_broadcast(&a[i].offset);
  }
  fetch_tile(rows, vectors, c, t->c_stride);
  for (int64_t first = 0; first < t->steps; first += CHUNK) {
    fetch_for_steps(f, CHUNK);
    for (int64_t step = first, end = sy_min64(t->steps, first + CHUNK); step < end; step++, b += PANEL_WIDTH) {
      UNROLL for (int half = 0; half < 2; half++) {
        vs line[PANEL_VECTORS];
        UNROLL for (int j = 0; j < vectors; j++) {
          const vus bytes = (vus) * (const volatile loose_vf *)(b + j * LANES); // there is no register to keep them in
          line[j] = (vs)(half ? bytes >> 8 : bytes & 0xff);
        }
        UNROLL for (int i = 0; i < rows; i++) {
          const vs factor = (vs)v_broadcast(&a[i].halves[half][step]);
          UNROLL for (int j = 0; j < vectors; j++) accumulators[i][j] =
              v_add_products(factor, line[j], accumulators[i][j]);
        }
      }
    }
  }
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int j = 0; j < vectors; j++) deposit(c + i * t->c_stride + j * LANES, accumulators[i][j], t->add);
  }
}

INLINE void multiply_widened(int rows, const sy_tiles *t, fetcher *f, widened_row *a, int64_t row) {
  float *c = t->c + row * t->c_stride;
  for (int i = 0; i < rows; i++) widen_row(&a[i], t->a + (row + i) * t->a_stride, t);
  for (int64_t column = 0; column < t->columns; column += PANEL_WIDTH) {
    const float *b = t->b + column * t->steps;
    if (t->columns - column > PANEL_WIDTH - LANES) {
      widened_tile(rows, PANEL_VECTORS, t, f, a, b, c + column);
      continue;
    }
    for (int64_t j = 0; column + j < t->columns; j += LANES) widened_tile(rows, 1, t, f, a, b + j, c + column + j);
  }
}

static void multiply(const sy_tiles *t) {
  union {
    split_row split[MR];
    widened_row widened[MR];
  } a;
  fetcher f = fetcher_for(t);
  int64_t row = 0;
  for (; row + MR <= t->rows; row += MR) {
    bool fast = t->b_limits != NULL;
    for (int i = 0; fast && i < MR; i++) fast = split(&a.split[i], t->a + (row + i) * t->a_stride, t);
    if (fast) {
      multiply_grouped(t, &f, a.split, t->c + row * t->c_stride);
    } else {
      multiply_widened(MR, t, &f, a.widened, row);
    }
  }
  for (; row < t->rows; row++) multiply_widened(1, t, &f, a.widened, row);
}

// Micro-kernels: the innermost loop of matmul, attention and convolution, one for each number format and instruction.
//
// A micro-kernel keeps an mr x nr tile of c in registers. In each step along k it broadcasts 32 bits from each of mr
// rows of a, and multiplies them with one line of a packed panel of b. Those 32 bits hold kr values: one f32, two bf16,
// two int16 or four int8.
//
// To add one, write a file in this folder that defines v_step and its sy_ukernel, as neon_dot_int8.c does. Then list it
// in table.c, and give it its compiler flags in CMakeLists.txt. The tests run every micro-kernel that gets chosen.
#pragma once

#include "host/kernels/isa.h"
#include "host/kernels/vector/routines.h"

enum {
  SY_STEP_BYTES = 4,
  SY_MOST_STEPS = 1280, // in one call of an 8-bit micro-kernel
  SY_PACK_SPARE_BYTES = 32 * SY_WIDEST_PANEL * SY_FLOAT_BYTES,
};

// Runs of bytes that will soon be read. A micro-kernel fetches them into the cache a line at a time, while it computes.
typedef struct sy_prefetch {
  const char *start;
  int64_t runs, lines, stride; // `lines` cache lines in each run, and `stride` bytes from one run to the next
} sy_prefetch;

static inline sy_prefetch sy_prefetch_of_bytes(const void *start, int64_t bytes) {
  return (sy_prefetch){start, 1, sy_ceil_div(bytes, SY_CACHE_LINE), 0};
}

// The memory of a block, or nothing if neither its rows nor its columns are contiguous.
sy_prefetch sy_prefetch_of(sy_block block);

// One call of a micro-kernel: c = a b, or c += a b, tile after tile. The rows of a are contiguous, and b is a run of
// panels, each [steps][nr]. Whole vectors of b are read and whole vectors of c are written. Whatever 32 bits of b or c
// hold, they are addressed as one float.
typedef struct sy_tiles {
  const char *a;
  const float *b;
  float *c;
  int64_t a_stride, c_stride; // the first in bytes, the second in floats
  int64_t rows, columns, steps;
  bool add;
  sy_prefetch prefetch[2];
  const float *a_scales, *b_scales; // int16 only: [rows][blocks] and [panels][blocks][nr]
  int32_t b_offset;                 // int8 only: what to add to each packed value of b to get its true value
  const float *b_limits;            // int8 only: what measure_b found, or NULL
} sy_tiles;

// What a micro-kernel's speed depends on: the processor's instructions, and who made it.
typedef enum sy_cpu_trait {
  SY_CPU_AVX2 = 1 << 0, // with FMA and F16C
  SY_CPU_AVX_VNNI = 1 << 1,
  SY_CPU_AVX512 = 1 << 2, // F, BW, DQ and VL
  SY_CPU_AVX512_VNNI = 1 << 3,
  SY_CPU_AVX512_BF16 = 1 << 4,
  SY_CPU_NEON = 1 << 5,
  SY_CPU_NEON_DOT = 1 << 6,
  SY_CPU_NEON_BF16 = 1 << 7,
  SY_CPU_NEON_I8MM = 1 << 8,
  SY_CPU_AMX = 1 << 9, // for bf16 and int8, with Linux's permission to use it
  SY_CPU_INTEL = 1 << 10,
  SY_CPU_EARLY_ZEN = 1 << 11, // AMD's Zen, Zen+ and Zen 2
} sy_cpu_trait;

typedef struct sy_ukernel sy_ukernel;

struct sy_ukernel {
  const char *name; // that of its multiplying instruction
  sy_gemm_format format;
  sy_dtype b_dtype;            // of the values in a panel; those of a are the same, but always signed
  const sy_routines *routines; // of the same vector width; their panel_width is nr
  int mr, nr, kr;
  int kc_steps; // a block of b of this many steps and 256 columns fills about half of the L2 cache

  // The time of a multiply-add, with its share of packing, where that of the f32 micro-kernel takes 1.
  float cost;
  unsigned needs;   // the traits without which it cannot run
  unsigned slow_on; // on a processor with any of these traits it is no faster than f32

  // Points tiles->a at the rows of `a`, and sets the rows and steps. The rows are read in place if they can be, and are
  // otherwise copied into `spare`, which has sy_row_pitch(steps) floats for each.
  void (*pack_a)(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a, float *spare);
  // Packs b[k, columns] into one panel, with SY_PACK_SPARE_BYTES of `spare` to work in. The int16 micro-kernels have
  // neither packer, since theirs also measure the error; see gemm/guarded.h.
  void (*pack_b)(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare);
  // Rearranges a packed panel in place for an instruction that takes two steps at once. Most have NULL.
  void (*interleave)(float *panel, int64_t steps, int64_t columns);
  // Some 8-bit micro-kernels are faster with limits on a that suit tiles->b, which take a float for every four steps.
  void (*measure_b)(const sy_tiles *tiles, float *limits);
  void (*multiply)(const sy_tiles *tiles);

  // For int8, its variant for a b of at most nr / lanes columns, which are packed one after another.
  const sy_ukernel *narrow;
};

static inline int64_t sy_ukernel_steps(const sy_ukernel *ukernel, int64_t k) {
  return (k + ukernel->kr - 1) >> __builtin_ctz((unsigned)ukernel->kr);
}

// The b_offset of an 8-bit micro-kernel for a b of this type.
static inline int32_t sy_packed_offset(const sy_ukernel *ukernel, sy_dtype b_dtype) {
  return b_dtype == ukernel->b_dtype ? 0 : b_dtype == SY_U8 ? 128 : -128;
}

// Packs all of b[k, columns] into a run of panels.
void sy_pack_panels(const sy_ukernel *ukernel, float *panels, const sy_block *b, float *spare);

// The packers of each format. Those for int8 take i8 and u8, and flip the top bit where the signedness differs.
void sy_pack_a_f32(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a, float *spare);
void sy_pack_a_bf16(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a, float *spare);
void sy_pack_a_int8(const sy_ukernel *ukernel, sy_tiles *tiles, const sy_block *a, float *spare);
void sy_pack_b_f32(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare);
void sy_pack_b_bf16(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare);
void sy_pack_b_int8(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare);
void sy_pack_columns_int8(const sy_ukernel *ukernel, float *panel, const sy_block *b, float *spare);

// The micro-kernel for 8-bit operands, where b has n columns.
const sy_ukernel *sy_int8_ukernel(const sy_kernels *kernels, int64_t n);

// The micro-kernel that multiplies these floats without rounding them. That for bf16 needs DEFAULT precision, since it
// flushes denormals, and an even k along which a is contiguous.
const sy_ukernel *sy_float_ukernel(const sy_kernels *kernels, sy_precision precision, sy_dtype dtype, int64_t k,
                                   int64_t k_stride);

// What sy_kernels_select gives for the instruction set `name` on a processor with these traits. Returns false if there
// is no such set, or if the processor lacks it.
bool sy_kernels_for(const char *name, unsigned traits, sy_kernels *out);

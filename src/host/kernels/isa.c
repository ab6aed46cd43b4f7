// Choosing an instruction set, and looking up its vector primitives.
#include "host/kernels/vector/routines.h"

#include "host/kernels/vector/scalar.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

enum { AVX2 = 1, AVX_VNNI = 2, AVX512 = 4, AVX512_VNNI = 8, AVX512_BF16 = 16, NEON = 32, NEON_BF16 = 64 };

#if defined(__x86_64__)
#define ON_X86(...) __VA_ARGS__
#else
#define ON_X86(...) NULL
#endif

#if defined(__aarch64__)
#define ON_ARM(...) __VA_ARGS__
#else
#define ON_ARM(...) NULL
#endif

// From the slowest to the fastest.
static const struct {
  sy_kernels kernels;
  unsigned needs;
} tables[] = {
    {{"portable", .routines = &sy_routines_portable}, 0},
    {{"neon", .routines = ON_ARM(&sy_routines_neon)}, NEON},
    {{"neon-bf16", .routines = ON_ARM(&sy_routines_neon, .multiply_pairs = sy_multiply_pairs_neon)}, NEON | NEON_BF16},
    {{"avx2", .routines = ON_X86(&sy_routines_avx2, .multiply_integers = sy_multiply_integers_avx2)}, AVX2},
    {{"avx2-vnni", .routines = ON_X86(&sy_routines_avx2, .multiply_integers = sy_multiply_integers_avx2_vnni)},
     AVX2 | AVX_VNNI},
    {{"avx512", .routines = ON_X86(&sy_routines_avx512)}, AVX2 | AVX512},
    {{"avx512-vnni", .routines = ON_X86(&sy_routines_avx512, .multiply_integers = sy_multiply_integers_avx512_vnni)},
     AVX2 | AVX512 | AVX512_VNNI},
    {{"avx512-bf16", .routines = ON_X86(&sy_routines_avx512, .multiply_pairs = sy_multiply_pairs_avx512,
                                        .multiply_integers = sy_multiply_integers_avx512_vnni)},
     AVX2 | AVX512 | AVX512_VNNI | AVX512_BF16},
};

static unsigned processor_features(void) {
  unsigned features = 0;
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
  __builtin_cpu_init();
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) features |= AVX2;
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & bit_AVXVNNI) features |= AVX_VNNI;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    features |= AVX512;
  if (__builtin_cpu_supports("avx512vnni")) features |= AVX512_VNNI;
  if (__builtin_cpu_supports("avx512bf16")) features |= AVX512_BF16;
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMD) features |= NEON;
  if (getauxval(AT_HWCAP2) & HWCAP2_BF16) features |= NEON_BF16;
#endif
  return features;
}

sy_error *sy_kernels_select(const char *cap, const sy_kernels **out) {
  int level = SY_COUNT(tables) - 1;
  while (cap && level >= 0 && strcmp(cap, tables[level].kernels.name) != 0) level--;
  if (level < 0) {
    return sy_errorf(SY_INVALID,
                     "unknown instruction set \"%s\": choose portable, neon, neon-bf16, avx2, avx2-vnni, avx512, "
                     "avx512-vnni or avx512-bf16",
                     cap);
  }
  const unsigned features = processor_features();
  while (level > 0 && tables[level].needs & ~features) level--;
  *out = &tables[level].kernels;
  return NULL;
}

const char *sy_kernels_name(const sy_kernels *kernels) { return kernels->name; }

static sy_vector_fn either(sy_vector_fn first, sy_vector_fn second) { return first ? first : second; }

sy_vector_fn sy_vector_arithmetic(const sy_kernels *kernels, sy_op op, sy_dtype dtype) {
  const sy_routines *routines = kernels->routines;
  sy_vector_fn tuned = dtype == SY_F32                      ? routines->arithmetic[op]
                       : dtype == SY_I32 || dtype == SY_U32 ? routines->on_words[op]
                       : dtype == SY_I8 || dtype == SY_U8   ? routines->on_bytes[op]
                                                            : NULL;
  return either(tuned, sy_scalar_arithmetic(op, dtype));
}

sy_vector_fn sy_vector_special(const sy_kernels *kernels, sy_special function) {
  return kernels->routines->special[function];
}

sy_vector_fn sy_vector_compare(const sy_kernels *kernels, sy_direction direction, sy_dtype dtype) {
  if (dtype == SY_I32) return kernels->routines->compare_i32[direction];
  return dtype == SY_F32 ? kernels->routines->compare[direction] : sy_scalar_compare(direction, dtype);
}

sy_vector_fn sy_vector_select(const sy_kernels *kernels, int element_bytes) {
  bool in_lane = element_bytes > 0 && element_bytes <= 4;
  return in_lane ? kernels->routines->select[element_bytes] : sy_scalar_select(element_bytes);
}

sy_vector_fn sy_vector_fill(const sy_kernels *kernels, int element_bytes) {
  bool in_lane = element_bytes > 1 && element_bytes <= 4;
  return in_lane ? kernels->routines->fill[element_bytes] : sy_scalar_fill(element_bytes);
}

sy_vector_fn sy_vector_convert(const sy_kernels *kernels, sy_dtype from, sy_dtype to) {
  const sy_routines *routines = kernels->routines;
  sy_vector_fn tuned = to == SY_F32 ? routines->to_f32[from] : from == SY_F32 ? routines->from_f32[to] : NULL;
  return either(tuned, sy_scalar_convert(from, to));
}

sy_vector_fn sy_vector_reduce_precision(const sy_kernels *kernels, sy_dtype dtype) {
  return dtype == SY_F32 ? kernels->routines->reduce_precision : dtype == SY_F64 ? sy_reduce_precision_f64 : NULL;
}

sy_vector_fn sy_vector_fold(const sy_kernels *kernels, sy_op op, sy_dtype dtype) {
  return dtype == SY_F32 ? kernels->routines->fold[op] : sy_scalar_fold(op, dtype);
}

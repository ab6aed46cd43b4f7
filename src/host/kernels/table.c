// Choosing an instruction set, and looking up its vector primitives.
#include "host/kernels/table.h"

#include "host/kernels/scalar.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum { LEVELS = 4 };

static const sy_kernels tables[LEVELS] = {
    {"portable", &sy_routines_portable, NULL},
#if defined(__x86_64__)
    {"avx2", &sy_routines_avx2, NULL},
    {"avx512", &sy_routines_avx512, NULL},
    {"avx512-bf16", &sy_routines_avx512, sy_multiply_pairs_avx512},
#else
    {.name = "avx2"},
    {.name = "avx512"},
    {.name = "avx512-bf16"},
#endif
};

static int best_level(void) {
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
  __builtin_cpu_init();
  if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw")) return 1;
  if (!__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) return 1;
  return __builtin_cpu_supports("avx512bf16") ? 3 : 2;
#else
  return 0;
#endif
}

sy_error *sy_kernels_select(const char *cap, const sy_kernels **out) {
  for (int level = LEVELS - 1; level >= 0; level--) {
    if (cap && strcmp(cap, tables[level].name) != 0) continue;
    *out = &tables[sy_min64(level, best_level())];
    return NULL;
  }
  return sy_errorf(SY_INVALID, "unknown instruction set \"%s\": choose portable, avx2, avx512 or avx512-bf16", cap);
}

const char *sy_kernels_name(const sy_kernels *kernels) { return kernels->name; }

static sy_vector_fn either(sy_vector_fn first, sy_vector_fn second) { return first ? first : second; }

sy_vector_fn sy_vector_arithmetic(const sy_kernels *kernels, sy_op op, sy_dtype dtype) {
  const sy_routines *routines = kernels->routines;
  sy_vector_fn tuned = dtype == SY_F32                      ? routines->arithmetic[op]
                       : dtype == SY_I32 || dtype == SY_U32 ? routines->on_words[op]
                                                            : NULL;
  return either(tuned, sy_scalar_arithmetic(op, dtype));
}

sy_vector_fn sy_vector_special(const sy_kernels *kernels, sy_special function) {
  return kernels->routines->special[function];
}

sy_vector_fn sy_vector_compare(const sy_kernels *kernels, sy_direction direction, sy_dtype dtype) {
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

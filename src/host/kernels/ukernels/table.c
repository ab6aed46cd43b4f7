// The table of micro-kernels, and choosing from it.
//
// The choice follows from the processor's make and instructions, and never from timing. Micro-kernels round
// differently, so this keeps results the same in every run on one machine.
#include <pthread.h>

#include "host/kernels/ukernels/ukernel.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

extern const sy_ukernel sy_portable_f32, sy_portable_int8;
extern const sy_ukernel sy_avx2_f32, sy_avx2_int16, sy_avx2_int8, sy_avx2_vnni_int16, sy_avx2_vnni_int8;
extern const sy_ukernel sy_avx512_f32, sy_avx512_bf16, sy_avx512_int8, sy_avx512_vnni_int16, sy_avx512_vnni_int8;
extern const sy_ukernel sy_amx_bf16, sy_amx_int8;
extern const sy_ukernel sy_neon_f32, sy_neon_bf16, sy_neon_int8, sy_neon_dot_int8, sy_neon_i8mm_int8;

// clang-format off
static const sy_ukernel *const ukernels[] = {
    &sy_portable_f32, &sy_portable_int8,
#if defined(__x86_64__)
    &sy_avx2_f32, &sy_avx2_int16, &sy_avx2_int8, &sy_avx2_vnni_int16, &sy_avx2_vnni_int8,
    &sy_avx512_f32, &sy_avx512_bf16, &sy_avx512_int8, &sy_avx512_vnni_int16, &sy_avx512_vnni_int8,
    &sy_amx_bf16, &sy_amx_int8,
#elif defined(__aarch64__)
    &sy_neon_f32, &sy_neon_bf16, &sy_neon_int8, &sy_neon_dot_int8, &sy_neon_i8mm_int8,
#endif
};
// clang-format on

// The names that SYSTOLIC_ISA takes, from the slowest to the fastest, with the instructions that each may use.
static const struct instruction_set {
  const char *name;
  unsigned traits;
} sets[] = {
    {"portable", 0},
    {"neon", SY_CPU_NEON},
    {"neon-dot", SY_CPU_NEON | SY_CPU_NEON_DOT},
    {"neon-bf16", SY_CPU_NEON | SY_CPU_NEON_DOT | SY_CPU_NEON_BF16},
    {"neon-i8mm", SY_CPU_NEON | SY_CPU_NEON_DOT | SY_CPU_NEON_BF16 | SY_CPU_NEON_I8MM},
    {"avx2", SY_CPU_AVX2},
    {"avx2-vnni", SY_CPU_AVX2 | SY_CPU_AVX_VNNI},
    {"avx512", SY_CPU_AVX2 | SY_CPU_AVX512},
    {"avx512-vnni", SY_CPU_AVX2 | SY_CPU_AVX512 | SY_CPU_AVX512_VNNI},
    {"avx512-bf16", SY_CPU_AVX2 | SY_CPU_AVX512 | SY_CPU_AVX512_VNNI | SY_CPU_AVX512_BF16},
    {"amx", SY_CPU_AVX2 | SY_CPU_AVX512 | SY_CPU_AVX512_VNNI | SY_CPU_AMX},
};

#if defined(__x86_64__)
// A process must ask Linux before any of its threads uses the tile registers.
static bool may_use_amx(void) {
  enum { BF16 = 1 << 22, TILES = 1 << 24, INT8 = 1 << 25, ALL = BF16 | TILES | INT8 };
  const long request_permission = 0x1023, tile_data = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & ALL) == ALL &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

static unsigned processor_traits(void) {
  unsigned traits = 0;
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
  __builtin_cpu_init();
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) traits |= SY_CPU_AVX2;
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & bit_AVXVNNI) traits |= SY_CPU_AVX_VNNI;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    traits |= SY_CPU_AVX512;
  if (__builtin_cpu_supports("avx512vnni")) traits |= SY_CPU_AVX512_VNNI;
  if (__builtin_cpu_supports("avx512bf16")) traits |= SY_CPU_AVX512_BF16;
  if (may_use_amx()) traits |= SY_CPU_AMX;
  if (__builtin_cpu_is("intel")) traits |= SY_CPU_INTEL;
  if (__builtin_cpu_is("amdfam17h")) traits |= SY_CPU_EARLY_ZEN;
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMD) traits |= SY_CPU_NEON;
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) traits |= SY_CPU_NEON_DOT;
  if (getauxval(AT_HWCAP2) & HWCAP2_BF16) traits |= SY_CPU_NEON_BF16;
  if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) traits |= SY_CPU_NEON_I8MM;
#endif
  return traits;
}

static int index_of(const char *name) {
  int index = SY_COUNT(sets) - 1;
  while (index >= 0 && strcmp(name, sets[index].name) != 0) index--;
  return index;
}

// The last f32 micro-kernel that can run is the widest, and sets the vector width. The others compete on their cost.
bool sy_kernels_for(const char *name, unsigned traits, sy_kernels *out) {
  const int index = index_of(name);
  if (index < 0 || sets[index].traits & ~traits) return false;
  *out = (sy_kernels){.name = sets[index].name};
  for (int i = 0; i < SY_COUNT(ukernels); i++) {
    if (ukernels[i]->format == SY_GEMM_F32 && !(ukernels[i]->needs & ~sets[index].traits))
      out->routines = ukernels[i]->routines;
  }
  for (int i = 0; i < SY_COUNT(ukernels); i++) {
    const sy_ukernel *row = ukernels[i], **best = &out->ukernels[row->format];
    const bool suits =
        row->routines == out->routines && !(row->needs & ~sets[index].traits) && !(row->slow_on & traits);
    if (suits && (!*best || row->cost < (*best)->cost)) *best = row;
  }
  return true;
}

static sy_kernels available[SY_COUNT(sets)]; // a set that this processor lacks has no name

static void find_available(void) {
  const unsigned traits = processor_traits();
  for (int i = 0; i < SY_COUNT(sets); i++) sy_kernels_for(sets[i].name, traits, &available[i]);
}

sy_error *sy_kernels_select(const char *cap, const sy_kernels **out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  int index = cap ? index_of(cap) : SY_COUNT(sets) - 1;
  if (index < 0) {
    return sy_errorf(SY_INVALID,
                     "unknown instruction set \"%s\": choose portable, neon, neon-dot, neon-bf16, neon-i8mm, avx2, "
                     "avx2-vnni, avx512, avx512-vnni, avx512-bf16 or amx",
                     cap);
  }
  pthread_once(&once, find_available);
  while (index > 0 && !available[index].name) index--;
  *out = &available[index];
  return NULL;
}

const char *sy_kernels_name(const sy_kernels *kernels) { return kernels->name; }

const sy_ukernel *sy_int8_ukernel(const sy_kernels *kernels, int64_t n) {
  const sy_ukernel *wide = kernels->ukernels[SY_GEMM_INT8];
  return n * wide->routines->lanes <= wide->nr ? wide->narrow : wide;
}

const sy_ukernel *sy_float_ukernel(const sy_kernels *kernels, sy_precision precision, sy_dtype dtype, int64_t k,
                                   int64_t k_stride) {
  const bool pairs = precision == SY_PRECISION_DEFAULT && dtype == SY_BF16 && k % 2 == 0 && k_stride == 1;
  return kernels->ukernels[pairs && kernels->ukernels[SY_GEMM_BF16] ? SY_GEMM_BF16 : SY_GEMM_F32];
}

// Which micro-kernels a processor gets.
#include "host/kernels/ukernels/ukernel.h"
#include "support.h"

// `names` has the instruction that each format should get, or NULL.
static void check_choice(const char *set, unsigned traits, const char *const names[SY_GEMM_FORMATS]) {
  sy_kernels kernels;
  if (!CHECK(sy_kernels_for(set, traits, &kernels))) return;
  for (int format = 0; format < SY_GEMM_FORMATS; format++) {
    const sy_ukernel *chosen = kernels.ukernels[format];
    if (!CHECK(chosen && names[format] ? strcmp(chosen->name, names[format]) == 0 : !chosen && !names[format]))
      fprintf(stderr, "  %s, traits %#x, format %d\n", set, traits, format);
  }
}

static void the_fastest_is_chosen_and_not_the_newest(void) {
#if defined(__x86_64__)
  const unsigned all = SY_CPU_AVX2 | SY_CPU_AVX_VNNI | SY_CPU_AVX512 | SY_CPU_AVX512_VNNI | SY_CPU_AVX512_BF16;
  check_choice("avx512-bf16", all, (const char *[]){"vfmadd231ps", "vdpbf16ps", "vpdpwssd", "vpdpbusd"});
  check_choice("avx512-bf16", all | SY_CPU_INTEL, (const char *[]){"vfmadd231ps", NULL, "vpdpwssd", "vpdpbusd"});
  check_choice("amx", all | SY_CPU_AMX | SY_CPU_INTEL,
               (const char *[]){"vfmadd231ps", "tdpbf16ps", "vpdpwssd", "tdpbssd"});
  CHECK(!sy_kernels_for("amx", all | SY_CPU_INTEL, &(sy_kernels){0}));
  check_choice("avx512", all, (const char *[]){"vfmadd231ps", NULL, NULL, "vpmaddubsw"});
  check_choice("avx2-vnni", all, (const char *[]){"vfmadd231ps", NULL, "vpdpwssd", "vpdpbusd"});
  check_choice("avx2", all, (const char *[]){"vfmadd231ps", NULL, "vpmaddwd", "vpmaddubsw"});
  check_choice("avx2", SY_CPU_AVX2 | SY_CPU_EARLY_ZEN, (const char *[]){"vfmadd231ps", NULL, NULL, "vpmaddubsw"});
#elif defined(__aarch64__)
  const unsigned all = SY_CPU_NEON | SY_CPU_NEON_DOT | SY_CPU_NEON_BF16 | SY_CPU_NEON_I8MM;
  check_choice("neon-i8mm", all, (const char *[]){"fmla", "bfmmla", NULL, "smmla"});
  check_choice("neon-bf16", all, (const char *[]){"fmla", "bfmmla", NULL, "sdot"});
  check_choice("neon-dot", all, (const char *[]){"fmla", NULL, NULL, "sdot"});
  check_choice("neon", all, (const char *[]){"fmla", NULL, NULL, "mul"});
#endif
  check_choice("portable", 0, (const char *[]){"multiply and add", NULL, NULL, "multiply and add"});
  CHECK(!sy_kernels_for("avx512", SY_CPU_AVX2, &(sy_kernels){0}));
}

static void each_fits_the_routines_of_its_set(void) {
  for (int t = 0; table(t); t++) {
    for (int format = 0; format < SY_GEMM_FORMATS; format++) {
      const sy_ukernel *u = table(t)->ukernels[format];
      CHECK(!u || (u->routines == table(t)->routines && u->nr == u->routines->panel_width && u->nr <= SY_WIDEST_PANEL));
      CHECK(!u || u->kr * sy_dtype_bytes(u->b_dtype) == SY_STEP_BYTES);
    }
  }
}

int main(void) {
  RUN(the_fastest_is_chosen_and_not_the_newest);
  RUN(each_fits_the_routines_of_its_set);
  return check_summary();
}

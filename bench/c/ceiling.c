#include "ceiling.h"

#include "host/kernels/ukernels/ukernel.h"

enum { TASKS_PER_THREAD = 64, ROUNDS = 1 << 15, MIB = 1 << 20 };

#if defined(__x86_64__)
// Independent accumulators in the listed registers of kind `r`, fed by registers 12 and 13. `\i` in the step names one.
// The compiler is not given AVX-512 here, so it keeps nothing in registers 16 and up.
#define BARE_LOOP(name, r, list, step)                                                                                 \
  static void name(const void *data, int64_t task, int worker) {                                                       \
    (void)task, (void)worker;                                                                                          \
    int64_t rounds = ROUNDS;                                                                                           \
    __asm__ volatile(".irp i," list ",12,13\n vmovups 64*\\i(%1), %%" r                                                \
                     "\\i\n .endr\n"                                                                                   \
                     ".p2align 6\n 1: .irp i," list "\n" step                                                          \
                     "\n .endr\n"                                                                                      \
                     "dec %0\n jnz 1b\n vzeroupper"                                                                    \
                     : "+r"(rounds)                                                                                    \
                     : "r"(data)                                                                                       \
                     : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                       "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                          \
  }

#define TWELVE "0,1,2,3,4,5,6,7,8,9,10,11"
#define TWENTY_FOUR TWELVE ",16,17,18,19,20,21,22,23,24,25,26,27"

// Four steps of the micro-kernel without VNNI, which adds their products in 16 bits before it widens them.
#define PAIRS(r) "vpmaddubsw %%" r "12, %%" r "13, %%" r "14\n vpaddw %%" r "14, "
#define MADDUBS(r)                                                                                                \
  PAIRS(r)                                                                                                        \
  "%%" r "12, %%" r "15\n .rept 3\n" PAIRS(r) "%%" r "15, %%" r                                                   \
                                              "15\n .endr\n"                                                      \
                                              "vpmaddwd %%" r "12, %%" r "15, %%" r "15\n vpaddd %%" r "15, %%" r \
                                              "\\i, %%" r "\\i"

// NOLINTBEGIN(portability-no-assembler): a compiler would not keep a loop whose results nobody reads
BARE_LOOP(fma_256, "ymm", TWELVE, "vfmadd231ps %%ymm12, %%ymm13, %%ymm\\i")
BARE_LOOP(madd_256, "ymm", TWELVE, "vpmaddwd %%ymm12, %%ymm13, %%ymm14\n vpaddd %%ymm14, %%ymm\\i, %%ymm\\i")
BARE_LOOP(vnni_256, "ymm", TWELVE, "%{vex%} vpdpwssd %%ymm12, %%ymm13, %%ymm\\i")
BARE_LOOP(fma_512, "zmm", TWENTY_FOUR, "vfmadd231ps %%zmm12, %%zmm13, %%zmm\\i")
BARE_LOOP(vnni_512, "zmm", TWENTY_FOUR, "vpdpwssd %%zmm12, %%zmm13, %%zmm\\i")
BARE_LOOP(pairs_512, "zmm", TWENTY_FOUR, "vdpbf16ps %%zmm12, %%zmm13, %%zmm\\i")
BARE_LOOP(maddubs_256, "ymm", TWELVE, MADDUBS("ymm"))
BARE_LOOP(maddubs_512, "zmm", TWENTY_FOUR, MADDUBS("zmm"))
BARE_LOOP(bytes_256, "ymm", TWELVE, "%{vex%} vpdpbusd %%ymm12, %%ymm13, %%ymm\\i")
BARE_LOOP(bytes_512, "zmm", TWENTY_FOUR, "vpdpbusd %%zmm12, %%zmm13, %%zmm\\i")
// NOLINTEND(portability-no-assembler)
#endif

static const sy_ukernel *fastest_for(const sy_kernels *kernels, sy_dtype dtype) {
  const sy_ukernel *best = kernels->ukernels[dtype == SY_I8 ? SY_GEMM_INT8 : SY_GEMM_F32];
  for (int format = SY_GEMM_BF16; dtype == SY_BF16 && format <= SY_GEMM_INT16; format++) {
    if (kernels->ukernels[format] && kernels->ukernels[format]->cost < best->cost) best = kernels->ukernels[format];
  }
  return best;
}

const char *multiply_name(const sy_kernels *kernels, sy_dtype dtype) { return fastest_for(kernels, dtype)->name; }

// The bare loop of a micro-kernel's instruction, or NULL.
static sy_task bare_loop(const sy_ukernel *ukernel) {
  static const struct {
    const char *name;
    sy_task narrow, wide; // on 256 and on 512 bits
  } loops[] = {
#if defined(__x86_64__)
      {"vfmadd231ps", fma_256, fma_512},
      {"vpmaddwd", madd_256, NULL},
      {"vpdpwssd", vnni_256, vnni_512},
      {"vdpbf16ps", NULL, pairs_512},
      {"vpmaddubsw", maddubs_256, maddubs_512},
      {"vpdpbusd", bytes_256, bytes_512},
#endif
      {0}};
  int i = 0;
  while (loops[i].name && strcmp(loops[i].name, ukernel->name) != 0) i++;
  return ukernel->routines->lanes == SY_MOST_LANES ? loops[i].wide : loops[i].narrow;
}

typedef struct tile_job {
  const sy_ukernel *ukernel;
  const char *data;
} tile_job;

enum { TILE_ROWS = 384, TILE_STEPS = 256 };

static void run_tile(const void *context, int64_t task, int worker) {
  (void)task, (void)worker;
  const tile_job *job = context;
  float c[SY_WIDEST_PANEL];
  job->ukernel->multiply(&(sy_tiles){job->data, (const float *)job->data, c, .rows = TILE_ROWS,
                                     .columns = job->ukernel->nr, .steps = TILE_STEPS});
}

// An instruction with no bare loop is timed by its micro-kernel, on data in the L1 cache.
double multiply_ceiling(const sy_machine *machine, sy_dtype dtype, const char *data) {
  const sy_ukernel *ukernel = fastest_for(machine->kernels, dtype);
  const int64_t tasks = (int64_t)TASKS_PER_THREAD * sy_pool_threads(machine->pool), lanes = ukernel->routines->lanes;
  const sy_task loop = bare_loop(ukernel);
  if (loop) {
    sy_pool_run(machine->pool, loop, data, tasks);
    const int64_t steps = strcmp(ukernel->name, "vpmaddubsw") == 0 ? 4 : 1;
    return 2 * (double)(tasks * ROUNDS * steps * (lanes == SY_MOST_LANES ? 24 : 12) * lanes * ukernel->kr);
  }
  sy_pool_run(machine->pool, run_tile, &(tile_job){ukernel, data}, tasks);
  return 2 * (double)(tasks * TILE_ROWS * ukernel->nr * TILE_STEPS * ukernel->kr);
}

// One stream that is fetched well ahead reads faster than the processor's own prefetching, or several streams.
static void read_task(const void *data, int64_t task, int worker) {
  enum { AHEAD = 16 << 10 };
  (void)worker;
  const char *from = (const char *)data + task * MIB;
  for (int64_t at = 0; at < MIB; at += SY_CACHE_LINE) {
    if (at + AHEAD < MIB) __builtin_prefetch(from + at + AHEAD, 0, 2);
    (void)*(const volatile char *)(from + at);
  }
}

void read_ceiling(const sy_machine *machine, const char *data, int64_t bytes) {
  sy_pool_run(machine->pool, read_task, data, bytes / MIB);
}

#include "ceiling.h"

#include "host/kernels/vector/routines.h"

enum { TASKS_PER_THREAD = 64, ROUNDS = 1 << 15, MIB = 1 << 20 };

#if defined(__x86_64__)
// Independent sums in the listed registers of kind `r`, fed by registers 12 and 13. `\i` in the step names a sum.
// The compiler is not given AVX-512 here, so it keeps nothing in registers 16 and up.
#define BARE_LOOP(name, r, sums, step)                                                                                 \
  static void name(const void *data, int64_t task, int worker) {                                                       \
    (void)task, (void)worker;                                                                                          \
    int64_t rounds = ROUNDS;                                                                                           \
    __asm__ volatile(".irp i," sums ",12,13\n vmovups 64*\\i(%1), %%" r                                                \
                     "\\i\n .endr\n"                                                                                   \
                     ".p2align 6\n 1: .irp i," sums "\n" step                                                          \
                     "\n .endr\n"                                                                                      \
                     "dec %0\n jnz 1b\n vzeroupper"                                                                    \
                     : "+r"(rounds)                                                                                    \
                     : "r"(data)                                                                                       \
                     : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                       "xmm10", "xmm11", "xmm12", "xmm13", "xmm14");                                                   \
  }

#define TWELVE "0,1,2,3,4,5,6,7,8,9,10,11"
#define TWENTY_FOUR TWELVE ",16,17,18,19,20,21,22,23,24,25,26,27"

// NOLINTBEGIN(portability-no-assembler): a compiler would not keep a loop whose sums nobody reads
BARE_LOOP(fma_256, "ymm", TWELVE, "vfmadd231ps %%ymm12, %%ymm13, %%ymm\\i")
BARE_LOOP(madd_256, "ymm", TWELVE, "vpmaddwd %%ymm12, %%ymm13, %%ymm14\n vpaddd %%ymm14, %%ymm\\i, %%ymm\\i")
BARE_LOOP(vnni_256, "ymm", TWELVE, "%{vex%} vpdpwssd %%ymm12, %%ymm13, %%ymm\\i")
BARE_LOOP(fma_512, "zmm", TWENTY_FOUR, "vfmadd231ps %%zmm12, %%zmm13, %%zmm\\i")
BARE_LOOP(vnni_512, "zmm", TWENTY_FOUR, "vpdpwssd %%zmm12, %%zmm13, %%zmm\\i")
BARE_LOOP(pairs_512, "zmm", TWENTY_FOUR, "vdpbf16ps %%zmm12, %%zmm13, %%zmm\\i")
// NOLINTEND(portability-no-assembler)
#endif

typedef struct loop {
  const char *table, *name;
  sy_task run;
  bool narrow;  // it takes 16-bit operands
  int products; // in one round
} loop;

// A table with no loop of its own is timed by its register tile, on data in the L1 cache.
static const loop *loop_for(const sy_kernels *kernels, sy_dtype dtype) {
  static const loop loops[] = {
#if defined(__x86_64__)
      {"avx2", "vpmaddwd", madd_256, true, 12 * 16},
      {"avx2-vnni", "vpdpwssd", vnni_256, true, 12 * 16},
      {"avx512-vnni", "vpdpwssd", vnni_512, true, 24 * 32},
      {"avx512-bf16", "vdpbf16ps", pairs_512, true, 24 * 32},
      {"avx2", "vfmadd231ps", fma_256, false, 12 * 8},
      {"avx512", "vfmadd231ps", fma_512, false, 24 * 16},
#endif
      {.name = "register tile"}};
  const char *table = sy_kernels_name(kernels);
  const loop *l = loops;
  for (; l->table; l++) {
    if (l->narrow ? dtype == SY_BF16 && strcmp(table, l->table) == 0 : strncmp(table, l->table, strlen(l->table)) == 0)
      break;
  }
  return l;
}

const char *multiply_name(const sy_kernels *kernels, sy_dtype dtype) { return loop_for(kernels, dtype)->name; }

typedef struct tile_job {
  sy_multiply_fn multiply;
  const char *data;
  int64_t columns;
} tile_job;

enum { TILE_ROWS = 64 * SY_TILE_ROWS, TILE_STEPS = 256 };

static void run_tile(const void *context, int64_t task, int worker) {
  (void)task, (void)worker;
  const tile_job *job = context;
  float sums[SY_WIDEST_PANEL];
  job->multiply(&(sy_tiles){job->data, (const float *)job->data, sums, .rows = TILE_ROWS, .columns = job->columns,
                            .steps = TILE_STEPS});
}

double multiply_ceiling(const sy_machine *machine, sy_dtype dtype, const char *data) {
  const sy_kernels *kernels = machine->kernels;
  const loop *l = loop_for(kernels, dtype);
  const int64_t tasks = (int64_t)TASKS_PER_THREAD * sy_pool_threads(machine->pool);
  if (l->run) {
    sy_pool_run(machine->pool, l->run, data, tasks);
    return 2 * (double)(tasks * ROUNDS * l->products);
  }
  const bool pairs = dtype == SY_BF16 && kernels->multiply_pairs;
  const tile_job job = {pairs ? kernels->multiply_pairs : kernels->routines->multiply, data,
                        kernels->routines->panel_width};
  sy_pool_run(machine->pool, run_tile, &job, tasks);
  return 2 * (double)(tasks * TILE_ROWS * job.columns * TILE_STEPS << pairs);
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

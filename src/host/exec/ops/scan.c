#include "host/exec/ops/scan.h"

#include "base/util.h"

typedef struct sums_call {
  const sy_running_sums *sums;
  char *const *operands;
} sums_call;

// The total starts from -0, which leaves the sign of a first zero alone.
#define DEFINE_ROW(name, Element, Total)                                                         \
  static void name(char *const *operands, int64_t first, int64_t step, int64_t length) {         \
    typedef Element element;                                                                     \
    element *out = (element *)operands[0];                                                       \
    const element *in = (const element *)operands[1];                                            \
    Total total = -(Total)0;                                                                     \
    for (int64_t i = first; length > 0; length--, i += step) out[i] = (element)(total += in[i]); \
  }

DEFINE_ROW(sum_f32, float, double)
DEFINE_ROW(sum_i32, uint32_t, uint32_t)
DEFINE_ROW(sum_i64, uint64_t, uint64_t)

static void sum_tile(const void *context, int64_t tile, int worker) {
  (void)worker;
  const sums_call *call = context;
  const sy_running_sums *s = call->sums;
  for (int64_t row = tile * s->rows_per_tile; row < sy_min64(s->rows, (tile + 1) * s->rows_per_tile); row++) {
    const int64_t first = row * s->length + (s->backward ? s->length - 1 : 0);
    (s->dtype == SY_F32   ? sum_f32
     : s->dtype == SY_I32 ? sum_i32
                          : sum_i64)(call->operands, first, s->backward ? -1 : 1, s->length);
  }
}

void sy_run_running_sums(const sy_machine *machine, const void *params, char *const *operands) {
  sums_call call = {params, operands};
  sy_pool_run(machine->pool, sum_tile, &call, sy_ceil_div(call.sums->rows, call.sums->rows_per_tile));
}

#include "host/exec/ops/composites.h"

#include <stdatomic.h>

static sy_norm_operands as_norm_operands(char *const *operands) {
  return (sy_norm_operands){operands[SY_NORM_OUT], (float *)operands[SY_NORM_MEAN], (float *)operands[SY_NORM_RSTD],
                            operands[SY_NORM_IN],  operands[SY_NORM_WEIGHT],        operands[SY_NORM_BIAS]};
}

void sy_run_row_op(const sy_machine *machine, const void *params, char *const *operands) {
  sy_norm_operands named = as_norm_operands(operands);
  sy_rowwise_run(machine, params, &named, operands[SY_NORM_SCRATCH]);
}

void sy_run_group_norm(const sy_machine *machine, const void *params, char *const *operands) {
  sy_norm_operands named = as_norm_operands(operands);
  sy_group_norm_run(machine, params, &named, operands[SY_NORM_SCRATCH]);
}

void sy_run_bare_group_norm_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                                 char *const *operands) {
  sy_norm_operands named = {.out = operands[SY_PRODUCT_OUT],
                            .in = operands[SY_PRODUCT_LEFT],
                            .weight = operands[SY_PRODUCT_RIGHT],
                            .bias = operands[SY_PRODUCT_BIAS]};
  sy_group_norm_run_into(machine, params, epilogue, &named, operands[SY_PRODUCT_SCRATCH]);
}

void sy_run_bare_group_norm(const sy_machine *machine, const void *params, char *const *operands) {
  sy_run_bare_group_norm_into(machine, params, NULL, operands);
}

void sy_run_attention(const sy_machine *machine, const void *params, char *const *operands) {
  sy_attention_run(params, machine->pool,
                   &(sy_attention_operands){operands[0], (float *)operands[1], operands[3], operands[4], operands[5],
                                            operands[6], operands[7], operands[2]});
}

void sy_run_attention_backward(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_attention_gradients named = {operands[SY_BACKWARD_DQ],
                                        operands[SY_BACKWARD_DK],
                                        operands[SY_BACKWARD_DV],
                                        (float *)operands[SY_BACKWARD_DBIAS],
                                        operands[SY_BACKWARD_QUERY],
                                        operands[SY_BACKWARD_KEY],
                                        operands[SY_BACKWARD_VALUE],
                                        operands[SY_BACKWARD_MASK],
                                        operands[SY_BACKWARD_Y],
                                        operands[SY_BACKWARD_DY],
                                        (const float *)operands[SY_BACKWARD_LOGSUMEXP],
                                        operands[SY_BACKWARD_WORKSPACE]};
  sy_attention_backward_run(params, machine->pool, &named);
}

// The count tells apart the keys of one process. The seed, made from the process's id and the time of compiling, tells
// apart those of different processes.
void sy_run_random_key(const sy_machine *machine, const void *params, char *const *operands) {
  (void)machine;
  static atomic_uint_least64_t count;
  *(uint64_t *)operands[0] = *(const uint64_t *)params + count++;
}

void sy_run_taps(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_tap_operands named = {(float *)operands[0], (const float *)operands[2], (const int32_t *)operands[3],
                                 (const float *)operands[4]};
  sy_tap_sums_run(machine, params, &named, operands[1]);
}

// The steps of the composites that have a kernel. The parameters of each are that kernel's description.
#pragma once

#include "host/exec/epilogue.h"

// The operands of the norms' steps.
enum {
  SY_NORM_OUT,
  SY_NORM_MEAN,
  SY_NORM_RSTD,
  SY_NORM_SCRATCH,
  SY_NORM_IN,
  SY_NORM_WEIGHT,
  SY_NORM_BIAS,
  SY_NORM_OPERANDS
};

void sy_run_row_op(const sy_machine *machine, const void *params, char *const *operands);
void sy_run_group_norm(const sy_machine *machine, const void *params, char *const *operands);

// A group norm whose statistics are not used has the operands of a product, so that it can take an epilogue.
void sy_run_bare_group_norm(const sy_machine *machine, const void *params, char *const *operands);
void sy_run_bare_group_norm_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                                 char *const *operands);

// The operands are the output, the logsumexp, the scratch, q, k, v, the bias and the mask.
void sy_run_attention(const sy_machine *machine, const void *params, char *const *operands);

// The operands of the backward step. The gradients, and the inputs, are in the composite's order.
enum {
  SY_BACKWARD_DQ,
  SY_BACKWARD_DK,
  SY_BACKWARD_DV,
  SY_BACKWARD_DBIAS,
  SY_BACKWARD_WORKSPACE,
  SY_BACKWARD_QUERY,
  SY_BACKWARD_KEY,
  SY_BACKWARD_VALUE,
  SY_BACKWARD_MASK,
  SY_BACKWARD_Y,
  SY_BACKWARD_DY,
  SY_BACKWARD_LOGSUMEXP,
  SY_BACKWARD_OPERANDS
};

void sy_run_attention_backward(const sy_machine *machine, const void *params, char *const *operands);

// Writes a new u64 on each run. The parameter is a u64 seed.
void sy_run_random_key(const sy_machine *machine, const void *params, char *const *operands);

// The operands are the output, the scratch, and then those of the composite.
void sy_run_taps(const sy_machine *machine, const void *params, char *const *operands);

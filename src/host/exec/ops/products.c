#include "host/exec/ops/products.h"

static sy_product_operands named(const sy_epilogue *epilogue, char *const *operands) {
  return (sy_product_operands){.out = epilogue ? NULL : operands[SY_PRODUCT_OUT],
                               .epilogue = epilogue,
                               .left = operands[SY_PRODUCT_LEFT],
                               .right = operands[SY_PRODUCT_RIGHT],
                               .bias = operands[SY_PRODUCT_BIAS],
                               .scales = (const float *)operands[SY_PRODUCT_SCALES],
                               .packed = operands[SY_PRODUCT_PACKED],
                               .scratch = operands[SY_PRODUCT_SCRATCH]};
}

void sy_run_product_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                         char *const *operands) {
  const sy_product_operands given = named(epilogue, operands);
  sy_product_run(params, machine->pool, &given);
}

void sy_run_product(const sy_machine *machine, const void *params, char *const *operands) {
  sy_run_product_into(machine, params, NULL, operands);
}

typedef struct weight_call {
  const sy_dequantizing_matmul *product;
  sy_machine alone;
  char *const *sources;
} weight_call;

static void make_rows(const void *context, int64_t first, int64_t count, char *to, char *scratch) {
  const weight_call *call = context;
  const sy_plan *part = call->product->part;
  const int64_t rows = part->results->dims[0];
  char *slots[SY_MOST_WEIGHT_SOURCES + 2];
  slots[part->nparams + 1] = scratch;
  for (int64_t group = first / rows; group < (first + count) / rows; group++, to += sy_type_bytes(part->results)) {
    for (int i = 0; i < part->nparams; i++) slots[i] = call->sources[i] + group * call->product->strides[i];
    slots[part->nparams] = to;
    sy_plan_run(part, &call->alone, slots);
  }
}

void sy_run_dequantizing_matmul_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                                     char *const *operands) {
  const weight_call call = {params, {machine->kernels, NULL}, operands + SY_PRODUCT_OPERANDS};
  sy_product_operands given = named(epilogue, operands);
  given.right = &(sy_producer){make_rows, &call};
  sy_product_run(call.product->plan, machine->pool, &given);
}

void sy_run_dequantizing_matmul(const sy_machine *machine, const void *params, char *const *operands) {
  sy_run_dequantizing_matmul_into(machine, params, NULL, operands);
}

#include "host/exec/ops/products.h"

#include "host/kernels/produced.h"

void sy_run_matmul(const sy_machine *machine, const void *params, char *const *operands) {
  sy_gemm_run(machine, params, operands[SY_PRODUCT_OUT], operands[SY_PRODUCT_LEFT], operands[SY_PRODUCT_RIGHT],
              operands[SY_PRODUCT_BIAS], operands[SY_PRODUCT_SCRATCH]);
}

void sy_run_matmul_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                        char *const *operands) {
  sy_gemm_run_into(machine, params, epilogue, operands[SY_PRODUCT_LEFT], operands[SY_PRODUCT_RIGHT],
                   operands[SY_PRODUCT_BIAS], operands[SY_PRODUCT_SCRATCH]);
}

void sy_run_convolution(const sy_machine *machine, const void *params, char *const *operands) {
  sy_conv_run(machine, params, operands[SY_PRODUCT_OUT], operands[SY_PRODUCT_LEFT], operands[SY_PRODUCT_RIGHT],
              operands[SY_PRODUCT_BIAS], operands[SY_PRODUCT_SCRATCH]);
}

void sy_run_convolution_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                             char *const *operands) {
  sy_conv_run_into(machine, params, epilogue, operands[SY_PRODUCT_LEFT], operands[SY_PRODUCT_RIGHT],
                   operands[SY_PRODUCT_BIAS], operands[SY_PRODUCT_SCRATCH]);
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
  sy_produced_gemm_run(machine, &call.product->gemm, epilogue, operands[SY_PRODUCT_OUT], operands[SY_PRODUCT_LEFT],
                       &(sy_producer){make_rows, &call, call.product->part->slab_bytes}, operands[SY_PRODUCT_BIAS],
                       operands[SY_PRODUCT_SCRATCH]);
}

void sy_run_dequantizing_matmul(const sy_machine *machine, const void *params, char *const *operands) {
  sy_run_dequantizing_matmul_into(machine, params, NULL, operands);
}

// A matmul, convolution or group norm that runs a pointwise routine on each line of its output while that line is still
// in the cache.
#pragma once

#include "host/exec/routine.h"

// The operands of a product's step. The first two are written. Only a quantised weight has scales, and the packed form
// of the right factor is there only if the launch has one.
enum {
  SY_PRODUCT_OUT,
  SY_PRODUCT_SCRATCH,
  SY_PRODUCT_LEFT,
  SY_PRODUCT_RIGHT,
  SY_PRODUCT_BIAS,
  SY_PRODUCT_SCALES,
  SY_PRODUCT_PACKED,
  SY_PRODUCT_OPERANDS
};

// Runs a product. Its output goes to the epilogue, or to SY_PRODUCT_OUT if the epilogue is NULL.
typedef void (*sy_into_fn)(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                           char *const *operands);

enum { SY_MOST_EPILOGUE_AXES = 4 };

typedef enum sy_epilogue_port_kind {
  SY_EPILOGUE_UNIFORM,
  SY_EPILOGUE_PRODUCT,
  SY_EPILOGUE_LINE,
  SY_EPILOGUE_REPEATED
} sy_epilogue_port_kind;

// How one operand of the fused loop is read or written along a line of the product's output.
typedef struct sy_epilogue_port {
  sy_epilogue_port_kind kind;
  int reg, operand;
  sy_vector_fn fill;                      // REPEATED: the line has one value
  int64_t strides[SY_MOST_EPILOGUE_AXES]; // in bytes
} sy_epilogue_port;

typedef struct sy_fused_product {
  sy_into_fn run_into;
  const void *product;
  sy_vector_fn narrow; // NULL if the output is f32
  sy_routine routine;
  int64_t rank, sizes[SY_MOST_EPILOGUE_AXES]; // the output's axes as they lie in memory, from the innermost out
  int nports;
  bool fetches;
  const sy_epilogue_port *ports; // the store, then the routine's inputs
} sy_fused_product;

void sy_run_fused_product(const sy_machine *machine, const void *params, char *const *operands);

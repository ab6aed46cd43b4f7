// stablehlo.custom_call: a kernel that only one target has, such as a Pallas kernel or one of cuDNN's. It is taken to
// have no side effect. The importer keeps a custom call only for sy_read_exported, and turns the few others that it
// knows into other ops.
#pragma once

#include "ir/core/ir.h"

typedef struct sy_kernel_call {
  const char *target; // such as "tpu_custom_call" or "__cudnn$fmhaSoftmax"
  int api_version;    // 0 stands for the default, which is 1
  int nresults;       // from 1 to SY_MAX_RESULTS
  const sy_type *results;
  // For each operand and for each result, its dimensions from minor to major. A NULL list means row-major for all of
  // them, and so does an empty entry for one.
  const sy_ints *operand_layouts, *result_layouts;
  sy_ints aliases; // pairs of a result and the operand whose memory it reuses
  int nattrs;
  const sy_bytes_attr *attrs; // "backend_config", and others such as "kernel_name"
} sy_kernel_call;

// Everything is copied. Take the values from ->results.
sy_node *sy_custom_call(sy_func *func, int nargs, sy_node *const *args, const sy_kernel_call *call);

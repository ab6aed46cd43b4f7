// Calls a function that JAX has exported, such as a user's Pallas kernel, as one more op.
#pragma once

#include "aten/aten.h"
#include "runtime/kernels/exported.h"

// `tensors` has the inputs and then the outputs, which have the types of the function's results and are overwritten.
// Of `settings`, only the timing, the capture and the options are read.
sy_error *sy_aten_call_exported(sy_context *context, const sy_call *settings, const sy_exported *function, int ninputs,
                                int noutputs, const sy_tensor *tensors);

// What the machine allows at the moment. Each call takes some milliseconds on all the threads of the pool.
#pragma once

#include "host/kernels/kernels.h"

// Runs a bare loop of the fastest multiply for a type: i8, bf16, or f32 at HIGHEST. Returns the operations that it did.
// `data` is 64 KiB of ordinary values, because a processor runs faster on zeros.
double multiply_ceiling(const sy_machine *machine, sy_dtype dtype, const char *data);
const char *multiply_name(const sy_kernels *kernels, sy_dtype dtype);

// Reads a word from each cache line of `bytes`, which are a whole number of MiB.
void read_ceiling(const sy_machine *machine, const char *data, int64_t bytes);

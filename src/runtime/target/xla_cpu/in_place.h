// Makes XLA's CPU plugin update a small part of a large array in place.
#pragma once

#include "ir/core/ir.h"

// Builds in `into`, an empty function of the same module, what `func` computes. A parameter or result of bf16 or fp8
// may become one of unsigned integers with the same bits, which that plugin takes the same buffers for.
void sy_update_in_place(const sy_func *func, sy_func *into);

// The value of x, which is not empty, in a form that the plugin must store, and cannot fuse into its users.
sy_node *sy_unfused(sy_node *x);

// Whether the plugin widens an array of this type even to move its elements.
static inline bool sy_cpu_widens(sy_dtype dtype) { return sy_compute_dtype(dtype) != dtype && dtype != SY_F16; }

// The random number generator Threefry-2x32 with 20 rounds, from Salmon and others, "Parallel random numbers: as easy
// as 1, 2, 3" (2011). It is built from plain integer ops, so every plugin computes the same bits.
#pragma once

#include "ir/algorithms/nodes.h"

// Replaces each counter by its random bits. x is two ui32 arrays of one shape, which hold the low and the high words
// of the counters. The key is two ui32 scalars, or arrays of that shape.
void sy_threefry(sy_node *const key[2], sy_node *x[2]);

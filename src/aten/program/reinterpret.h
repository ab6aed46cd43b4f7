// Reading and writing an array's bytes as another type.
#pragma once

#include "aten/program/positions.h"

// Returns the bytes of x as a vector of `dtype`. Their number must be a multiple of that type's width.
sy_node *sy_reinterpret(sy_node *x, sy_dtype dtype);

// These two read and write a few elements of a narrower type inside the vector `wide`, without converting the rest of
// it. Positions count the narrow elements. A run that starts at -1 is dropped.
sy_node *sy_take_narrow(sy_node *wide, sy_node *positions, sy_dtype dtype);
sy_node *sy_put_narrow(sy_node *wide, sy_runs runs);

// Users' indices, made safe for gather and scatter, which would silently clamp or drop a bad one.
#pragma once

#include "aten/lowering.h"

// Reads indices into a dimension of `size`, in the narrowest index type. One that is out of range fails the next read
// from the device. With `wrap`, a negative one counts from the end.
sy_node *sy_read_indices(sy_lowering *l, const sy_arg *arg, int64_t size, bool wrap);
// Stacks one array of coordinates for each indexed dimension into the index vectors of a gather or scatter.
sy_node *sy_index_vectors(int count, sy_node **coordinates, sy_ints sizes);

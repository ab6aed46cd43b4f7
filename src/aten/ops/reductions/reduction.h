// What reductions share: which dimensions go, and the sizes that are left.
#pragma once

#include "aten/program/lowering.h"

// Returns the dimensions to reduce. An absent argument or an empty list means all of them.
sy_list sy_reduced_dims(sy_lowering *l, const sy_arg *input, const sy_arg *dims);
// Yields a reduction of `input`, with its dimensions put back at size 1 if `keepdim` says so.
void sy_yield_reduced(sy_lowering *l, sy_node *value, const sy_arg *input, const sy_list *dims, const sy_arg *keepdim);
// Fails if a reduction that has no identity would run over nothing.
void sy_expect_elements(sy_lowering *l, const sy_arg *input, const sy_list *dims);
sy_node *sy_vector_norm(sy_node *x, double order, sy_ints dims);

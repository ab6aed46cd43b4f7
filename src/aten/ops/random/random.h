// The noise that distributions are made from. Two draws of one call share their bits, unless they name a stream.
#pragma once

#include "aten/program/lowering.h"

// These two return the compute type of their type.
sy_node *sy_uniform(sy_lowering *l, sy_ints sizes, sy_dtype dtype);    // in [0, 1), also when rounded to `dtype`
sy_node *sy_exponential(sy_lowering *l, sy_ints sizes, sy_dtype wide); // never 0, since sampling divides by it

// Draws two arrays in (0, 1), for a lowering that draws more than once. `seed` comes from sy_read_seed. `stream` is an
// i32 scalar, and each of its values gives independent bits.
void sy_uniform_pair(sy_node *const seed[2], sy_node *stream, sy_ints sizes, sy_dtype wide, sy_node *out[2]);

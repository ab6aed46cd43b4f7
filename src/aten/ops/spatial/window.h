// What convolution and pooling share.
#pragma once

#include "aten/program/lowering.h"

// Reads one value for each of `count` spatial dimensions, from a list of that length or of length 1. Each must be at
// least `least`.
static inline sy_list sy_per_dimension(sy_lowering *l, const sy_arg *arg, int count, int64_t least, const char *what) {
  sy_ints given = sy_ints_of(arg);
  bool valid = given.n == 1 || given.n == count;
  for (int i = 0; i < given.n; i++) valid = valid && given.v[i] >= least && given.v[i] <= INT32_MAX;
  if (valid) return given.n == count ? sy_list_of(given) : sy_repeated(count, given.v[0]);
  sy_fail(l, SY_INVALID, "expected %s to be one or %d integers of at least %" PRId64 ", but got %s", what, count, least,
          sy_show(given).text);
  return sy_repeated(count, 1);
}

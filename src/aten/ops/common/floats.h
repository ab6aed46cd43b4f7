// Reads arguments that must be floats, for the lowerings of layers and their gradients.
#pragma once

#include "aten/program/lowering.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

static inline sy_node *sy_read_floats(sy_lowering *l, const sy_arg *arg) {
  sy_dtype dtype = sy_dtype_of(arg);
  if (sy_is_float(dtype)) return sy_read(l, arg);
  return sy_fail(l, sy_is_complex(dtype) ? SY_UNIMPLEMENTED : SY_INVALID, "not implemented for '%s'",
                 sy_dtype_name(dtype));
}

// Reads the gradient of a result that has these sizes, in its compute type.
static inline sy_node *sy_read_gradient(sy_lowering *l, const sy_arg *arg, sy_ints sizes) {
  if (sy_ints_equal(sy_sizes_of(arg), sizes)) return sy_widen(sy_read_floats(l, arg));
  return sy_fail(l, SY_INVALID, "expected a gradient of size %s, but got %s", sy_show(sizes).text,
                 sy_show(sy_sizes_of(arg)).text);
}

// Reads an optional weight or bias of the given sizes, as a vector.
static inline sy_node *sy_read_parameter(sy_lowering *l, const sy_arg *arg, sy_ints sizes) {
  if (!sy_given(arg)) return NULL;
  if (sy_ints_equal(sy_sizes_of(arg), sizes)) return sy_flatten(sy_read_floats(l, arg));
  return sy_fail(l, SY_INVALID, "expected a weight, bias or statistic of shape %s, but got %s", sy_show(sizes).text,
                 sy_show(sy_sizes_of(arg)).text);
}

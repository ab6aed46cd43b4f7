#include "aten/program/reinterpret.h"

#include "aten/program/cast.h"

sy_node *sy_reinterpret(sy_node *x, sy_dtype dtype) {
  if (x->type.dtype == dtype) return sy_flatten(x);
  if (sy_is_complex(x->type.dtype)) return sy_reinterpret(sy_as_pairs(sy_flatten(x)), dtype);
  if (sy_is_complex(dtype)) return sy_from_pairs(sy_reinterpret(x, sy_part_dtype(dtype)));
  if (x->type.dtype == SY_BOOL) return sy_reinterpret(sy_convert(x, SY_U8), dtype);
  if (dtype == SY_BOOL) return sy_cast(sy_reinterpret(x, SY_U8), SY_BOOL);
  int64_t group = sy_dtype_bytes(dtype) / sy_dtype_bytes(x->type.dtype);
  x = group > 1 ? sy_reshape(x, SY_INTS(sy_type_count(&x->type) / group, group)) : sy_flatten(x);
  return sy_flatten(sy_bitcast(x, dtype));
}

static int64_t group_size(const sy_node *wide, sy_dtype dtype) {
  return sy_dtype_bytes(wide->type.dtype) / sy_dtype_bytes(dtype);
}

// Returns the wide elements at these indices, each as a row of narrow ones. Those are integers, so that every bit is
// kept.
static sy_node *take_groups(sy_node *wide, sy_node *indices, sy_dtype dtype) {
  return sy_bitcast(sy_take(wide, 0, indices), sy_bits_dtype(dtype));
}

sy_node *sy_take_narrow(sy_node *wide, sy_node *positions, sy_dtype dtype) {
  sy_node *size = sy_like_int(positions, group_size(wide, dtype));
  sy_node *groups = take_groups(wide, sy_div(positions, size), dtype);
  sy_node *within = sy_add(sy_mul(sy_iota_like(positions, 0), size), sy_binary(SY_OP_REMAINDER, positions, size));
  return sy_reinterpret(sy_take(sy_flatten(groups), 0, within), dtype);
}

// Several new elements may lie in one wide element, so each position within a wide element has a scatter of its own.
sy_node *sy_put_narrow(sy_node *wide, sy_runs runs) {
  sy_dtype dtype = runs.elements->type.dtype;
  sy_node *starts = sy_broadcast_along(runs.starts, sy_dims(runs.elements), 0),
          *kept = sy_flatten(sy_is(starts, SY_GE, 0));
  sy_node *positions = sy_flatten(sy_add(sy_max(starts, sy_like_int(starts, 0)), sy_iota_like(starts, 1)));
  sy_node *size = sy_like_int(positions, group_size(wide, dtype)), *indices = sy_div(positions, size);
  sy_node *places = sy_binary(SY_OP_REMAINDER, positions, size);
  sy_node *elements = sy_reinterpret(runs.elements, sy_bits_dtype(dtype));
  for (int place = 0; place < group_size(wide, dtype); place++) {
    sy_node *groups = take_groups(wide, indices, dtype);
    groups = sy_select(sy_is(sy_iota_like(groups, 1), SY_EQ, place), sy_broadcast_along(elements, sy_dims(groups), 0),
                       groups);
    sy_node *here = sy_select(sy_and(kept, sy_is(places, SY_EQ, place)), indices, sy_like_int(indices, -1));
    wide = sy_put(wide, 0, here, sy_bitcast(groups, wide->type.dtype), SY_OP_PARAMETER);
  }
  return wide;
}

#include "aten/ops/common/search.h"

#include <math.h>

#include "aten/ops/common/selection.h"
#include "base/util.h"
#include "ir/algorithms/loop.h"

// Rows up to these lengths are simply sorted, and so is a row whose groups would have fewer than SMALLEST_GROUP
// members. A shorter row is grouped too if its groups would have LARGE_GROUP members.
enum { SORTED_FOR_LEADING = 1024, SORTED_FOR_NTH = 96, SMALLEST_GROUP = 4, LARGE_GROUP = 16 };

// Returns the leader of each group of x[rows, groups, size], which is the value that would be sorted first.
static sy_node *group_leaders(sy_node *x, bool descending) {
  if (descending || !sy_is_float(x->type.dtype)) {
    return sy_reduce_by(descending ? SY_OP_MAXIMUM : SY_OP_MINIMUM, x, SY_INTS(2));
  }
  sy_node *least = sy_reduce_by(SY_OP_MINIMUM, sy_select(sy_is_nan(x), sy_like(x, INFINITY), x), SY_INTS(2));
  return sy_select(sy_reduce_by(SY_OP_AND, sy_is_nan(x), SY_INTS(2)), sy_like(least, NAN), least);
}

// Each row is cut into groups of neighbours. Its leading values lie in the `count` groups with the best leaders, or
// after the last whole group. Choosing the groups and choosing among their members are two smaller problems of the
// same kind, each with about sqrt(length * count) values. Members keep their order, and so do ties.
static sy_indexed_values leading_in_rows(sy_node *x, bool descending, int64_t count) {
  int64_t rows = x->type.dims[0], length = x->type.dims[1];
  int64_t size = (int64_t)sqrt((double)length / (double)count);
  if (size < (length <= SORTED_FOR_LEADING ? LARGE_GROUP : SMALLEST_GROUP)) {
    sy_indexed_values all = sy_sorted(x, 1, descending);
    return (sy_indexed_values){sy_slice_along(all.values, 1, 0, count), sy_slice_along(all.indices, 1, 0, count)};
  }
  int64_t groups = length / size, grouped = groups * size;
  sy_dtype index = sy_index_dtype(length);
  sy_node *leaders =
      group_leaders(sy_reshape(sy_slice_along(x, 1, 0, grouped), SY_INTS(rows, groups, size)), descending);
  if (sy_module_failed(x->func->module)) return (sy_indexed_values){leaders, leaders};
  sy_node *chosen = sy_sorted(leading_in_rows(leaders, descending, count).indices, 1, false).values;
  sy_ints members = SY_INTS(rows, count, size);
  sy_node *firsts = sy_broadcast(sy_times(sy_convert(chosen, index), (double)size), members, SY_INTS(0, 1));
  sy_node *places = sy_reshape(sy_add(firsts, sy_iota(x->func, index, members, 2)), SY_INTS(rows, count * size));
  if (grouped < length) {
    sy_node *rest = sy_plus(sy_iota(x->func, index, SY_INTS(rows, length - grouped), 1), (double)grouped);
    places = sy_concatenate(2, (sy_node *[]){places, rest}, 1);
  }
  sy_indexed_values best = leading_in_rows(sy_take_along(x, 1, places), descending, count);
  return (sy_indexed_values){best.values, sy_take_along(places, 1, best.indices)};
}

sy_indexed_values sy_top_k(sy_node *x, int dim, bool descending, int64_t count) {
  int64_t length = x->type.dims[dim];
  if (count == 0 || sy_type_count(&x->type) == 0 || sy_module_failed(x->func->module)) {
    return (sy_indexed_values){sy_slice_along(x, dim, 0, count), sy_slice_along(sy_iota_like(x, dim), dim, 0, count)};
  }
  int last = x->type.rank - 1;
  x = sy_move_dim(x, dim, last);
  sy_list sizes = sy_list_of(sy_dims(x));
  sizes.v[last] = count;
  sy_indexed_values best =
      leading_in_rows(sy_reshape(x, SY_INTS(sy_type_count(&x->type) / length, length)), descending, count);
  return (sy_indexed_values){sy_move_dim(sy_reshape(best.values, SY_VIEW(sizes)), last, dim),
                             sy_move_dim(sy_reshape(best.indices, SY_VIEW(sizes)), last, dim)};
}

// A float's key is the integer with its sign and the bits of its magnitude, so keys are ordered as floats are.
// An integer is its own key.
static sy_node *value_of_key(sy_node *key, sy_dtype dtype) {
  if (!sy_is_float(dtype)) return key;
  sy_node *magnitude = sy_bitcast(sy_abs(key), dtype);
  return sy_select(sy_is(key, SY_LT, 0), sy_negate(magnitude), magnitude);
}

static sy_node *key_of_infinity(const sy_node *like, sy_dtype dtype) {
  const sy_dtype_info *info = &sy_dtypes[dtype];
  int64_t bits = ((INT64_C(1) << info->exponent_bits) - 1) << info->mantissa_bits;
  return sy_splat_int(like->func, dtype == SY_F64 ? SY_I64 : SY_I32, sy_dims(like), bits);
}

// Returns the mean of two integers, rounded up and without overflow.
static sy_node *halfway(sy_node *a, sy_node *b) {
  sy_op shift = sy_is_unsigned(a->type.dtype) ? SY_OP_SHIFT_RIGHT_LOGICAL : SY_OP_SHIFT_RIGHT_ARITHMETIC;
  return sy_sub(sy_or(a, b), sy_binary(shift, sy_xor(a, b), sy_like(a, 1)));
}

static sy_node *count_along(sy_node *mask, int dim) {
  return sy_reduce_by(SY_OP_ADD, sy_convert(mask, sy_index_dtype(mask->type.dims[dim])), SY_INTS(dim));
}

// Returns a bound that has at most `position` values below it, and no other value between it and the one at that
// position. Each pass over x halves the range of keys, so there are at most as many passes as a key has bits.
static sy_node *bound_by_bisection(sy_node *x, int dim, sy_node *position) {
  sy_dtype dtype = x->type.dtype;
  sy_node *high = sy_is_float(dtype) ? key_of_infinity(position, dtype) : sy_reduce_by(SY_OP_MAXIMUM, x, SY_INTS(dim));
  sy_node *low = sy_is_float(dtype) ? sy_negate(high) : sy_reduce_by(SY_OP_MINIMUM, x, SY_INTS(dim));
  sy_loop loop = sy_loop_begin(sy_compare(SY_LT, low, high), 8 * sy_dtype_bytes(dtype));
  low = sy_loop_carry(&loop, low);
  high = sy_loop_carry(&loop, high);
  x = sy_loop_carry(&loop, x);
  position = sy_loop_carry(&loop, position);
  sy_node *middle = halfway(low, high);
  sy_node *below =
      count_along(sy_compare(SY_LT, x, sy_broadcast_like(value_of_key(middle, dtype), x, SY_INTS(dim))), dim);
  sy_node *too_high = sy_compare(SY_GT, below, position), *next_low = sy_select(too_high, low, middle);
  sy_node *next_high = sy_select(too_high, sy_sub(middle, sy_like(middle, 1)),
                                 sy_select(sy_compare(SY_EQ, below, position), middle, high));
  sy_loop_set(&loop, low, next_low);
  sy_loop_set(&loop, high, next_high);
  sy_loop_continue(&loop, sy_compare(SY_LT, next_low, next_high));
  sy_loop_end(&loop);
  return value_of_key(sy_loop_result(&loop, low), dtype);
}

sy_indexed_values sy_sorted_at(sy_indexed_values all, int dim, sy_node *position) {
  sy_node *index = sy_unsqueeze(position, dim);
  return (sy_indexed_values){sy_reshape(sy_take_along(all.values, dim, index), sy_dims(position)),
                             sy_reshape(sy_take_along(all.indices, dim, index), sy_dims(position))};
}

sy_indexed_values sy_nth_value(sy_node *x, int dim, sy_node *position) {
  sy_dtype dtype = x->type.dtype;
  if (x->type.dims[dim] <= SORTED_FOR_NTH || dtype == SY_BOOL || sy_type_count(&x->type) == 0) {
    return sy_sorted_at(sy_sorted(x, dim, false), dim, position);
  }
  sy_ints along = SY_INTS(dim);
  sy_node *bound = sy_broadcast_like(bound_by_bisection(x, dim, position), x, along);
  sy_node *beyond =
      sy_select(sy_compare(SY_GE, x, bound), x, sy_expand(sy_identity(x->func, SY_OP_MINIMUM, dtype), sy_dims(x)));
  sy_node *value = sy_reduce_by(SY_OP_MINIMUM, beyond, along);
  if (sy_is_float(dtype)) {
    value = sy_select(sy_compare(SY_LT, position, sy_count_numbers(x, dim)), value, sy_like(value, NAN));
  }
  // Among equal values, the index is that of the one which a stable sort would put at the position.
  sy_node *each = sy_broadcast_like(value, x, along);
  sy_node *ties = sy_or(sy_compare(SY_EQ, x, each), sy_and(sy_is_nan(x), sy_is_nan(each)));
  sy_node *skipped = sy_sub(position, count_along(sy_is_below(x, each), dim));
  sy_node *seen = sy_scan_by(SY_OP_ADD, sy_convert(ties, position->type.dtype), dim);
  return (sy_indexed_values){value, count_along(sy_compare(SY_LE, seen, sy_broadcast_like(skipped, x, along)), dim)};
}

sy_node *sy_count_numbers(sy_node *x, int dim) { return count_along(sy_not(sy_is_nan(x)), dim); }

// The bisection takes one step for each bit of the length.
sy_node *sy_bisect(sy_node *table, sy_node *values, bool also_equal) {
  int64_t length = table->type.dims[1];
  sy_node *low = sy_splat_int(table->func, sy_index_dtype(length + 1), sy_dims(values), 0),
          *high = sy_like_int(low, length);
  for (int64_t left = length; left > 0; left /= 2) {
    sy_node *middle = sy_add(low, sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, sy_sub(high, low), sy_like(low, 1)));
    sy_node *stops = sy_compare(also_equal ? SY_GT : SY_GE, sy_widen(sy_take_along(table, 1, middle)), values);
    high = sy_select(stops, middle, high);
    low = sy_select(stops, low, sy_min(sy_plus(middle, 1), high));
  }
  return low;
}

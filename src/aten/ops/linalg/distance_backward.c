// The gradients of cdist and pdist.
#include <math.h>

#include "aten/ops/common/floats.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/linalg/distance.h"

// Returns the gradient of the points x[..., R, M], given the others [..., S, M] and the distances and their gradient,
// both [..., R, S].
static sy_node *to_points(sy_node *const *args, double order) {
  sy_node *others = args[0], *x = args[1], *distances = args[2], *gradient = args[3];
  int rank = distances->type.rank;
  sy_list sizes = sy_list_of(sy_dims(distances));
  sy_push(&sizes, x->type.dims[x->type.rank - 1]);
  sy_node *apart = sy_sub(sy_expand(sy_unsqueeze(x, x->type.rank - 1), SY_VIEW(sizes)),
                          sy_expand(sy_unsqueeze(others, others->type.rank - 2), SY_VIEW(sizes)));
  sy_node *size = sy_abs(apart), *distance = sy_broadcast_like(distances, apart, SY_INTS(rank));
  sy_node *share = sy_div(size, distance);
  if (isinf(order)) {
    sy_node *largest = sy_broadcast_like(sy_reduce_by(SY_OP_MAXIMUM, size, SY_INTS(rank)), size, SY_INTS(rank));
    share = sy_convert(sy_compare(SY_EQ, size, largest), size->type.dtype);
  } else if (order == 0 || order == 1) {
    share = sy_like(share, order);
  } else if (order != 2) {
    share = sy_binary(SY_OP_POWER, share, sy_like(share, order - 1));
  }
  sy_node *slope = sy_select(sy_is(apart, SY_LT, 0), sy_negate(share), share);
  slope = sy_select(sy_or(sy_is(apart, SY_EQ, 0), sy_is(distance, SY_EQ, 0)), sy_like(slope, 0), slope);
  return sy_reduce_by(SY_OP_ADD, sy_mul(slope, sy_broadcast_like(gradient, apart, SY_INTS(rank))), SY_INTS(rank - 1));
}

static void lower_between(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_widen(sy_read_floats(l, &a[1])), *others = sy_read_as(l, &a[2], x->type.dtype);
  sy_node *distances = sy_read_as(l, &a[4], x->type.dtype);
  SY_EXPECT(l, x->type.rank >= 2 && others->type.rank >= 2 && distances->type.rank >= 2,
            "cdist only supports at least 2D tensors");
  sy_node *gradient = sy_read_gradient(l, &a[0], sy_dims(distances));
  if (sy_failed(l)) return;
  sy_node *to_x = sy_over_pairs(to_points, 4, (sy_node *[]){others, x, distances, gradient}, sy_fixed_or(&a[3], 2));
  sy_yield(l, sy_convert(to_x, sy_dtype_of(&a[1])));
}

// The pairs are listed row by row of the upper triangle. The diagonal may read any entry, because the difference of a
// point from itself is zero.
static void lower_within(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_widen(sy_read_floats(l, &a[1]));
  SY_EXPECT(l, x->type.rank == 2, "pdist only supports 2D tensors");
  int64_t count = x->type.dims[0], pairs = count * (count - 1) / 2;
  sy_node *row = sy_iota(x->func, sy_index_dtype(2 * count * count), SY_INTS(count, count), 0);
  sy_node *column = sy_iota(x->func, row->type.dtype, sy_dims(row), 1), *low = sy_min(row, column);
  sy_node *skipped = sy_over(sy_mul(low, sy_sub(sy_like_int(low, 2 * count - 3), low)), 2);
  sy_node *pair = sy_max(sy_plus(sy_add(skipped, sy_max(row, column)), -1), sy_like(row, 0));
  sy_node *distances = sy_take(sy_read_gradient(l, &a[3], SY_INTS(pairs)), 0, pair);
  sy_node *gradient = sy_take(sy_read_gradient(l, &a[0], SY_INTS(pairs)), 0, pair);
  if (sy_failed(l)) return;
  sy_node *to_x = sy_over_pairs(to_points, 4, (sy_node *[]){x, x, distances, gradient}, sy_fixed_or(&a[2], 2));
  sy_yield(l, sy_convert(to_x, sy_dtype_of(&a[1])));
}

const sy_aten_op sy_distance_backward_ops[] = {
    {"_cdist_backward", "Tensor grad|grad_output, Tensor x1, Tensor x2, float p, Tensor cdist", .lower = lower_between},
    {"_pdist_backward", "Tensor grad|grad_output, Tensor self, float p, Tensor pdist", .lower = lower_within},
    {0},
};

// A convolution as matrix products over copies of its windows, a few samples at a time.
#include "host/lower/ops.h"

// Windows are copied a few samples at a time: as many elements as the cache holds, but enough rows for a product.
enum { COPIED_ELEMENTS = 1 << 21, FEWEST_ROWS = 128 };
enum { SMALLEST_WINDOW = 32, TAPS_PER_POSITION = 4 };

static int64_t spatial_count(const sy_node *x, sy_ints dims) {
  int64_t count = 1;
  for (int d = 2; d < dims.n; d++) count *= x->type.dims[dims.v[d]];
  return count;
}

bool sy_has_few_windows(const sy_node *convolution) {
  int64_t taps = spatial_count(convolution->args[1], convolution->attrs[SY_CONV_KERNEL_DIMS]);
  int64_t positions = spatial_count(convolution, convolution->attrs[SY_CONV_OUTPUT_DIMS]);
  return taps >= SMALLEST_WINDOW && taps / TAPS_PER_POSITION >= positions;
}

static sy_value permuted(sy_compiler *c, sy_value x, sy_ints order) {
  sy_move move = sy_move_transpose(&x.type, order);
  return sy_value_move(c, &x, &move);
}

// Views x as [outer, groups, inner], and transposes it to [groups, outer, inner].
static sy_value groups_first(sy_compiler *c, const sy_value *x, int64_t outer, int64_t groups, int64_t inner) {
  return permuted(c, sy_value_reshape(x, SY_INTS(outer, groups, inner)), SY_INTS(1, 0, 2));
}

// weight[groups, filters, depth] by windows[groups, batch, positions, depth], as [groups, filters, batch * positions].
static sy_value multiply(sy_compiler *c, const sy_node *node, sy_value *weight, sy_value *windows) {
  const int64_t *dims = windows->type.dims;
  int64_t groups = dims[0], batch = dims[1], positions = dims[2], depth = dims[3];
  int64_t samples = sy_max64(COPIED_ELEMENTS / (groups * positions * depth), sy_ceil_div(FEWEST_ROWS, positions));
  sy_type type = sy_type_of(node->type.dtype, SY_INTS(groups, weight->type.dims[1], batch * positions));
  sy_array_view output = sy_temporary(c, type.dtype, sy_type_count(&type));
  sy_value_dense_view(c, weight, sy_stored_dtype(weight));
  for (int64_t first = 0; first < batch; first += samples) {
    int64_t count = sy_min64(samples, batch - first);
    sy_move some = sy_move_slice(&windows->type, 1, first, count, 1);
    sy_value rows = sy_value_move(c, windows, &some);
    rows = sy_value_reshape(&rows, SY_INTS(groups, count * positions, depth));
    sy_value_dense_view(c, &rows, sy_stored_dtype(&rows));
    sy_value columns = permuted(c, rows, SY_INTS(0, 2, 1));
    sy_move place = sy_move_slice(&type, 2, first * positions, count * positions, 1);
    sy_array_view part = output;
    sy_move_view(c, &part, &place);
    sy_precision precision = (sy_precision)sy_attr(node, SY_CONV_PRECISION);
    sy_emit_store(c, &part, sy_matmul(c, weight, &columns, type.dtype, precision, (sy_finish){.destination = &part}));
  }
  return sy_value_load(c, &type, &output);
}

sy_expr *sy_convolve_by_im2col(sy_compiler *c, const sy_node *convolution) {
  const sy_ints *attrs = convolution->attrs;
  sy_value x = permuted(c, *sy_operand(c, convolution, 0), attrs[SY_CONV_INPUT_DIMS]);
  sy_value weight = permuted(c, *sy_operand(c, convolution, 1), attrs[SY_CONV_KERNEL_DIMS]);
  sy_ints out_dims = attrs[SY_CONV_OUTPUT_DIMS];
  sy_type out = {.dtype = convolution->type.dtype, .rank = out_dims.n};
  int64_t back[SY_MAX_RANK];
  for (int d = 0; d < out.rank; d++) {
    out.dims[d] = convolution->type.dims[out_dims.v[d]];
    back[out_dims.v[d]] = d;
  }
  int64_t feature_groups = sy_attr(convolution, SY_CONV_FEATURE_GROUPS);
  int64_t groups = feature_groups * sy_attr(convolution, SY_CONV_BATCH_GROUPS);
  sy_ints window = {out.rank - 2, weight.type.dims + 2};
  int64_t batch = out.dims[0], filters = out.dims[1] / groups, channels = weight.type.dims[1];
  int64_t positions = sy_product(out.rank - 2, out.dims + 2), taps = sy_product(window.n, window.v);

  x.expr = sy_windows(c, &x, sy_expr_int(c, x.type.dtype, 0), convolution, window);
  if (feature_groups > 1) x = groups_first(c, &x, batch, groups, channels * positions * taps);
  x = permuted(c, sy_value_reshape(&x, SY_INTS(groups, batch, channels, positions, taps)), SY_INTS(0, 1, 3, 2, 4));
  x = sy_value_reshape(&x, SY_INTS(groups, batch, positions, channels * taps));
  weight = sy_value_reshape(&weight, SY_INTS(groups, filters, channels * taps));
  sy_value y = multiply(c, convolution, &weight, &x);
  y = groups_first(c, &y, out.dims[1], batch, positions);
  return permuted(c, sy_value_reshape(&y, sy_type_dims(&out)), (sy_ints){out.rank, back}).expr;
}

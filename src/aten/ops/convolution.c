// Convolutions of one to three dimensions, plain and transposed.
#include "aten/nodes.h"
#include "aten/ops/tables.h"
#include "aten/ops/window.h"
#include "aten/promote.h"

enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING, DILATION, TRANSPOSED, OUTPUT_PADDING, GROUPS };

// [in, out / groups, ...] to [out, in / groups, ...], mirrored in space.
static sy_node *transpose_kernel(sy_node *weight, int64_t groups) {
  const int64_t *dims = weight->type.dims;
  sy_list apart = sy_list_of(SY_INTS(groups, dims[0] / groups, dims[1]));
  sy_list joined = sy_list_of(SY_INTS(groups * dims[1], dims[0] / groups)), space = sy_range(2, weight->type.rank);
  sy_extend(&apart, space.n, dims + 2);
  sy_extend(&joined, space.n, dims + 2);
  sy_node *swapped = sy_move_dim(sy_reshape(weight, SY_VIEW(apart)), 1, 2);
  return sy_reverse(sy_reshape(swapped, SY_VIEW(joined)), SY_VIEW(space));
}

static void check_operands(sy_lowering *l, const sy_arg *a) {
  sy_ints x = sy_sizes_of(&a[INPUT]), w = sy_sizes_of(&a[WEIGHT]);
  int64_t groups = a[GROUPS].integer;
  sy_dtype dtype = sy_dtype_of(&a[INPUT]);
  SY_EXPECT(l, w.n >= 3 && w.n <= 5 && x.n == w.n, "cannot convolve an input of size %s with a weight of size %s",
            sy_show(x).text, sy_show(w).text);
  bool transposed = sy_flag(&a[TRANSPOSED]);
  SY_EXPECT(l, groups > 0 && w.v[0] % groups == 0 && x.v[1] == (transposed ? w.v[0] : w.v[1] * groups),
            "Given groups=%" PRId64 " and a weight of size %s, input%s has the wrong number of channels", groups,
            sy_show(w).text, sy_show(x).text);
  for (int i = WEIGHT; i <= BIAS; i++) {
    SY_EXPECT(l, !sy_given(&a[i]) || sy_dtype_of(&a[i]) == dtype, "Input type (%s) and %s type (%s) should be the same",
              sy_dtype_name(dtype), i == BIAS ? "bias" : "weight", sy_dtype_name(sy_dtype_of(&a[i])));
  }
  int64_t outputs = transposed ? w.v[1] * groups : w.v[0];
  SY_EXPECT(l, !sy_given(&a[BIAS]) || sy_ints_equal(sy_sizes_of(&a[BIAS]), SY_INTS(outputs)),
            "expected a bias of size [%" PRId64 "], but got %s", outputs, sy_show(sy_sizes_of(&a[BIAS])).text);
  SY_SUPPORT(l, sy_is_float(dtype), "only convolutions of floats are lowered");
}

// The low and high padding of each dimension of the input, which for a transposed convolution is dilated first.
static sy_list input_padding(sy_lowering *l, const sy_arg *a, const sy_list *strides, const sy_list *dilations) {
  bool transposed = sy_flag(&a[TRANSPOSED]);
  sy_list given = sy_per_dimension(l, &a[PADDING], strides->n, 0, "padding"), padding = {0};
  sy_list extra = transposed ? sy_per_dimension(l, &a[OUTPUT_PADDING], strides->n, 0, "output_padding") : (sy_list){0};
  for (int d = 0; d < strides->n; d++) {
    int64_t reach = dilations->v[d] * (a[WEIGHT].tensor.sizes[2 + d] - 1), size = a[INPUT].tensor.sizes[2 + d];
    int64_t low = transposed ? reach - given.v[d] : given.v[d], high = low + extra.v[d];
    if (transposed) size = (size - 1) * strides->v[d] + 1;
    if (reach < 0 || size + low + high <= reach)
      sy_fail(l, SY_INVALID, "Kernel size can't be greater than actual input size");
    if (extra.v[d] >= sy_max64(strides->v[d], dilations->v[d])) {
      sy_fail(l, SY_INVALID, "output padding must be smaller than either stride or dilation");
    }
    sy_extend(&padding, 2, (int64_t[]){low, high});
  }
  return padding;
}

static void lower_convolution(sy_lowering *l, const sy_arg *a) {
  check_operands(l, a);
  if (sy_failed(l)) return;
  int rank = a[INPUT].tensor.rank;
  sy_list strides = sy_per_dimension(l, &a[STRIDE], rank - 2, 1, "stride");
  sy_list dilations = sy_per_dimension(l, &a[DILATION], rank - 2, 1, "dilation");
  sy_list padding = input_padding(l, a, &strides, &dilations);
  sy_node *x = sy_read(l, &a[INPUT]), *weight = sy_read(l, &a[WEIGHT]);
  if (sy_failed(l)) return;
  sy_window window = {.strides = SY_VIEW(strides), .padding = SY_VIEW(padding), .dilations = SY_VIEW(dilations)};
  if (sy_flag(&a[TRANSPOSED])) {
    weight = transpose_kernel(weight, a[GROUPS].integer);
    window.base_dilations = window.strides;
    window.strides = SY_NO_INTS;
  }

  bool channels_last = sy_is_channels_last(&a[INPUT].tensor) || sy_is_channels_last(&a[WEIGHT].tensor);
  sy_list plain = sy_range(0, rank), order = sy_format_order(rank, channels_last), places = sy_inverse(SY_VIEW(order));
  sy_conv_dims dims = {SY_VIEW(plain), SY_VIEW(plain), SY_VIEW(places), a[GROUPS].integer};
  sy_dtype dtype = x->type.dtype;
  sy_node *y = sy_convolution(x, weight, &dims, &window, sy_compute_dtype(dtype), sy_precision_for(l, dtype));
  if (sy_given(&a[BIAS])) y = sy_add(y, sy_spread(sy_read_wide(l, &a[BIAS]), sy_dims(y), (int)places.v[1]));
  sy_yield_formatted(l, sy_permute(sy_convert(y, dtype), SY_VIEW(places)), channels_last);
}

const sy_aten_op sy_convolution_ops[] = {
    {"convolution _convolution", lower_convolution, .contracts = true},
    {0},
};

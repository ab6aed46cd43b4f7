// Convolutions of one to three dimensions, plain and transposed, and their gradients.
#include "aten/ops/common/tables.h"
#include "aten/ops/spatial/window.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING, DILATION, TRANSPOSED, OUTPUT_PADDING, GROUPS };

// Turns a kernel of [in, out / groups, ...] into [out, in / groups, ...], and mirrors it in space.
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

typedef struct geometry {
  sy_list strides, dilations, padding;
  sy_list outputs; // spatial sizes
  int64_t groups;
  sy_precision precision;
  bool channels_last;
} geometry;

static void read_geometry(sy_lowering *l, const sy_arg *a, geometry *g) {
  check_operands(l, a);
  if (sy_failed(l)) return;
  const sy_tensor *x = &a[INPUT].tensor, *weight = &a[WEIGHT].tensor;
  bool transposed = sy_flag(&a[TRANSPOSED]);
  int count = x->rank - 2;
  g->strides = sy_per_dimension(l, &a[STRIDE], count, 1, "stride");
  g->dilations = sy_per_dimension(l, &a[DILATION], count, 1, "dilation");
  g->padding = sy_per_dimension(l, &a[PADDING], count, 0, "padding");
  g->groups = a[GROUPS].integer;
  g->precision = sy_precision_for(l, x->dtype);
  g->channels_last = sy_is_channels_last(x) || sy_is_channels_last(weight);
  sy_list extra = transposed ? sy_per_dimension(l, &a[OUTPUT_PADDING], count, 0, "output_padding") : (sy_list){0};
  for (int d = 0; d < g->strides.n; d++) {
    int64_t last = x->sizes[2 + d] - 1, stride = g->strides.v[d];
    int64_t shrinkage = g->dilations.v[d] * (weight->sizes[2 + d] - 1) - 2 * g->padding.v[d];
    int64_t span = transposed ? last * stride + shrinkage + extra.v[d] : last - shrinkage;
    SY_EXPECT(l, weight->sizes[2 + d] > 0 && last >= 0 && span >= 0,
              "Kernel size can't be greater than actual input size");
    SY_EXPECT(l, extra.v[d] < sy_max64(stride, g->dilations.v[d]),
              "output padding must be smaller than either stride or dilation");
    sy_push(&g->outputs, (transposed ? span : span / stride) + 1);
  }
}

// Convolves x, padded by `low` at the start and at the end by whatever gives `outputs`. The result is in the compute
// type, with its dimensions in the order in which they are stored.
static sy_node *slide(sy_node *x, sy_node *kernel, sy_window window, const sy_list *low, const int64_t *outputs,
                      const geometry *g, bool channels_last) {
  sy_list padding = {0}, plain = sy_range(0, x->type.rank), order = sy_format_order(plain.n, channels_last);
  for (int d = 0; d < low->n; d++) {
    int64_t have = (x->type.dims[2 + d] - 1) * (window.base_dilations.n ? window.base_dilations.v[d] : 1);
    int64_t need = (outputs[d] - 1) * (window.strides.n ? window.strides.v[d] : 1) +
                   (kernel->type.dims[2 + d] - 1) * window.dilations.v[d];
    sy_extend(&padding, 2, (int64_t[]){low->v[d], need - have - low->v[d]});
  }
  window.padding = SY_VIEW(padding);
  sy_list places = sy_inverse(SY_VIEW(order));
  sy_conv_dims dims = {SY_VIEW(plain), SY_VIEW(plain), SY_VIEW(places), g->groups};
  return sy_convolution(x, kernel, &dims, &window, sy_compute_dtype(x->type.dtype), g->precision);
}

static sy_node *convolve_directly(sy_node *x, sy_node *weight, const int64_t *outputs, const geometry *g,
                                  bool transposed) {
  sy_window window = {.dilations = SY_VIEW(g->dilations)};
  sy_list low = g->padding;
  *(transposed ? &window.base_dilations : &window.strides) = SY_VIEW(g->strides);
  for (int d = 0; transposed && d < low.n; d++)
    low.v[d] = g->dilations.v[d] * (weight->type.dims[2 + d] - 1) - low.v[d];
  return slide(x, transposed ? transpose_kernel(weight, g->groups) : weight, window, &low, outputs, g,
               g->channels_last);
}

// Turns a kernel of [in, out, k...] into [in, out * stride..., k / stride...]. Where a stride does not divide k, zeros
// follow the taps.
static sy_node *split_phases(sy_node *weight, const sy_list *strides) {
  const int64_t *dims = weight->type.dims;
  sy_list none = sy_repeated(weight->type.rank, 0), high = none, apart = sy_list_of((sy_ints){2, dims});
  sy_list joined = apart, order = sy_range(0, 2);
  for (int d = 0; d < strides->n; d++) {
    int64_t stride = strides->v[d], taps = sy_ceil_div(dims[2 + d], stride);
    high.v[2 + d] = taps * stride - dims[2 + d];
    sy_extend(&apart, 2, (int64_t[]){taps, stride});
    joined.v[1] *= stride;
    sy_push(&joined, taps);
    sy_push(&order, 3 + 2 * d);
  }
  for (int d = 0; d < strides->n; d++) sy_push(&order, 2 + 2 * d);
  weight = sy_pad(weight, sy_identity(weight->func, SY_OP_ADD, weight->type.dtype), SY_VIEW(none), SY_VIEW(high),
                  SY_NO_INTS);
  return sy_reshape(sy_permute(sy_reshape(weight, SY_VIEW(apart)), SY_VIEW(order)), SY_VIEW(joined));
}

// A transposed convolution with strides would multiply mostly zeros. Each phase of its output reads only some of the
// taps, so it is computed without strides, with a channel for each phase, and the phases are then interleaved.
static sy_node *convolve_phases(sy_node *x, sy_node *weight, const int64_t *outputs, const geometry *g) {
  int count = g->strides.n, channel = g->channels_last ? count + 1 : 1;
  geometry dense = *g;
  sy_list apart = sy_list_of(SY_INTS(x->type.dims[0], weight->type.dims[1] * g->groups)), joined = apart, limit = apart;
  sy_list order = sy_range(0, 2), start = sy_repeated(2, 0), periods = {0};
  for (int d = 0; d < count; d++) {
    int64_t stride = g->strides.v[d], skipped = g->padding.v[d] % stride;
    dense.strides.v[d] = 1;
    dense.padding.v[d] /= stride;
    sy_push(&periods, sy_ceil_div(skipped + outputs[d], stride));
    sy_push(&joined, periods.v[d] * stride);
    sy_push(&start, skipped);
    sy_push(&limit, skipped + outputs[d]);
    sy_extend(&order, 2, (int64_t[]){2 + count + d, 2 + d});
  }
  sy_extend(&apart, count, g->strides.v);
  sy_extend(&apart, count, periods.v);
  sy_node *y =
      sy_move_dim(convolve_directly(x, split_phases(weight, &g->strides), periods.v, &dense, true), channel, 1);
  y = sy_reshape(sy_permute(sy_reshape(y, SY_VIEW(apart)), SY_VIEW(order)), SY_VIEW(joined));
  return sy_move_dim(sy_slice(y, SY_VIEW(start), SY_VIEW(limit), SY_NO_INTS), 1, channel);
}

static sy_node *convolve(sy_node *x, sy_node *weight, const int64_t *outputs, const geometry *g, bool transposed) {
  bool strided = false, dilated = false;
  for (int d = 0; d < g->strides.n; d++) {
    strided = strided || g->strides.v[d] > 1;
    dilated = dilated || g->dilations.v[d] > 1;
  }
  if (transposed && strided && !dilated) return convolve_phases(x, weight, outputs, g);
  return convolve_directly(x, weight, outputs, g, transposed);
}

static void yield_stored(sy_lowering *l, sy_node *y, sy_dtype dtype, const geometry *g) {
  sy_yield_formatted(l, sy_move_dim(sy_convert(y, dtype), g->channels_last ? g->strides.n + 1 : 1, 1),
                     g->channels_last);
}

static void lower_convolution(sy_lowering *l, const sy_arg *a) {
  geometry g = {.groups = 1};
  read_geometry(l, a, &g);
  sy_node *x = sy_read(l, &a[INPUT]), *weight = sy_read(l, &a[WEIGHT]);
  if (sy_failed(l)) return;
  sy_node *y = convolve(x, weight, g.outputs.v, &g, sy_flag(&a[TRANSPOSED]));
  if (sy_given(&a[BIAS]))
    y = sy_add(y, sy_broadcast_along(sy_read_wide(l, &a[BIAS]), sy_dims(y), g.channels_last ? x->type.rank - 1 : 1));
  yield_stored(l, y, x->type.dtype, &g);
}

// The gradient of the weight is a convolution too: of the plain form's input by its output, summed over the batch.
static sy_node *weight_gradient(sy_node *input, sy_node *output, const sy_node *weight, const geometry *g) {
  const int64_t *dims = input->type.dims;
  sy_list apart = sy_list_of(SY_INTS(dims[0], g->groups, dims[1] / g->groups)),
          order = sy_range(0, input->type.rank + 1);
  sy_list joined = sy_list_of(SY_INTS(dims[1] / g->groups, g->groups * dims[0]));
  sy_extend(&apart, g->strides.n, dims + 2);
  sy_extend(&joined, g->strides.n, dims + 2);
  order.v[0] = 2;
  order.v[2] = 0;
  input = sy_reshape(sy_permute(sy_reshape(input, SY_VIEW(apart)), SY_VIEW(order)), SY_VIEW(joined));
  sy_window window = {.strides = SY_VIEW(g->dilations), .dilations = SY_VIEW(g->strides)};
  return sy_move_dim(slide(input, sy_move_dim(output, 0, 1), window, &g->padding, weight->type.dims + 2, g, false), 0,
                     1);
}

// The gradient comes first, then the forward arguments with the bias's sizes for the bias, then what is wanted.
static void lower_convolution_backward(sy_lowering *l, const sy_arg *args) {
  sy_arg a[GROUPS + 1];
  memcpy(a, args + 1, sizeof a);
  a[BIAS] = (sy_arg){.kind = SY_ARG_NONE};
  const int64_t *wanted = args[GROUPS + 2].ints;
  geometry g = {.groups = 1};
  read_geometry(l, a, &g);
  sy_node *gradient = sy_read(l, &args[0]), *x = sy_read(l, &a[INPUT]), *weight = sy_read(l, &a[WEIGHT]);
  if (sy_failed(l)) return;
  SY_EXPECT(l,
            gradient->type.rank == x->type.rank &&
                sy_ints_equal(SY_VIEW(g.outputs), (sy_ints){g.outputs.n, gradient->type.dims + 2}),
            "the gradient of size %s does not fit the convolution", sy_show(sy_dims(gradient)).text);
  bool transposed = sy_flag(&a[TRANSPOSED]);
  sy_dtype dtype = x->type.dtype;
  if (wanted[0]) yield_stored(l, convolve(gradient, weight, x->type.dims + 2, &g, !transposed), dtype, &g);
  if (!wanted[0]) sy_yield(l, NULL);
  sy_node *to_weight = weight_gradient(transposed ? gradient : x, transposed ? x : gradient, weight, &g);
  sy_yield_formatted(l, wanted[1] ? sy_convert(to_weight, dtype) : NULL, g.channels_last);
  sy_list others = sy_all_but(x->type.rank, 1);
  sy_yield(l,
           wanted[2] ? sy_convert(sy_reduce_by(SY_OP_ADD, sy_read_wide(l, &args[0]), SY_VIEW(others)), dtype) : NULL);
}

const sy_aten_op sy_convolution_ops[] = {
    {"convolution",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, bool transposed, "
     "int[] output_padding, int groups",
     lower_convolution, .contracts = true},
    {"_convolution",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, bool transposed, "
     "int[] output_padding, int groups, bool benchmark, bool deterministic, bool cudnn_enabled, bool allow_tf32",
     lower_convolution, .contracts = true},
    {"convolution_backward",
     "Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, int[] stride, int[] padding, "
     "int[] dilation, bool transposed, int[] output_padding, int groups, bool[] output_mask "
     "-> (Tensor, Tensor, Tensor)",
     lower_convolution_backward, .contracts = true},
    {0},
};

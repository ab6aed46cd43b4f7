// Average and max pooling over the last two or three dimensions, which a row's `variant` counts.
#include <math.h>

#include "aten/nodes.h"
#include "aten/ops/tables.h"
#include "aten/ops/window.h"

// Every list has an entry for each dimension of the input; `padding` has two.
typedef struct pooling {
  int first; // spatial dimension
  sy_list sizes, strides, dilations, padding, outputs;
} pooling;

static void plan(sy_lowering *l, const sy_arg *a, const sy_arg *dilation, bool round_up, pooling *p) {
  int count = sy_current_op(l)->variant;
  sy_ints input = sy_sizes_of(&a[0]);
  p->first = input.n - count;
  SY_EXPECT(l, p->first == 1 || p->first == 2, "expected a %d-D or %d-D input, but got %d-D", count + 1, count + 2,
            input.n);
  SY_SUPPORT(l, sy_is_float(sy_dtype_of(&a[0])), "only pooling of floats is lowered");
  sy_list sizes = sy_per_dimension(l, &a[1], count, 1, "kernel_size"),
          pads = sy_per_dimension(l, &a[3], count, 0, "padding");
  sy_list strides = sy_ints_of(&a[2]).n ? sy_per_dimension(l, &a[2], count, 1, "stride") : sizes;
  sy_list dilations = dilation ? sy_per_dimension(l, dilation, count, 1, "dilation") : sy_repeated(count, 1);
  p->sizes = p->strides = p->dilations = sy_repeated(p->first, 1);
  p->padding = sy_repeated(2 * p->first, 0);
  p->outputs = sy_list_of((sy_ints){p->first, input.v});
  sy_extend(&p->sizes, count, sizes.v);
  sy_extend(&p->strides, count, strides.v);
  sy_extend(&p->dilations, count, dilations.v);
  for (int d = 0; d < count; d++) {
    int64_t size = input.v[p->first + d], span = dilations.v[d] * (sizes.v[d] - 1) + 1, stride = strides.v[d];
    int64_t room = size + 2 * pads.v[d] - span + (round_up ? stride - 1 : 0);
    SY_EXPECT(l, pads.v[d] <= sizes.v[d] / 2, "pad should be at most half of the kernel size");
    SY_EXPECT(l, size > 0 && room >= 0, "the input of size %s is too small for the kernel", sy_show(input).text);
    int64_t outputs = room / stride + 1;
    if (round_up && (outputs - 1) * stride >= size + pads.v[d]) outputs--; // the last window starts inside the input
    sy_push(&p->outputs, outputs);
    sy_extend(&p->padding, 2, (int64_t[]){pads.v[d], sy_max64((outputs - 1) * stride + span - size - pads.v[d], 0)});
  }
}

static int64_t low_padding(const pooling *p, int dim) { return p->padding.v[2 * (size_t)dim]; }

// Where each window starts along `dim`, in the input's coordinates.
static sy_node *window_starts(sy_lowering *l, const pooling *p, int dim) {
  sy_node *index = sy_iota(sy_main(l), SY_I32, SY_VIEW(p->outputs), dim);
  return sy_plus(sy_times(index, (double)p->strides.v[dim]), (double)-low_padding(p, dim));
}

static void lower_average_pool(sy_lowering *l, const sy_arg *a) {
  pooling p = {0};
  plan(l, a, NULL, sy_flag(&a[4]), &p);
  SY_EXPECT(l, sy_int_or(&a[6], 1) != 0, "divisor must be not zero");
  if (sy_failed(l)) return;
  sy_node *x = sy_read_wide(l, &a[0]);
  sy_window window = {.strides = SY_VIEW(p.strides), .padding = SY_VIEW(p.padding)};
  sy_node *sum = sy_reduce_window(x, sy_identity(x->func, SY_OP_ADD, x->type.dtype), SY_VIEW(p.sizes), &window,
                                  sy_combiner(x->func->module, SY_OP_ADD, x->type.dtype));
  sy_node *divisor = sy_splat_int(x->func, SY_I32, SY_VIEW(p.outputs), sy_int_or(&a[6], 1));
  for (int d = p.first; d < p.outputs.n && !sy_given(&a[6]); d++) {
    double margin = sy_flag(&a[5]) ? (double)low_padding(&p, d) : 0, end = (double)x->type.dims[d] + margin;
    sy_node *start = window_starts(l, &p, d), *stop = sy_plus(start, (double)p.sizes.v[d]);
    divisor = sy_mul(divisor, sy_sub(sy_clip(stop, -margin, end), sy_clip(start, -margin, end)));
  }
  sy_node *y = sy_div(sum, sy_convert(divisor, x->type.dtype));
  sy_yield_formatted(l, sy_convert(y, sy_dtype_of(&a[0])), p.first == 2 && sy_is_channels_last(&a[0].tensor));
}

// Windows are unrolled, a slice for each of their places.
enum { MAX_WINDOW = 256 };

static void lower_max_pool(sy_lowering *l, const sy_arg *a) {
  pooling p = {0};
  plan(l, a, &a[4], sy_flag(&a[5]), &p);
  if (sy_failed(l)) return;
  double places = 1;
  for (int d = 0; d < p.sizes.n; d++) places *= (double)p.sizes.v[d];
  SY_SUPPORT(l, places <= MAX_WINDOW, "max pooling over more than %d elements is not lowered", MAX_WINDOW);
  sy_node *x = sy_read_wide(l, &a[0]);
  sy_list low = {0}, high = {0};
  for (int i = 0; i < p.padding.n; i++) sy_push(i % 2 ? &high : &low, p.padding.v[i]);
  sy_node *padded =
      sy_pad(x, sy_identity(x->func, SY_OP_MAXIMUM, x->type.dtype), SY_VIEW(low), SY_VIEW(high), SY_NO_INTS);
  sy_node *best = sy_splat(x->func, x->type.dtype, SY_VIEW(p.outputs), -INFINITY);
  sy_node *where = sy_splat_int(x->func, SY_I32, SY_VIEW(p.outputs), -1);
  for (int64_t place = 0; place < (int64_t)places; place++) {
    sy_list start = sy_repeated(p.sizes.n, 0), limit = p.outputs;
    sy_node *index = sy_like(where, 0), *inside = sy_splat_int(x->func, SY_BOOL, SY_VIEW(p.outputs), 1);
    for (int d = p.first; d < p.sizes.n; d++) {
      start.v[d] = place / sy_product(p.sizes.n - d - 1, p.sizes.v + d + 1) % p.sizes.v[d] * p.dilations.v[d];
      limit.v[d] = start.v[d] + (p.outputs.v[d] - 1) * p.strides.v[d] + 1;
      sy_node *at = sy_plus(window_starts(l, &p, d), (double)start.v[d]);
      inside = sy_and(inside, sy_and(sy_is(at, SY_GE, 0), sy_is(at, SY_LT, (double)x->type.dims[d])));
      index = sy_add(sy_times(index, (double)x->type.dims[d]), at);
    }
    sy_node *value = sy_slice(padded, SY_VIEW(start), SY_VIEW(limit), SY_VIEW(p.strides));
    sy_node *better =
        sy_or(sy_or(sy_compare(SY_GT, value, best), sy_is_nan(value)), sy_and(inside, sy_is(where, SY_LT, 0)));
    best = sy_select(better, value, best);
    where = sy_select(better, index, where);
  }
  bool channels_last = p.first == 2 && sy_is_channels_last(&a[0].tensor);
  sy_yield_formatted(l, sy_convert(best, sy_dtype_of(&a[0])), channels_last);
  sy_yield_formatted(l, sy_convert(where, SY_I64), channels_last);
}

const sy_aten_op sy_pool_ops[] = {
    {"avg_pool2d", lower_average_pool, .variant = 2},
    {"avg_pool3d", lower_average_pool, .variant = 3},
    {"max_pool2d_with_indices", lower_max_pool, .variant = 2},
    {"max_pool3d_with_indices", lower_max_pool, .variant = 3},
    {0},
};

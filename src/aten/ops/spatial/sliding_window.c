// Most functions here serve both sums and maxima. Values that come without indices are summed.
#include "aten/ops/spatial/sliding_window.h"

// Up to this many elements are combined one by one.
enum { FEW = 4 };

// Returns the index given to padding, which is larger than every real index.
static sy_node *nowhere(const sy_node *places) { return sy_identity(places->func, SY_OP_MINIMUM, places->type.dtype); }

sy_indexed_values sy_numbered(sy_node *x, int first) {
  sy_ints sizes = {x->type.rank - first, x->type.dims + first};
  int64_t area = sy_product(sizes.n, sizes.v);
  return (sy_indexed_values){x, sy_reshape(sy_iota(x->func, sy_index_dtype(area + 1), SY_INTS(area), 0), sizes)};
}

// The placeholder of a failed lowering has no dimensions.
static int dim_of_places(sy_indexed_values x, int dim) {
  return (int)sy_max64(dim - (x.values->type.rank - x.indices->type.rank), 0);
}

// Combines two windows. All of a's elements must come before b's.
static sy_indexed_values combined(sy_indexed_values a, sy_indexed_values b) {
  if (!a.indices) return (sy_indexed_values){sy_add(a.values, b.values), NULL};
  sy_node *wins = sy_or(sy_or(sy_compare(SY_GT, b.values, a.values), sy_is_nan(b.values)),
                        sy_compare(SY_EQ, a.indices, nowhere(a.indices)));
  return (sy_indexed_values){sy_select(wins, b.values, a.values), sy_select(wins, b.indices, a.indices)};
}

// The index of a NaN is complemented, so that one minimum finds the last NaN if there is one, and otherwise the first
// maximum.
sy_indexed_values sy_maxima_along(sy_indexed_values x, int dim) {
  sy_node *best = sy_reduce_by(SY_OP_MAXIMUM, x.values, SY_INTS(dim)),
          *places = sy_expand(x.indices, sy_dims(x.values));
  sy_node *is_best = sy_compare(SY_EQ, x.values, sy_broadcast_like(best, x.values, SY_INTS(dim)));
  sy_node *keys = sy_select(sy_is_nan(x.values), sy_not(places), sy_select(is_best, places, nowhere(places)));
  sy_node *key = sy_reduce_by(SY_OP_MINIMUM, keys, SY_INTS(dim));
  return (sy_indexed_values){best, sy_max(key, sy_not(key))};
}

sy_indexed_values sy_maxima_at(sy_indexed_values x, int dim, const sy_taps *taps) {
  int along = dim_of_places(x, dim);
  sy_node *least = sy_identity(x.values->func, SY_OP_MAXIMUM, x.values->type.dtype);
  sy_indexed_values taken = {sy_taps_mask(sy_taps_take(x.values, dim, taps), dim, taps, least),
                             sy_taps_mask(sy_taps_take(x.indices, along, taps), along, taps, nowhere(x.indices))};
  return sy_maxima_along(taken, dim);
}

static sy_node *strided(sy_node *x, int dim, int64_t start, int64_t count, int64_t stride) {
  sy_list first = sy_repeated(x->type.rank, 0), limit = sy_list_of(sy_dims(x)), strides = sy_repeated(x->type.rank, 1);
  first.v[dim] = start;
  limit.v[dim] = start + (count - 1) * stride + 1;
  strides.v[dim] = stride;
  return sy_slice(x, SY_VIEW(first), SY_VIEW(limit), SY_VIEW(strides));
}

static sy_indexed_values part(sy_indexed_values x, int dim, int64_t start, int64_t count, int64_t stride) {
  return (sy_indexed_values){strided(x.values, dim, start, count, stride),
                             x.indices ? strided(x.indices, dim, start, count, stride) : NULL};
}

static sy_node *padded_with(sy_node *x, sy_node *filler, int dim, int64_t low, int64_t length) {
  sy_list lows = sy_repeated(x->type.rank, 0), highs = lows;
  lows.v[dim] = sy_max64(low, 0);
  highs.v[dim] = sy_max64(length - low - x->type.dims[dim], 0);
  return sy_slice_along(sy_pad(x, filler, SY_VIEW(lows), SY_VIEW(highs), SY_NO_INTS), dim, lows.v[dim] - low, length);
}

// Returns the `length` elements from the start of the first window, padded as needed. The indices are broadcast to the
// sizes of the values.
static sy_indexed_values padded(sy_indexed_values x, int dim, sy_sliding window, int64_t length) {
  sy_node *neutral = sy_identity(x.values->func, x.indices ? SY_OP_MAXIMUM : SY_OP_ADD, x.values->type.dtype);
  sy_node *values = padded_with(x.values, neutral, dim, window.padding, length);
  if (!x.indices) return (sy_indexed_values){values, NULL};
  sy_node *places = padded_with(x.indices, nowhere(x.indices), dim_of_places(x, dim), window.padding, length);
  return (sy_indexed_values){values, sy_expand(places, sy_dims(values))};
}

// Drops the taps that lie in the padding for every window.
static sy_sliding trimmed(sy_sliding w, int64_t inputs) {
  w.size = sy_min64(w.size, (inputs - 1 + w.padding) / w.dilation + 1);
  int64_t idle = sy_min64(sy_ceil_div(sy_max64(w.padding - (w.outputs - 1) * w.stride, 0), w.dilation), w.size - 1);
  w.size -= idle;
  w.padding -= idle * w.dilation;
  if (w.outputs == 1) w.stride = w.size;
  return w;
}

// Combines windows that need no padding. A wide window is built from two of half its width, and one more tap if its
// width is odd.
static sy_indexed_values runs(sy_indexed_values x, int dim, sy_sliding w) {
  if (w.size <= FEW) {
    sy_indexed_values all = part(x, dim, 0, w.outputs, w.stride);
    for (int64_t tap = 1; tap < w.size; tap++) all = combined(all, part(x, dim, tap * w.dilation, w.outputs, w.stride));
    return all;
  }
  sy_sliding half = {w.size / 2, 1, w.dilation, 0, (w.outputs - 1) * w.stride + w.size / 2 * w.dilation + 1};
  sy_indexed_values all =
      runs(runs(x, dim, half), dim, (sy_sliding){2, w.stride, half.size * w.dilation, 0, w.outputs});
  return w.size % 2 ? combined(all, part(x, dim, (w.size - 1) * w.dilation, w.outputs, w.stride)) : all;
}

// Combines the first `length` elements of each of `count` blocks of `stride`, from block `first` on.
static sy_indexed_values blocks(sy_indexed_values x, int dim, int64_t first, int64_t count, int64_t stride,
                                int64_t length) {
  x = part(x, dim, first * stride, count * stride, 1);
  if (length <= FEW) return runs(x, dim, (sy_sliding){length, stride, 1, 0, count});
  sy_indexed_values apart = {sy_split_runs(x.values, dim, stride),
                             x.indices ? sy_split_runs(x.indices, dim, stride) : NULL};
  apart = part(apart, dim + 1, 0, length, 1);
  if (x.indices) return sy_maxima_along(apart, dim + 1);
  return (sy_indexed_values){sy_reduce_by(SY_OP_ADD, apart.values, SY_INTS(dim + 1)), NULL};
}

// A window without dilation is some whole blocks of the stride's length, and the start of one more.
static sy_indexed_values slide_by_blocks(sy_indexed_values x, int dim, sy_sliding w) {
  int64_t whole = w.size / w.stride, rest = w.size % w.stride;
  x = padded(x, dim, w, (w.outputs + whole - (rest == 0)) * w.stride);
  if (whole == 0) return blocks(x, dim, 0, w.outputs, w.stride, rest);
  sy_indexed_values all = blocks(x, dim, 0, w.outputs + whole - 1, w.stride, w.stride);
  all = runs(all, dim, (sy_sliding){whole, 1, 1, 0, w.outputs});
  return rest ? combined(all, blocks(x, dim, whole, w.outputs, w.stride, rest)) : all;
}

static sy_indexed_values slide(sy_indexed_values x, int dim, sy_sliding w) {
  w = trimmed(w, x.values->type.dims[dim]);
  if (w.size > FEW && w.dilation == 1) return slide_by_blocks(x, dim, w);
  int64_t span = (w.outputs - 1) * w.stride + (w.size - 1) * w.dilation + 1;
  x = padded(x, dim, w, span);
  if (w.size <= FEW || !x.indices || w.outputs * w.size > span) return runs(x, dim, w);
  // These windows are sparse, so gathering their taps reads less than building them by doubling.
  sy_node *output = sy_iota(x.values->func, sy_index_dtype(span), SY_INTS(w.size, w.outputs), 1);
  sy_node *tap = sy_iota(x.values->func, output->type.dtype, sy_dims(output), 0);
  sy_node *places = sy_add(sy_times(output, (double)w.stride), sy_times(tap, (double)w.dilation));
  return sy_maxima_at(x, dim, &(sy_taps){.inputs = span, .indices = places});
}

sy_indexed_values sy_sliding_maxima(sy_indexed_values x, int dim, sy_sliding window) { return slide(x, dim, window); }

sy_node *sy_sliding_sums(sy_node *x, int dim, sy_sliding window) {
  return slide((sy_indexed_values){x, NULL}, dim, window).values;
}

// In blocks of the stride's length, each place lies in the windows that start in its own block and in some before it.
// The first places of a block lie in one window more than the others.
sy_node *sy_sliding_sums_transposed(sy_node *gradient, int dim, sy_sliding window, int64_t inputs) {
  sy_sliding w = trimmed(window, inputs);
  int64_t whole = w.size / w.stride, rest = w.size % w.stride, count = w.outputs + whole - (rest == 0);
  sy_node *zero = sy_identity(gradient->func, SY_OP_ADD, gradient->type.dtype);
  sy_node *fewer =
      whole ? sy_sliding_sums(gradient, dim, (sy_sliding){whole, 1, 1, whole - 1, count}) : sy_like(gradient, 0);
  sy_node *result = sy_repeat_each(fewer, dim, w.stride);
  if (rest) {
    sy_node *more = sy_add(fewer, padded_with(gradient, zero, dim, whole, count));
    more = sy_split_runs(sy_repeat_each(more, dim, w.stride), dim, w.stride);
    sy_node *early = sy_is(sy_iota_like(more, dim + 1), SY_LT, (double)rest);
    result = sy_reshape(sy_select(early, more, sy_reshape(result, sy_dims(more))), sy_dims(result));
  }
  return padded_with(result, zero, dim, -w.padding, inputs);
}

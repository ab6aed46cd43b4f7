// Most functions here serve both kinds of window: an sy_ranked without places is summed.
#include "aten/ops/spatial/slide.h"

// Up to this many elements are combined one by one.
enum { FEW = 4 };

// The place of padding, which comes after every other.
static sy_node *nowhere(const sy_node *places) { return sy_identity(places->func, SY_OP_MINIMUM, places->type.dtype); }

sy_ranked sy_numbered(sy_node *x, int first) {
  sy_ints sizes = {x->type.rank - first, x->type.dims + first};
  int64_t area = sy_product(sizes.n, sizes.v);
  return (sy_ranked){x, sy_reshape(sy_iota(x->func, sy_index_dtype(area + 1), SY_INTS(area), 0), sizes)};
}

// The placeholder of a failed lowering has no dimensions.
static int dim_of_places(sy_ranked x, int dim) {
  return (int)sy_max64(dim - (x.values->type.rank - x.places->type.rank), 0);
}

// All of a's elements come before b's.
static sy_ranked combined(sy_ranked a, sy_ranked b) {
  if (!a.places) return (sy_ranked){sy_add(a.values, b.values), NULL};
  sy_node *wins = sy_or(sy_or(sy_compare(SY_GT, b.values, a.values), sy_is_nan(b.values)),
                        sy_compare(SY_EQ, a.places, nowhere(a.places)));
  return (sy_ranked){sy_select(wins, b.values, a.values), sy_select(wins, b.places, a.places)};
}

// The place of a NaN is complemented, so that one minimum finds the last NaN or else the first maximum.
sy_ranked sy_maxima_along(sy_ranked x, int dim) {
  sy_node *best = sy_fold(SY_OP_MAXIMUM, x.values, SY_INTS(dim)), *places = sy_expand(x.places, sy_dims(x.values));
  sy_node *is_best = sy_compare(SY_EQ, x.values, sy_unfold_like(best, x.values, SY_INTS(dim)));
  sy_node *keys = sy_select(sy_is_nan(x.values), sy_not(places), sy_select(is_best, places, nowhere(places)));
  sy_node *key = sy_fold(SY_OP_MINIMUM, keys, SY_INTS(dim));
  return (sy_ranked){best, sy_max(key, sy_not(key))};
}

sy_ranked sy_maxima_at(sy_ranked x, int dim, const sy_taps *taps) {
  int along = dim_of_places(x, dim);
  sy_node *least = sy_identity(x.values->func, SY_OP_MAXIMUM, x.values->type.dtype);
  sy_ranked taken = {sy_taps_mask(sy_taps_take(x.values, dim, taps), dim, taps, least),
                     sy_taps_mask(sy_taps_take(x.places, along, taps), along, taps, nowhere(x.places))};
  return sy_maxima_along(taken, dim);
}

static sy_node *strided(sy_node *x, int dim, int64_t start, int64_t count, int64_t stride) {
  sy_list first = sy_repeated(x->type.rank, 0), limit = sy_list_of(sy_dims(x)), strides = sy_repeated(x->type.rank, 1);
  first.v[dim] = start;
  limit.v[dim] = start + (count - 1) * stride + 1;
  strides.v[dim] = stride;
  return sy_slice(x, SY_VIEW(first), SY_VIEW(limit), SY_VIEW(strides));
}

static sy_ranked part(sy_ranked x, int dim, int64_t start, int64_t count, int64_t stride) {
  return (sy_ranked){strided(x.values, dim, start, count, stride),
                     x.places ? strided(x.places, dim, start, count, stride) : NULL};
}

static sy_node *padded_with(sy_node *x, sy_node *filler, int dim, int64_t low, int64_t length) {
  sy_list lows = sy_repeated(x->type.rank, 0), highs = lows;
  lows.v[dim] = sy_max64(low, 0);
  highs.v[dim] = sy_max64(length - low - x->type.dims[dim], 0);
  return sy_narrow(sy_pad(x, filler, SY_VIEW(lows), SY_VIEW(highs), SY_NO_INTS), dim, lows.v[dim] - low, length);
}

// The `length` elements from the start of the first window. The places get all the dimensions of the values.
static sy_ranked padded(sy_ranked x, int dim, sy_sliding window, int64_t length) {
  sy_node *neutral = sy_identity(x.values->func, x.places ? SY_OP_MAXIMUM : SY_OP_ADD, x.values->type.dtype);
  sy_node *values = padded_with(x.values, neutral, dim, window.padding, length);
  if (!x.places) return (sy_ranked){values, NULL};
  sy_node *places = padded_with(x.places, nowhere(x.places), dim_of_places(x, dim), window.padding, length);
  return (sy_ranked){values, sy_expand(places, sy_dims(values))};
}

// Without the taps that lie in the padding for every window.
static sy_sliding trimmed(sy_sliding w, int64_t inputs) {
  w.size = sy_min64(w.size, (inputs - 1 + w.padding) / w.dilation + 1);
  int64_t idle = sy_min64(sy_ceil_div(sy_max64(w.padding - (w.outputs - 1) * w.stride, 0), w.dilation), w.size - 1);
  w.size -= idle;
  w.padding -= idle * w.dilation;
  if (w.outputs == 1) w.stride = w.size;
  return w;
}

// For windows that need no padding. Wide ones are doubled in width, and widened by one, as the bits of the size say.
static sy_ranked runs(sy_ranked x, int dim, sy_sliding w) {
  if (w.size <= FEW) {
    sy_ranked all = part(x, dim, 0, w.outputs, w.stride);
    for (int64_t tap = 1; tap < w.size; tap++) all = combined(all, part(x, dim, tap * w.dilation, w.outputs, w.stride));
    return all;
  }
  sy_sliding half = {w.size / 2, 1, w.dilation, 0, (w.outputs - 1) * w.stride + w.size / 2 * w.dilation + 1};
  sy_ranked all = runs(runs(x, dim, half), dim, (sy_sliding){2, w.stride, half.size * w.dilation, 0, w.outputs});
  return w.size % 2 ? combined(all, part(x, dim, (w.size - 1) * w.dilation, w.outputs, w.stride)) : all;
}

// Combines the first `length` elements of each of `count` blocks of `stride`, from block `first` on.
static sy_ranked blocks(sy_ranked x, int dim, int64_t first, int64_t count, int64_t stride, int64_t length) {
  x = part(x, dim, first * stride, count * stride, 1);
  if (length <= FEW) return runs(x, dim, (sy_sliding){length, stride, 1, 0, count});
  sy_ranked apart = {sy_split_runs(x.values, dim, stride), x.places ? sy_split_runs(x.places, dim, stride) : NULL};
  apart = part(apart, dim + 1, 0, length, 1);
  if (x.places) return sy_maxima_along(apart, dim + 1);
  return (sy_ranked){sy_fold(SY_OP_ADD, apart.values, SY_INTS(dim + 1)), NULL};
}

// A window without dilation is some whole blocks of the stride's length, and the start of one more.
static sy_ranked slide_by_blocks(sy_ranked x, int dim, sy_sliding w) {
  int64_t whole = w.size / w.stride, rest = w.size % w.stride;
  x = padded(x, dim, w, (w.outputs + whole - (rest == 0)) * w.stride);
  if (whole == 0) return blocks(x, dim, 0, w.outputs, w.stride, rest);
  sy_ranked all = blocks(x, dim, 0, w.outputs + whole - 1, w.stride, w.stride);
  all = runs(all, dim, (sy_sliding){whole, 1, 1, 0, w.outputs});
  return rest ? combined(all, blocks(x, dim, whole, w.outputs, w.stride, rest)) : all;
}

static sy_ranked slide(sy_ranked x, int dim, sy_sliding w) {
  w = trimmed(w, x.values->type.dims[dim]);
  if (w.size > FEW && w.dilation == 1) return slide_by_blocks(x, dim, w);
  int64_t span = (w.outputs - 1) * w.stride + (w.size - 1) * w.dilation + 1;
  x = padded(x, dim, w, span);
  if (w.size <= FEW || !x.places || w.outputs * w.size > span) return runs(x, dim, w);
  // These windows read less than doubling them would.
  sy_node *output = sy_iota(x.values->func, sy_index_dtype(span), SY_INTS(w.size, w.outputs), 1);
  sy_node *tap = sy_iota(x.values->func, output->type.dtype, sy_dims(output), 0);
  sy_node *places = sy_add(sy_times(output, (double)w.stride), sy_times(tap, (double)w.dilation));
  return sy_maxima_at(x, dim, &(sy_taps){.inputs = span, .places = places});
}

sy_ranked sy_sliding_maxima(sy_ranked x, int dim, sy_sliding window) { return slide(x, dim, window); }

sy_node *sy_sliding_sums(sy_node *x, int dim, sy_sliding window) {
  return slide((sy_ranked){x, NULL}, dim, window).values;
}

// In blocks of the stride's length, each place lies in the windows that start in its own block and in some before it.
// The first places of a block lie in one window more than the others.
sy_node *sy_sliding_sums_transposed(sy_node *gradient, int dim, sy_sliding window, int64_t inputs) {
  sy_sliding w = trimmed(window, inputs);
  int64_t whole = w.size / w.stride, rest = w.size % w.stride, count = w.outputs + whole - (rest == 0);
  sy_node *zero = sy_identity(gradient->func, SY_OP_ADD, gradient->type.dtype);
  sy_node *fewer =
      whole ? sy_sliding_sums(gradient, dim, (sy_sliding){whole, 1, 1, whole - 1, count}) : sy_like(gradient, 0);
  sy_node *spread = sy_repeat_each(fewer, dim, w.stride);
  if (rest) {
    sy_node *more = sy_add(fewer, padded_with(gradient, zero, dim, whole, count));
    more = sy_split_runs(sy_repeat_each(more, dim, w.stride), dim, w.stride);
    sy_node *early = sy_is(sy_places(more, dim + 1), SY_LT, (double)rest);
    spread = sy_reshape(sy_select(early, more, sy_reshape(spread, sy_dims(more))), sy_dims(spread));
  }
  return padded_with(spread, zero, dim, -w.padding, inputs);
}

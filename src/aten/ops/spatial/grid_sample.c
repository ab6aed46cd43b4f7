// grid_sample in two and three dimensions, and its gradients. The pixels of the whole batch form one dimension of
// the input, and the corners around each point are its taps along that dimension.
#include "aten/ops/common/floats.h"
#include "aten/ops/common/indices.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/spatial/taps.h"
#include "ir/algorithms/loop.h"
#include "ir/algorithms/nodes.h"

enum { INPUT, GRID, METHOD, PADDING, ALIGN_CORNERS };
enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { MAX_AXES = 3, MAX_TAPS = 4, MAX_CORNERS = 16 };
enum { FEW_CHANNELS = 8 }; // with fewer, the channels are too short a row for a vector

// A function of one coordinate of the grid, with its derivative. Both have an element for each point.
typedef struct dual {
  sy_node *value, *slope;
} dual;

typedef struct axis {
  int64_t size;
  sy_node *places[MAX_TAPS]; // whole numbers as floats, which may lie outside
  dual weights[MAX_TAPS];
} axis;

typedef struct sampler {
  // It has batch * places entries along `dim`, and the channels along the other dimension. If the points read only a
  // small part of it, it stays [batch, channels, places], and `dim` is 0.
  sy_node *input;
  int dim;
  sy_node *coordinates; // [points, axes], for the points of all the batch
  sy_node *samples;     // [points]: to which of the batch each belongs
  int naxes, ntaps, ncorners;
  int64_t batch, channels, places, points_each;
  axis axes[MAX_AXES];
} sampler;

static dual folded_inside(dual at, int64_t size, const sy_arg *a) {
  if (a[PADDING].integer == ZEROS) return at;
  double last = (double)size - 1, low = sy_flag(&a[ALIGN_CORNERS]) ? 0 : -0.5, span = last - 2 * low;
  if (a[PADDING].integer == REFLECTION && span > 0) {
    sy_node *offset = sy_plus(at.value, -low),
            *phase = sy_binary(SY_OP_REMAINDER, sy_abs(offset), sy_like(offset, 2 * span));
    sy_node *returning = sy_is(phase, SY_GE, span);
    at.value = sy_plus(sy_select(returning, sy_sub(sy_like(phase, 2 * span), phase), phase), low);
    at.slope = sy_select(sy_xor(returning, sy_is(offset, SY_LT, 0)), sy_negate(at.slope), at.slope);
  }
  sy_node *within = sy_and(sy_is(at.value, SY_GT, 0), sy_is(at.value, SY_LT, last));
  sy_node *clipped = sy_select(sy_is_nan(at.value), sy_like(at.value, 0), sy_clip(at.value, 0, last));
  return (dual){clipped, sy_select(within, at.slope, sy_like(at.slope, 0))};
}

// Returns the weight of Keys' cubic with a = -0.75, for the tap that lies `tap - 1` pixels after the one below the
// point.
static dual cubic_weight(dual fraction, int tap) {
  static const double coefficients[MAX_TAPS][4] = {
      {-0.75, 1.5, -0.75, 0}, {1.25, -2.25, 0, 1}, {-1.25, 1.5, 0.75, 0}, {0.75, -0.75, 0, 0}};
  const double *c = coefficients[tap];
  sy_node *t = fraction.value;
  sy_node *value = sy_plus(sy_mul(sy_plus(sy_mul(sy_plus(sy_times(t, c[0]), c[1]), t), c[2]), t), c[3]);
  return (dual){value, sy_mul(sy_plus(sy_mul(sy_plus(sy_times(t, 3 * c[0]), 2 * c[1]), t), c[2]), fraction.slope)};
}

static void find_taps(axis *ax, sy_node *coordinate, const sy_arg *a) {
  bool aligned = sy_flag(&a[ALIGN_CORNERS]);
  double half = (double)(ax->size - aligned) / 2;
  dual at = {sy_plus(sy_times(sy_plus(coordinate, 1), half), aligned ? 0 : -0.5), sy_like(coordinate, half)};
  if (a[METHOD].integer != CUBIC) at = folded_inside(at, ax->size, a);
  sy_node *below = sy_unary(SY_OP_FLOOR, at.value), *one = sy_like(below, 1);
  dual fraction = {sy_sub(at.value, below), at.slope};
  if (a[METHOD].integer == NEAREST) {
    ax->places[0] = sy_unary(SY_OP_ROUND_EVEN, at.value);
    ax->weights[0] = (dual){one, sy_like(one, 0)};
  } else if (a[METHOD].integer == LINEAR) {
    ax->places[0] = below;
    ax->places[1] = sy_add(below, one);
    ax->weights[0] = (dual){sy_sub(one, fraction.value), sy_negate(at.slope)};
    ax->weights[1] = fraction;
  } else {
    for (int tap = 0; tap < MAX_TAPS; tap++) {
      ax->places[tap] = folded_inside((dual){sy_plus(below, tap - 1), one}, ax->size, a).value;
      ax->weights[tap] = cubic_weight(fraction, tap);
    }
  }
}

// Turns [batch, channels, ...] into a matrix that has the pixels along `dim`.
static sy_node *as_matrix(sy_node *x, int dim) {
  int64_t batch = x->type.dims[0], channels = x->type.dims[1], pixels = sy_product(x->type.rank - 2, x->type.dims + 2);
  x = sy_move_dim(sy_reshape(x, SY_INTS(batch, channels, pixels)), 1, dim ? 0 : 2);
  return sy_reshape(x, dim ? SY_INTS(channels, batch * pixels) : SY_INTS(batch * pixels, channels));
}

// The reverse of as_matrix.
static sy_node *from_matrix(sy_node *x, int dim, sy_ints sizes) {
  int64_t pixels = sy_product(sizes.n - 2, sizes.v + 2);
  x = sy_reshape(x, dim ? SY_INTS(sizes.v[1], sizes.v[0], pixels) : SY_INTS(sizes.v[0], pixels, sizes.v[1]));
  return sy_reshape(sy_move_dim(x, dim ? 0 : 2, 1), sizes);
}

static void read_sampler(sy_lowering *l, const sy_arg *a, sampler *s) {
  int naxes = sy_current_op(l)->variant;
  sy_ints input = sy_sizes_of(&a[INPUT]), grid = sy_sizes_of(&a[GRID]);
  int64_t method = a[METHOD].integer;
  SY_EXPECT(l,
            input.n == naxes + 2 && grid.n == input.n && grid.v[0] == input.v[0] && grid.v[naxes + 1] == naxes &&
                sy_product(naxes, input.v + 2) > 0,
            "cannot sample an input of size %s on a grid of size %s", sy_show(input).text, sy_show(grid).text);
  SY_EXPECT(l,
            method >= LINEAR && method <= (naxes == 2 ? CUBIC : NEAREST) && a[PADDING].integer >= ZEROS &&
                a[PADDING].integer <= REFLECTION,
            "there is no such mode of interpolation or padding for a %d-D input", input.n);
  SY_EXPECT(l, sy_dtype_of(&a[GRID]) == sy_dtype_of(&a[INPUT]), "expected input and grid to have the same dtype");
  *s = (sampler){.naxes = naxes,
                 .ncorners = 1,
                 .batch = grid.v[0],
                 .channels = input.v[1],
                 .places = sy_product(naxes, input.v + 2),
                 .points_each = sy_product(naxes, grid.v + 1)};
  s->ntaps = method == NEAREST ? 1 : method == LINEAR ? 2 : MAX_TAPS;
  for (int d = 0; d < naxes; d++) {
    s->axes[d].size = input.v[2 + d];
    s->ncorners *= s->ntaps;
  }
  sy_node *x = sy_reshape(sy_read_floats(l, &a[INPUT]), SY_INTS(s->batch, s->channels, s->places));
  sy_node *coordinates = sy_as_stored(l, sy_read_wide(l, &a[GRID]), sy_dtype_of(&a[GRID]));
  if (sy_failed(l)) return;
  bool sparse = sy_type_count(&coordinates->type) && s->channels && s->points_each * s->ncorners < s->places;
  s->dim = !sparse && s->channels < FEW_CHANNELS;
  s->input = sparse ? x : as_matrix(sy_widen(x), s->dim);
  s->coordinates = sy_reshape(coordinates, SY_INTS(s->batch * s->points_each, naxes));
  s->samples = sy_flatten(sy_iota(x->func, sy_index_dtype(s->batch * s->places), SY_INTS(s->batch, s->points_each), 0));
}

// The grid lists the innermost dimension first.
static void find_all_taps(sampler *s, const sy_arg *a) {
  for (int d = 0; d < s->naxes; d++)
    find_taps(&s->axes[d], sy_flatten(sy_slice_along(s->coordinates, 1, s->naxes - 1 - d, 1)), a);
}

static int tap_of(const sampler *s, int corner, int d) {
  while (d--) corner /= s->ntaps;
  return corner % s->ntaps;
}

// Returns the input row of one corner of each point, or -1 where that corner lies outside.
static sy_node *corner_rows(const sampler *s, int corner) {
  sy_node *row = s->samples, *inside = NULL;
  for (int d = 0; d < s->naxes; d++) {
    sy_node *place = s->axes[d].places[tap_of(s, corner, d)];
    sy_node *within = sy_and(sy_is(place, SY_GE, 0), sy_is(place, SY_LT, (double)s->axes[d].size));
    inside = inside ? sy_and(inside, within) : within;
    place = sy_convert(sy_select(within, place, sy_like(place, 0)), row->type.dtype);
    row = sy_add(sy_mul(row, sy_like_int(row, s->axes[d].size)), place);
  }
  return sy_select(inside, row, sy_like(row, -1));
}

// Returns the corner's weight, or its derivative along the axis `sloped` if that is not -1.
static sy_node *corner_weight(const sampler *s, int corner, int sloped) {
  sy_node *product = NULL;
  for (int d = 0; d < s->naxes; d++) {
    const dual *weight = &s->axes[d].weights[tap_of(s, corner, d)];
    sy_node *factor = d == sloped ? weight->slope : weight->value;
    product = product ? sy_mul(product, factor) : factor;
  }
  return product;
}

static sy_taps taps_of_corners(const sampler *s) {
  sy_node *rows[MAX_CORNERS], *weights[MAX_CORNERS];
  for (int corner = 0; corner < s->ncorners; corner++) {
    rows[corner] = sy_unsqueeze(corner_rows(s, corner), 0);
    weights[corner] = sy_unsqueeze(corner_weight(s, corner, -1), 0);
  }
  sy_taps taps = {s->batch * s->places, sy_concatenate(s->ncorners, rows, 0),
                  .weights = sy_concatenate(s->ncorners, weights, 0)};
  taps.present = sy_is(taps.indices, SY_GE, 0);
  return taps;
}

static sy_node *for_each_channel(const sampler *s, sy_node *x, const sy_node *like) {
  return sy_broadcast_along(x, sy_dims(like), s->dim);
}

static sy_node *take_rows(const sampler *s, sy_node *rows) {
  if (s->input->type.rank == 2) return sy_take(s->input, s->dim, rows);
  sy_node *places = sy_max(sy_sub(rows, sy_mul(s->samples, sy_like_int(rows, s->places))), sy_like(rows, 0));
  sy_node *vectors = sy_index_vectors(2, (sy_node *[]){s->samples, places}, sy_dims(rows));
  sy_indexing indexing = {SY_INTS(1), SY_INTS(0, 2), SY_INTS(0, 2), 1};
  return sy_widen(sy_gather(s->input, vectors, &indexing, SY_INTS(1, s->channels, 1)));
}

// Returns a matrix with the points along `dim`.
static sy_node *corner_values(const sampler *s, int corner) {
  sy_node *rows = corner_rows(s, corner), *values = take_rows(s, rows);
  return sy_select(for_each_channel(s, sy_is(rows, SY_GE, 0), values), values, sy_like(values, 0));
}

static sy_node *accumulated(sy_node *sum, sy_node *term) { return sum ? sy_add(sum, term) : term; }

static sy_list output_sizes(const sy_arg *a) {
  sy_list sizes = sy_list_of((sy_ints){2, a[INPUT].tensor.sizes});
  sy_extend(&sizes, a[GRID].tensor.rank - 2, a[GRID].tensor.sizes + 1);
  return sizes;
}

static sy_node *sample(sampler *s, const sy_arg *a) {
  find_all_taps(s, a);
  if (s->input->type.rank == 2) {
    sy_taps taps = taps_of_corners(s);
    return sy_convert(sy_taps_apply(s->input, s->dim, &taps), sy_dtype_of(&a[INPUT]));
  }
  sy_node *y = NULL;
  for (int corner = 0; corner < s->ncorners; corner++) {
    sy_node *values = corner_values(s, corner);
    y = accumulated(y, sy_mul(values, for_each_channel(s, corner_weight(s, corner, -1), values)));
  }
  return sy_convert(y, sy_dtype_of(&a[INPUT]));
}

// A plugin may hold all the corners in memory at once, each with its rows and weights, so a large grid is sampled one
// block at a time.
static sy_node *sample_in_blocks(sampler *s, const sy_arg *a) {
  enum { BLOCK_ELEMENTS = 1 << 22 };
  int64_t points = s->batch * s->points_each, rows = sy_max64(BLOCK_ELEMENTS / (s->ncorners * (s->channels + 2)), 1);
  if (points <= rows || points > INT32_MAX || s->ncorners == 1 || s->channels == 0) return sample(s, a);
  sy_blocks blocks = sy_blocks_begin(s->input->func, points, sy_ceil_div(points, sy_ceil_div(points, rows)));
  s->input = sy_loop_carry(&blocks.loop, s->input);
  s->coordinates = sy_blocks_take(&blocks, s->coordinates, 0);
  s->samples = sy_blocks_take(&blocks, s->samples, 0);
  sy_node *y = sy_blocks_put(&blocks, sample(s, a), s->dim);
  sy_loop_end(&blocks.loop);
  return sy_loop_result(&blocks.loop, y);
}

static void lower_sample(sy_lowering *l, const sy_arg *a) {
  sampler s = {0};
  read_sampler(l, a, &s);
  if (!s.input || sy_failed(l)) return;
  sy_list sizes = output_sizes(a);
  sy_yield(l, from_matrix(sample_in_blocks(&s, a), s.dim, SY_VIEW(sizes)));
}

static void lower_sample_backward(sy_lowering *l, const sy_arg *args) {
  const sy_arg *a = args + 1;
  sampler s = {0};
  read_sampler(l, a, &s);
  if (!s.input || sy_failed(l)) return;
  find_all_taps(&s, a);
  sy_list sizes = output_sizes(a);
  sy_dtype dtype = sy_dtype_of(&a[INPUT]), wide = sy_compute_dtype(dtype);
  sy_node *gradient = as_matrix(sy_convert(sy_read_gradient(l, &args[0], SY_VIEW(sizes)), wide), s.dim);
  sy_node *to_grid[MAX_AXES] = {NULL};
  for (int corner = 0; corner < s.ncorners; corner++) {
    sy_node *pull = sy_reduce_by(SY_OP_ADD, sy_mul(corner_values(&s, corner), gradient), SY_INTS(1 - s.dim));
    for (int d = 0, listed = s.naxes - 1; d < s.naxes; d++, listed--) {
      to_grid[listed] = accumulated(to_grid[listed], sy_unsqueeze(sy_mul(pull, corner_weight(&s, corner, d)), 1));
    }
  }
  sy_taps taps = taps_of_corners(&s);
  sy_node *to_input = sy_convert(sy_taps_apply_transposed(gradient, s.dim, &taps), dtype);
  sy_yield(l, a[ALIGN_CORNERS + 1].ints[0] ? from_matrix(to_input, s.dim, sy_sizes_of(&a[INPUT])) : NULL);
  sy_yield(l, sy_reshape(sy_convert(sy_concatenate(s.naxes, to_grid, 1), dtype), sy_sizes_of(&a[GRID])));
}

const sy_aten_op sy_grid_sample_ops[] = {
    {"grid_sampler_2d", "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners",
     lower_sample, .variant = 2},
    {"grid_sampler_3d", "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners",
     lower_sample, .variant = 3},
    {"grid_sampler_2d_backward",
     "Tensor grad_output, Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners, "
     "bool[] output_mask -> (Tensor, Tensor)",
     lower_sample_backward, .variant = 2},
    {"grid_sampler_3d_backward",
     "Tensor grad_output, Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners, "
     "bool[] output_mask -> (Tensor, Tensor)",
     lower_sample_backward, .variant = 3},
    {0},
};

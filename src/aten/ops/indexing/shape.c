// Ops that rearrange elements into a new tensor: padding, repeating, rolling, flipping, triangles.
#include "aten/ops/common/tables.h"
#include "aten/ops/indexing/concatenate.h"
#include "aten/program/lowering.h"
#include "ir/algorithms/nodes.h"

// PyTorch lists padding from the last dimension backwards, low before high.
static void read_padding(sy_lowering *l, const sy_arg *a, sy_list *low, sy_list *high) {
  sy_ints sizes = sy_sizes_of(&a[0]), pads = sy_ints_of(&a[1]);
  *low = *high = sy_repeated(sizes.n, 0);
  SY_EXPECT(l, pads.n % 2 == 0 && pads.n / 2 <= sizes.n, "cannot pad a tensor of size %s by %s", sy_show(sizes).text,
            sy_show(pads).text);
  for (int i = 0, dim = low->n - 1; i < pads.n && dim >= 0; i += 2, dim--) {
    low->v[dim] = pads.v[i];
    high->v[dim] = pads.v[i + 1];
    SY_EXPECT(l, sizes.v[dim] + sy_min64(pads.v[i], 0) + sy_min64(pads.v[i + 1], 0) >= 0,
              "padding a tensor of size %s by %s removes more than there is", sy_show(sizes).text, sy_show(pads).text);
  }
}

static void lower_constant_pad(sy_lowering *l, const sy_arg *a) {
  sy_list low, high;
  read_padding(l, a, &low, &high);
  sy_node *x = sy_read(l, &a[0]), *value = sy_read_as(l, &a[2], x->type.dtype);
  sy_yield_formatted(l, sy_pad(x, value, SY_VIEW(low), SY_VIEW(high), SY_NO_INTS), sy_is_channels_last(&a[0].tensor));
}

enum { REPLICATE, REFLECT };

// Returns the `count` elements of padding that go before x along `dim`, or after it.
static sy_node *border(sy_node *x, int dim, int64_t count, bool after, bool reflect) {
  int64_t size = x->type.dims[dim];
  if (reflect) return sy_reverse(sy_slice_along(x, dim, after ? size - 1 - count : 1, count), SY_INTS(dim));
  return sy_repeat_each(sy_slice_along(x, dim, after ? size - 1 : 0, 1), dim, count);
}

typedef struct edge_padding {
  sy_list low, high;
  bool reflect;
} edge_padding;

// Pads the first `dims` dimensions. The borders along the last of them are cut from x and padded by themselves, so that
// no array is read again after it has been padded, and each part can be written straight into the result.
static sy_node *pad_edges(sy_node *x, const edge_padding *p, int dims) {
  if (dims == 0) return x;
  const int dim = dims - 1;
  const int64_t before = sy_max64(p->low.v[dim], 0), after = sy_max64(p->high.v[dim], 0);
  sy_node *y = pad_edges(x, p, dim);
  if (before || after) {
    sy_node *parts[] = {pad_edges(border(x, dim, before, false, p->reflect), p, dim), y,
                        pad_edges(border(x, dim, after, true, p->reflect), p, dim)};
    y = sy_concatenate(3, parts, dim);
  }
  return sy_slice_along(y, dim, before - p->low.v[dim], x->type.dims[dim] + p->low.v[dim] + p->high.v[dim]);
}

static void lower_edge_pad(sy_lowering *l, const sy_arg *a) {
  enum { MOST_PADDED_DIMS = 3 };
  edge_padding p = {.reflect = sy_current_op(l)->variant == REFLECT};
  read_padding(l, a, &p.low, &p.high);
  SY_EXPECT(l, a[1].count <= 2 * MOST_PADDED_DIMS, "at most three dimensions can be padded");
  sy_node *x = sy_read(l, &a[0]);
  for (int dim = 0; dim < p.low.n && !sy_failed(l); dim++) {
    const int64_t widest = sy_max64(p.low.v[dim], p.high.v[dim]);
    SY_EXPECT(l, widest <= 0 || x->type.dims[dim] > (p.reflect ? widest : 0),
              "Padding size should be less than the corresponding input dimension");
  }
  if (!sy_failed(l)) sy_yield_formatted(l, pad_edges(x, &p, p.low.n), sy_is_channels_last(&a[0].tensor));
}

static void lower_repeat(sy_lowering *l, const sy_arg *a) {
  sy_ints sizes = sy_sizes_of(&a[0]), times = sy_ints_of(&a[1]);
  SY_EXPECT(l, times.n >= sizes.n && times.n <= SY_MAX_TENSOR_RANK,
            "Number of dimensions of repeat dims can not be smaller than number of dimensions of tensor");
  sy_list apart = {0}, kept = {0}, joined = {0}, moving = {0};
  for (int d = 0; d < times.n; d++) {
    int64_t size = d < times.n - sizes.n ? 1 : sizes.v[d - (times.n - sizes.n)];
    SY_EXPECT(l, times.v[d] >= 0, "Repeats cannot be negative, found %" PRId64 " at index %d", times.v[d], d);
    sy_push(&joined, size * times.v[d]);
    if (times.v[d] != 1) sy_push(&apart, times.v[d]);
    if (size == 1) continue;
    sy_push(&kept, apart.n);
    sy_push(&apart, size);
    sy_push(&moving, size);
  }
  sy_node *x = sy_reshape(sy_read(l, &a[0]), SY_VIEW(moving));
  sy_yield(l, sy_reshape(sy_broadcast(x, SY_VIEW(apart), SY_VIEW(kept)), SY_VIEW(joined)));
}

static void lower_flip(sy_lowering *l, const sy_arg *a) {
  sy_list dims = sy_wrap_dims(l, sy_ints_of(&a[1]), sy_sizes_of(&a[0]).n);
  sy_yield_like(l, sy_reverse(sy_read(l, &a[0]), SY_VIEW(dims)), &a[0]);
}

static void lower_roll(sy_lowering *l, const sy_arg *a) {
  sy_ints shifts = sy_ints_of(&a[1]), dims = sy_ints_of(&a[2]);
  SY_EXPECT(l, shifts.n == (dims.n ? dims.n : 1), "shifts and dimensions must align. shifts: %d, dims: %d", shifts.n,
            dims.n);
  SY_EXPECT_OR(SY_OUT_OF_RANGE, l, dims.n == 0 || sy_sizes_of(&a[0]).n > 0,
               "a dimension is specified, but the tensor has none");
  sy_node *x = sy_read(l, &a[0]);
  if (dims.n == 0) x = sy_flatten(x);
  for (int i = 0; i < shifts.n; i++) {
    int dim = dims.n ? sy_wrap_dim(l, dims.v[i], x->type.rank) : 0;
    int64_t size = x->type.dims[dim], moved = size > 0 ? (shifts.v[i] % size + size) % size : 0;
    if (moved)
      x = sy_concatenate(
          2, (sy_node *[]){sy_slice_along(x, dim, size - moved, moved), sy_slice_along(x, dim, 0, size - moved)}, dim);
  }
  sy_yield(l, sy_reshape(x, sy_sizes_of(&a[0])));
}

// `variant` says how column minus row compares with the diagonal where elements are kept.
static void lower_triangle(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_read(l, &a[0]);
  int rank = x->type.rank;
  SY_EXPECT(l, rank >= 2, "input tensor must have at least 2 dimensions");
  sy_dtype index = sy_index_dtype(sy_max64(x->type.dims[rank - 2], x->type.dims[rank - 1]));
  sy_node *distance =
      sy_sub(sy_iota(x->func, index, sy_dims(x), rank - 1), sy_iota(x->func, index, sy_dims(x), rank - 2));
  sy_yield(l,
           sy_select(sy_is(distance, (sy_direction)sy_current_op(l)->variant, (double)a[1].integer), x, sy_like(x, 0)));
}

const sy_aten_op sy_shape_ops[] = {
    {"cat", "Tensor[] tensors, int dim", .lower = sy_lower_cat},
    {"stack", "Tensor[] tensors, int dim", .lower = sy_lower_stack},
    {"constant_pad_nd", "Tensor self, int[] pad, fill Scalar value", .lower = lower_constant_pad},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", "Tensor self, int[] padding", lower_edge_pad,
     .variant = REFLECT},
    {"replication_pad1d replication_pad2d replication_pad3d", "Tensor self, int[] padding", lower_edge_pad,
     .variant = REPLICATE},
    {"repeat", "Tensor self, int[] repeats", .lower = lower_repeat},
    {"flip", "Tensor self, int[] dims", .lower = lower_flip},
    {"roll", "Tensor self, int[] shifts, int[] dims", .lower = lower_roll},
    {"tril", "Tensor self, int diagonal", lower_triangle, .variant = SY_LE},
    {"triu", "Tensor self, int diagonal", lower_triangle, .variant = SY_GE},
    {0},
};

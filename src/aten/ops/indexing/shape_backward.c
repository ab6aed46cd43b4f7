// The gradients of ops that only pick or repeat elements: slices, and padding at the edges.
#include "aten/ops/common/floats.h"
#include "aten/ops/common/tables.h"
#include "ir/algorithms/nodes.h"

static int64_t bound(int64_t index, int64_t size) {
  return sy_min64(sy_max64(index < 0 ? index + size : index, 0), size);
}

static void lower_slice(sy_lowering *l, const sy_arg *a) {
  sy_ints sizes = sy_ints_of(&a[1]);
  int64_t step = a[5].integer;
  SY_EXPECT(l, sizes.n > 0 && sizes.n <= SY_MAX_TENSOR_RANK && step > 0,
            "cannot slice a tensor of size %s in steps of %" PRId64, sy_show(sizes).text, step);
  int dim = sy_wrap_dim(l, a[2].integer, sizes.n);
  int64_t start = bound(a[3].integer, sizes.v[dim]), end = bound(a[4].integer, sizes.v[dim]);
  sy_list part = sy_list_of(sizes);
  int64_t count = part.v[dim] = end > start ? (end - start - 1) / step + 1 : 0,
          span = count ? (count - 1) * step + 1 : 0;
  sy_node *gradient = sy_expand_checked(l, sy_read(l, &a[0]), SY_VIEW(part));
  sy_yield(l, sy_pad_along(gradient, dim, start, sizes.v[dim] - start - span, count > 1 ? step - 1 : 0));
}

// The arguments are the gradient, the input and the padding, from the last dimension backwards.
static void lower_edge_pad(sy_lowering *l, const sy_arg *a) {
  bool reflect = sy_current_op(l)->variant;
  sy_ints sizes = sy_sizes_of(&a[1]), pads = sy_ints_of(&a[2]);
  SY_EXPECT(l, pads.n % 2 == 0 && pads.n / 2 <= sizes.n, "cannot pad a tensor of size %s by %s", sy_show(sizes).text,
            sy_show(pads).text);
  sy_list padded = sy_list_of(sizes);
  for (int i = 0, dim = padded.n - 1; i < pads.n && dim >= 0; i += 2, dim--) padded.v[dim] += pads.v[i] + pads.v[i + 1];
  sy_node *x = sy_read_gradient(l, &a[0], SY_VIEW(padded));
  for (int i = 0, dim = sizes.n - 1; i < pads.n && dim >= 0 && dim < SY_MAX_RANK && !sy_failed(l); i += 2, dim--) {
    int64_t size = sizes.v[dim], counts[] = {sy_max64(pads.v[i], 0), sy_max64(pads.v[i + 1], 0)};
    sy_node *whole = sy_pad_along(x, dim, counts[0] - pads.v[i], counts[1] - pads.v[i + 1], 0);
    x = sy_slice_along(whole, dim, counts[0], size);
    for (int after = 0; after < 2; after++) {
      if (counts[after] == 0) continue;
      sy_node *border = sy_slice_along(whole, dim, after ? counts[0] + size : 0, counts[after]);
      border =
          reflect ? sy_reverse(border, SY_INTS(dim)) : sy_unsqueeze(sy_reduce_by(SY_OP_ADD, border, SY_INTS(dim)), dim);
      int64_t near = reflect, far = size - near - border->type.dims[dim];
      x = sy_add(x, sy_pad_along(border, dim, after ? far : near, after ? near : far, 0));
    }
  }
  sy_yield_formatted(l, sy_convert(x, sy_dtype_of(&a[1])), sy_is_channels_last(&a[1].tensor));
}

const sy_aten_op sy_shape_backward_ops[] = {
    {"slice_backward", "Tensor grad_output, int[] input_sizes, int dim, int start, int end, int step",
     .lower = lower_slice},
    {"reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward",
     "Tensor grad_output, Tensor self, int[] padding", lower_edge_pad, .variant = true},
    {"replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
     "Tensor grad_output, Tensor self, int[] padding", lower_edge_pad, .variant = false},
    {0},
};

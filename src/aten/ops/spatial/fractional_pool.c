// Max pooling over windows whose starts are drawn from given samples. A row's `variant` counts the pooled dimensions.
#include "aten/ops/common/indices.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/spatial/sliding_window.h"
#include "aten/ops/spatial/taps.h"
#include "aten/ops/spatial/window.h"
#include "aten/program/promote.h"

// Returns where each window starts, as [planes, outputs], given a column of samples. The last window ends with the
// input. PyTorch rounds each step to `dtype`.
static sy_node *window_starts(sy_node *samples, sy_dtype dtype, int64_t room, int64_t outputs, sy_dtype index) {
  sy_ints sizes = SY_INTS(samples->type.dims[0], outputs);
  sy_node *shift = sy_expand(samples, sizes), *place = sy_iota(samples->func, index, sizes, 1);
  sy_node *pace = sy_round_to(sy_like(shift, (double)room / (double)sy_max64(outputs - 1, 1)), dtype);
  sy_node *at = sy_round_to(sy_add(sy_convert(place, shift->type.dtype), shift), dtype);
  sy_node *start = sy_sub(sy_convert(sy_round_to(sy_mul(at, pace), dtype), index),
                          sy_convert(sy_round_to(sy_mul(shift, pace), dtype), index));
  return sy_select(sy_is(place, SY_LT, (double)outputs - 1), sy_clip(start, 0, (double)room), sy_like_int(start, room));
}

// x is [planes, ...]. Returns the flat index in its plane of each element of each window, as [planes, windows *
// elements].
static sy_node *window_places(const sy_node *x, sy_node *const *starts, sy_ints kernel) {
  sy_list sizes = sy_repeated(1, x->type.dims[0]);
  for (int d = 0; d < kernel.n; d++) sy_push(&sizes, starts[d]->type.dims[1]);
  sy_extend(&sizes, kernel.n, kernel.v);
  sy_node *places = NULL;
  for (int d = 0; d < kernel.n; d++) {
    sy_node *at = sy_add(sy_broadcast(starts[d], SY_VIEW(sizes), SY_INTS(0, 1 + d)),
                         sy_iota(x->func, starts[d]->type.dtype, SY_VIEW(sizes), 1 + kernel.n + d));
    places = places ? sy_add(sy_times(places, (double)x->type.dims[1 + d]), at) : at;
  }
  return sy_reshape(places, SY_INTS(sizes.v[0], sy_product(sizes.n - 1, sizes.v + 1)));
}

static sy_node *take_from_planes(sy_node *x, sy_node *places) {
  return sy_take_along(sy_reshape(x, SY_INTS(x->type.dims[0], sy_product(x->type.rank - 1, x->type.dims + 1))), 1,
                       places);
}

static sy_indexed_values maxima_of_drawn(sy_node *x, sy_node *const *starts, sy_ints kernel) {
  sy_node *places = window_places(x, starts, kernel);
  int64_t elements = sy_product(kernel.n, kernel.v);
  sy_indexed_values windows = {sy_split_runs(take_from_planes(x, places), 1, elements),
                               sy_split_runs(places, 1, elements)};
  return sy_maxima_along(windows, 2);
}

// Where windows overlap, it is cheaper to find the maximum of every possible one, and then to pick.
static sy_indexed_values maxima_of_all(sy_node *x, sy_node *const *starts, sy_ints kernel) {
  sy_indexed_values all = sy_numbered(x, 1);
  for (int d = kernel.n - 1; d >= 0; d--) {
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a kernel has two or three dimensions
    all = sy_sliding_maxima(all, 1 + d, (sy_sliding){kernel.v[d], 1, 1, 0, x->type.dims[1 + d] - kernel.v[d] + 1});
  }
  const sy_list ones = sy_repeated(kernel.n, 1);
  sy_node *places = window_places(all.values, starts, (sy_ints){kernel.n, ones.v});
  return (sy_indexed_values){take_from_planes(all.values, places), take_from_planes(all.indices, places)};
}

static void lower_fractional_pool(sy_lowering *l, const sy_arg *a) {
  int count = sy_current_op(l)->variant;
  sy_ints input = sy_sizes_of(&a[0]), given = sy_sizes_of(&a[3]);
  int first = input.n - count;
  sy_dtype dtype = sy_dtype_of(&a[0]);
  SY_EXPECT(l, first == 1 || first == 2, "expected a %d-D or %d-D input, but got %d-D", count + 1, count + 2, input.n);
  SY_EXPECT(l, sy_is_float(dtype) && sy_dtype_of(&a[3]) == dtype,
            "the input and the samples must be floats of one dtype");
  int64_t planes = sy_product(first, input.v), area = sy_product(count, input.v + first);
  SY_EXPECT(
      l, given.n == 3 && given.v[0] * given.v[1] >= planes && given.v[1] == input.v[first - 1] && given.v[2] == count,
      "samples of size %s do not fit an input of size %s", sy_show(given).text, sy_show(input).text);
  sy_list kernel = sy_per_dimension(l, &a[1], count, 1, "kernel_size");
  sy_list outputs = sy_per_dimension(l, &a[2], count, 1, "output_size"), by_plane = sy_repeated(1, planes);
  sy_extend(&by_plane, count, input.v + first);
  sy_node *samples =
      sy_slice_along(sy_reshape(sy_read_wide(l, &a[3]), SY_INTS(given.v[0] * given.v[1], count)), 0, 0, planes);
  sy_node *x = sy_reshape(sy_read_wide(l, &a[0]), SY_VIEW(by_plane)), *starts[SY_MAX_RANK];
  for (int d = 0; d < count; d++) {
    int64_t room = input.v[first + d] - kernel.v[d];
    SY_EXPECT(l, outputs.v[d] - 1 <= room, "the kernel and the output are too large for an input of size %s",
              sy_show(input).text);
    starts[d] = window_starts(sy_slice_along(samples, 1, count == 2 ? 1 - d : d, 1), dtype, room, outputs.v[d],
                              sy_index_dtype(area + 1));
  }
  if (sy_failed(l)) return;
  double reads = (double)sy_product(count, outputs.v) * (double)sy_product(count, kernel.v);
  sy_indexed_values best =
      (reads <= (double)area ? maxima_of_drawn : maxima_of_all)(x, starts, (sy_ints){count, kernel.v});
  sy_list sizes = sy_list_of((sy_ints){first, input.v});
  sy_extend(&sizes, count, outputs.v);
  sy_yield(l, sy_reshape(sy_convert(best.values, dtype), SY_VIEW(sizes)));
  sy_yield(l, sy_reshape(sy_convert(best.indices, SY_I64), SY_VIEW(sizes)));
}

const sy_aten_op sy_fractional_pool_ops[] = {
    {"fractional_max_pool2d",
     "Tensor self, int[] kernel_size, int[] output_size, Tensor random_samples -> (Tensor, Tensor)",
     lower_fractional_pool, .variant = 2},
    {"fractional_max_pool3d",
     "Tensor self, int[] kernel_size, int[] output_size, Tensor random_samples -> (Tensor, Tensor)",
     lower_fractional_pool, .variant = 3},
    {0},
};

#include "aten/ops/indexing/concatenate.h"

#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

// For compatibility with old programs, PyTorch's cat skips a tensor of size [0] whatever the rank of the others.
static bool is_placeholder(const sy_arg *part) { return sy_ints_equal(sy_sizes_of(part), SY_INTS(0)); }

// Concatenates in groups, and overwrites `parts`. The groups have equal sizes, because XLA would fuse the operands of a
// short last group into one kernel.
static sy_node *concatenate(int count, sy_node **parts, int dim) {
  while (count > SY_MAX_JOINED) {
    int groups = (int)sy_ceil_div(count, SY_MAX_JOINED);
    for (int64_t i = 0; i < groups; i++) {
      int64_t first = i * count / groups;
      parts[i] = sy_concatenate((int)((i + 1) * count / groups - first), parts + first, dim);
    }
    count = groups;
  }
  return sy_concatenate(count, parts, dim);
}

static void lower_join(sy_lowering *l, const sy_arg *a, bool stack) {
  bool channels_last = !stack;
  const sy_arg *items = sy_items(l, &a[0]);
  SY_EXPECT(l, a[0].count > 0, "expected a non-empty list of Tensors");
  sy_dtype dtype = sy_dtype_of(&items[0]);
  for (int i = 0; i < a[0].count; i++) dtype = sy_promote(l, dtype, sy_dtype_of(&items[i]));
  sy_node **parts = (sy_node **)sy_lowering_zalloc(l, a[0].count, sizeof(sy_node *));
  int count = 0, dim = 0;
  for (int i = 0; i < a[0].count && !sy_failed(l); i++) {
    SY_EXPECT(l, items[i].kind == SY_ARG_TENSOR,
              "Expected all tensors to be on the same device, but tensor %d is on the cpu", i);
    channels_last = channels_last && sy_is_channels_last(&items[i].tensor);
    if (!stack && is_placeholder(&items[i])) continue;
    sy_node *part = sy_read_as(l, &items[i], dtype);
    SY_EXPECT(l, stack || part->type.rank > 0, "zero-dimensional tensor (at position %d) cannot be concatenated", i);
    if (count == 0) dim = sy_wrap_dim(l, a[1].integer, part->type.rank + stack);
    if (stack && dim <= part->type.rank) part = sy_unsqueeze(part, dim);
    sy_type expected = count ? parts[0]->type : part->type;
    expected.dims[dim] = part->type.dims[dim];
    SY_EXPECT(l, sy_same_dims(&expected, &part->type),
              "Sizes of tensors must match except in dimension %d, but tensor %d has size %s", dim, i,
              sy_show(sy_sizes_of(&items[i])).text);
    parts[count++] = part;
  }
  if (sy_failed(l)) return;
  if (count == 0) parts[count++] = sy_read_as(l, &items[0], dtype);
  // The parts are joined in the result's order in memory, so that no transpose follows.
  sy_list order = sy_format_order(parts[0]->type.rank, channels_last), places = sy_inverse(SY_VIEW(order));
  for (int i = 0; i < count; i++) parts[i] = sy_permute(parts[i], SY_VIEW(order));
  sy_yield_formatted(l, sy_permute(concatenate(count, parts, (int)places.v[dim]), SY_VIEW(places)), channels_last);
}

void sy_lower_cat(sy_lowering *l, const sy_arg *a) { lower_join(l, a, false); }

void sy_lower_stack(sy_lowering *l, const sy_arg *a) { lower_join(l, a, true); }

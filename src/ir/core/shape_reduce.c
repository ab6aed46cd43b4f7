// Shape rules of the ops that combine elements: reductions, sorting, products and convolutions.
#include <stdlib.h>

#include "ir/core/shape.h"

// Each of the first `count` operands gives a result.
static sy_error *check_inputs(sy_node *node, int count) {
  SY_NEED(count <= SY_MAX_RESULTS, "there are more than %d inputs", SY_MAX_RESULTS);
  for (int i = 1; i < count; i++) SY_NEED(sy_same_dims(&node->args[i]->type, &node->type), "the inputs differ in size");
  SY_NEED(node->body->nparams == 2 * count, "the body must take %d scalars", 2 * count);
  node->nresults = count;
  return NULL;
}

sy_error *sy_need_combiner(sy_node *node, int count) {
  const sy_func *body = node->body;
  SY_TRY(check_inputs(node, count));
  SY_NEED(body->nresults == count, "the body must have one result for each input");
  for (int i = 0; i < count; i++) {
    sy_dtype dtype = node->args[i]->type.dtype;
    SY_NEED(sy_is_scalar(body->params[i], dtype) && sy_is_scalar(body->params[count + i], dtype) &&
                sy_is_scalar(body->results[i], dtype),
            "the body must combine scalars of %s for input %d", sy_dtypes[dtype].name, i);
  }
  return NULL;
}

static sy_error *check_reduction(sy_node *node) {
  int count = node->nargs / 2;
  SY_NEED(node->nargs % 2 == 0, "each input needs an initial value");
  for (int i = 0; i < count; i++) {
    SY_NEED(sy_is_scalar(node->args[count + i], node->args[i]->type.dtype),
            "initial value %d must be a scalar of its input's type", i);
  }
  return sy_need_combiner(node, count);
}

sy_error *sy_rule_reduce(sy_draft *draft) {
  sy_node *node = &draft->node;
  sy_dim_set reduced = 0;
  SY_TRY(check_reduction(node));
  SY_TRY(sy_take_dims(node->attrs[SY_DIMS], node->type.rank, &reduced, "dimensions"));
  node->type.rank = 0;
  return sy_append_dims(&node->type, &node->args[0]->type, reduced);
}

// Replaces the sizes of `space` by the number of places that a window of `sizes` takes along each.
static sy_error *slide_window(sy_node *node, sy_type *space, const int64_t *sizes) {
  sy_ints *attrs = node->attrs;
  SY_TRY(sy_fill_list(&attrs[SY_WINDOW_STRIDES], space->rank, 1, "strides"));
  SY_TRY(sy_fill_list(&attrs[SY_WINDOW_PADDING], 2 * space->rank, 0, "padding"));
  SY_TRY(sy_fill_list(&attrs[SY_WINDOW_BASE_DILATIONS], space->rank, 1, "base dilations"));
  SY_TRY(sy_fill_list(&attrs[SY_WINDOW_DILATIONS], space->rank, 1, "dilations"));
  sy_type reach = *space; // bounds every position that a kernel may work out
  const int64_t *padding = attrs[SY_WINDOW_PADDING].v;
  for (int i = 0; i < space->rank; i++, padding += 2) {
    int64_t stride = attrs[SY_WINDOW_STRIDES].v[i], base = attrs[SY_WINDOW_BASE_DILATIONS].v[i];
    int64_t dilation = attrs[SY_WINDOW_DILATIONS].v[i];
    SY_NEED(stride > 0 && base > 0 && dilation > 0, "strides and dilations must be positive");
    SY_NEED(sizes[i] > 0, "the window must not be empty");
    int64_t input = sy_dilated(space->dims[i], base), window = sy_dilated(sizes[i], dilation);
    int64_t padded = padding[0] + input + padding[1];
    space->dims[i] = window > padded ? 0 : (padded - window) / stride + 1;
    reach.dims[i] = sy_max64(llabs(padding[0]) + input + llabs(padding[1]),
                             sy_max64(window, sy_max64(stride, sy_max64(base, dilation))));
  }
  return sy_type_check(&reach);
}

sy_error *sy_rule_reduce_window(sy_draft *draft) {
  sy_node *node = &draft->node;
  SY_TRY(check_reduction(node));
  SY_TRY(sy_need_length(node->attrs[SY_WINDOW_SIZES], node->type.rank, "window sizes"));
  return slide_window(node, &node->type, node->attrs[SY_WINDOW_SIZES].v);
}

// A dimension that counts from the end becomes one that counts from the start.
sy_error *sy_rule_sort(sy_draft *draft) {
  sy_node *node = &draft->node;
  const sy_func *body = node->body;
  SY_TRY(check_inputs(node, node->nargs));
  for (int i = 0; i < body->nparams; i++) {
    SY_NEED(sy_is_scalar(body->params[i], node->args[i / 2]->type.dtype),
            "the comparator must take two scalars of each input in turn");
  }
  SY_NEED(body->nresults == 1 && sy_is_scalar(body->results[0], SY_BOOL), "the comparator must return one bool");
  int64_t dim = sy_attr(node, SY_DIM);
  draft->scratch[0] = dim < 0 ? dim + node->type.rank : dim;
  node->attrs[SY_DIM].v = draft->scratch;
  return sy_need_dim(draft->scratch[0], node->type.rank);
}

// Checks the left operand's dimensions at `place` against the right one's, which follow them.
static sy_error *pair_dims(const sy_node *node, int place, sy_dim_set taken[2], const char *what) {
  const sy_type *lhs = &node->args[0]->type, *rhs = &node->args[1]->type;
  sy_ints left = node->attrs[place], right = node->attrs[place + 1];
  SY_TRY(sy_need_length(right, left.n, what));
  SY_TRY(sy_take_dims(left, lhs->rank, &taken[0], what));
  SY_TRY(sy_take_dims(right, rhs->rank, &taken[1], what));
  for (int i = 0; i < left.n; i++) {
    int64_t a = lhs->dims[left.v[i]], b = rhs->dims[right.v[i]];
    SY_NEED(a == b, "%s: sizes %" PRId64 " and %" PRId64 " differ", what, a, b);
  }
  return NULL;
}

sy_error *sy_rule_dot(sy_draft *draft) {
  sy_node *node = &draft->node;
  const sy_type *lhs = &node->args[0]->type, *rhs = &node->args[1]->type;
  SY_NEED(lhs->dtype == rhs->dtype, "the operands differ in element type");
  sy_dim_set taken[2] = {0, 0};
  SY_TRY(pair_dims(node, SY_DOT_LHS_BATCH, taken, "batch dimensions"));
  SY_TRY(pair_dims(node, SY_DOT_LHS_CONTRACT, taken, "contracting dimensions"));
  sy_ints batch = node->attrs[SY_DOT_LHS_BATCH];
  node->type.rank = batch.n;
  for (int i = 0; i < batch.n; i++) node->type.dims[i] = lhs->dims[batch.v[i]];
  SY_TRY(sy_append_dims(&node->type, lhs, taken[0]));
  return sy_append_dims(&node->type, rhs, taken[1]);
}

static sy_error *check_groups(const sy_node *node, int64_t batch, int64_t features, const int64_t kernel[2]) {
  int64_t groups = sy_attr(node, SY_CONV_FEATURE_GROUPS), batch_groups = sy_attr(node, SY_CONV_BATCH_GROUPS);
  SY_NEED(groups > 0 && batch_groups > 0, "group counts must be positive");
  SY_NEED(groups == 1 || batch_groups == 1, "features and batches cannot both be grouped");
  SY_NEED(batch % batch_groups == 0 && features % groups == 0 && kernel[0] % (groups * batch_groups) == 0,
          "the sizes do not divide into %" PRId64 " groups", groups * batch_groups);
  SY_NEED(kernel[1] == features / groups, "the kernel takes %" PRId64 " features, but a group has %" PRId64, kernel[1],
          features / groups);
  return NULL;
}

sy_error *sy_rule_convolution(sy_draft *draft) {
  sy_node *node = &draft->node;
  const sy_type *input = &node->args[0]->type, *kernel = &node->args[1]->type;
  int rank = input->rank;
  SY_NEED(input->dtype == kernel->dtype, "the operands differ in element type");
  SY_NEED(rank >= 2 && kernel->rank == rank, "the operands must have one rank, of at least 2");
  for (int place = SY_CONV_INPUT_DIMS; place <= SY_CONV_OUTPUT_DIMS; place++) {
    SY_TRY(sy_need_length(node->attrs[place], rank, "dimension numbers"));
    SY_TRY(sy_take_dims(node->attrs[place], rank, &(sy_dim_set){0}, "dimension numbers"));
  }
  const int64_t *in = node->attrs[SY_CONV_INPUT_DIMS].v, *out = node->attrs[SY_CONV_OUTPUT_DIMS].v;
  int64_t filter[SY_MAX_RANK] = {0};
  sy_type space = {.dtype = input->dtype, .rank = rank - 2};
  for (int i = 0; i < rank; i++) filter[i] = kernel->dims[node->attrs[SY_CONV_KERNEL_DIMS].v[i]];
  for (int i = 2; i < rank; i++) space.dims[i - 2] = input->dims[in[i]];
  SY_TRY(check_groups(node, input->dims[in[0]], input->dims[in[1]], filter));
  SY_TRY(slide_window(node, &space, filter + 2));
  node->type.dims[out[0]] = input->dims[in[0]] / sy_attr(node, SY_CONV_BATCH_GROUPS);
  node->type.dims[out[1]] = filter[0];
  for (int i = 2; i < rank; i++) node->type.dims[out[i]] = space.dims[i - 2];
  return NULL;
}

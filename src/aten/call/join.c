#include "aten/call/join.h"

#include "aten/call/dense.h"
#include "aten/program/nodes.h"
#include "aten/program/promote.h"
#include "aten/tensor/cell.h"
#include "runtime/target/target.h"

// The most operands of one concatenation, and of a call that is run as one program.
enum { MOST_JOINED = 32, LONG_LIST = 2 * MOST_JOINED };

// For history's sake, cat passes over a tensor of size [0] whatever the rank of the others.
static bool is_placeholder(const sy_arg *part) { return sy_ints_equal(sy_sizes_of(part), SY_INTS(0)); }

// Overwrites `parts`. The groups are even, since XLA fuses the operands of a short concatenation into one kernel.
static sy_node *concatenate(int count, sy_node **parts, int dim) {
  while (count > MOST_JOINED) {
    int groups = (int)sy_ceil_div(count, MOST_JOINED);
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
  sy_node **parts = (sy_node **)sy_scratch(l, a[0].count, sizeof(sy_node *));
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
  // Joined in the order of storage, so that no transpose follows.
  sy_list order = sy_format_order(parts[0]->type.rank, channels_last), places = sy_inverse(SY_VIEW(order));
  for (int i = 0; i < count; i++) parts[i] = sy_permute(parts[i], SY_VIEW(order));
  sy_yield_formatted(l, sy_permute(concatenate(count, parts, (int)places.v[dim]), SY_VIEW(places)), channels_last);
}

void sy_lower_cat(sy_lowering *l, const sy_arg *a) { lower_join(l, a, false); }

void sy_lower_stack(sy_lowering *l, const sy_arg *a) { lower_join(l, a, true); }

bool sy_joins_in_groups(const sy_context *context, const sy_call *call) {
  if (call->op->lower != sy_lower_cat && call->op->lower != sy_lower_stack) return false;
  return call->args[0].count > LONG_LIST && !call->capture && !sy_device_is_host(context->device);
}

// The arguments of a group's program.
enum { TARGET, DIM, PARTS };

// A part that lacks the target's dimension is stacked.
static void lower_group(sy_lowering *l, const sy_arg *a) {
  const sy_arg *items = sy_items(l, &a[PARTS]);
  const sy_tensor *target = &a[TARGET].tensor;
  sy_node *parts[MOST_JOINED];
  for (int i = 0; i < a[PARTS].count; i++) {
    parts[i] = sy_read_as(l, &items[i], target->dtype);
    if (items[i].tensor.rank < target->rank) parts[i] = sy_unsqueeze(parts[i], (int)a[DIM].integer);
  }
  sy_write(l, &a[TARGET], sy_concatenate((int)a[PARTS].count, parts, (int)a[DIM].integer));
}

static sy_error *run_group(sy_context *context, const sy_arg *target, int dim, int count, const sy_arg *parts) {
  sy_arg args[PARTS + 1 + MOST_JOINED] = {
      *target, {.kind = SY_ARG_INT, .integer = dim}, {.kind = SY_ARG_LIST, .count = count, .first_item = PARTS + 1}};
  args[TARGET].written = true;
  memcpy(args + PARTS + 1, parts, (size_t)count * sizeof *parts);
  sy_call call = {.name = "join_group", .args = args, .ninputs = PARTS + 1, .nargs = PARTS + 1 + count};
  sy_results none;
  return sy_run_request(context, &(sy_request){.call = &call, .lower = lower_group}, SY_FIND_MOVABLE, &none);
}

// A new tensor that holds some of the parts.
typedef struct piece {
  sy_type type;
  int64_t strides[SY_MAX_RANK];
} piece;

static sy_error *join_parts(sy_context *context, const sy_arg *target, int dim, int count, const sy_arg *parts);

static sy_error *make_piece(sy_context *context, const sy_tensor *whole, int dim, int count, const sy_arg *parts,
                            piece *p, sy_arg *out) {
  p->type = sy_tensor_type(whole);
  p->type.dims[dim] = 0;
  for (int i = 0; i < count; i++)
    p->type.dims[dim] += parts[i].tensor.rank < whole->rank ? 1 : parts[i].tensor.sizes[dim];
  sy_cell *cell = NULL;
  SY_TRY(sy_cell_create(sy_type_bytes(&p->type), &cell));
  *out = (sy_arg){.kind = SY_ARG_TENSOR, .tensor = sy_dense_tensor(cell, &p->type, p->strides)};
  return join_parts(context, out, dim, count, parts);
}

// Every piece but the last holds a power of MOST_JOINED parts, so that lists of any length use the same programs.
static sy_error *join_parts(sy_context *context, const sy_arg *target, int dim, int count, const sy_arg *parts) {
  if (count <= MOST_JOINED) return run_group(context, target, dim, count, parts);
  int64_t each = MOST_JOINED;
  while (each * MOST_JOINED < count) each *= MOST_JOINED;
  piece pieces[MOST_JOINED];
  sy_arg made[MOST_JOINED] = {0};
  sy_error *error = NULL;
  int n = 0;
  for (int64_t first = 0; first < count && !error; first += each, n++) {
    error = make_piece(context, &target->tensor, dim, (int)sy_min64(each, count - first), parts + first, &pieces[n],
                       &made[n]);
  }
  if (!error) error = run_group(context, target, dim, n, made);
  while (n) sy_cell_release(made[--n].tensor.cell);
  return error;
}

// The call has been checked, so only the parts that have elements matter. They are moved to the front of its list.
static sy_error *join_into(sy_context *context, const sy_call *call, const sy_arg *target) {
  sy_arg *parts = call->args + call->args[0].first_item;
  int count = 0, dim = (int)call->args[1].integer;
  for (int i = 0; i < call->args[0].count; i++) {
    if (sy_numel(&parts[i].tensor) > 0) parts[count++] = parts[i];
  }
  return count ? join_parts(context, target, dim < 0 ? dim + target->tensor.rank : dim, count, parts) : NULL;
}

sy_error *sy_join_in_groups(sy_context *context, const sy_call *call, sy_results *out) {
  sy_recipe *signature = NULL;
  sy_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
  SY_TRY(sy_flush(context));
  SY_TRY(sy_find_recipe(context, &request, SY_FIND_SIGNATURE, &signature));
  SY_TRY(sy_prepare_results(signature, out));
  if (out->resize) return NULL;
  if (call->ntargets) return join_into(context, call, &call->args[call->first_target]);
  const sy_result *result = &out->items[0];
  sy_tensor target = {result->cell, result->sizes, result->strides, 0, result->rank, result->dtype};
  sy_error *error = join_into(context, call, &(sy_arg){.kind = SY_ARG_TENSOR, .tensor = target});
  if (error) sy_discard_results(out);
  return error;
}

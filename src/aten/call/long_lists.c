#include "aten/call/long_lists.h"

#include "aten/launch/launch.h"
#include "aten/ops/indexing/concatenate.h"
#include "aten/record/deferred.h"
#include "aten/tensor/cell.h"
#include "ir/algorithms/nodes.h"

enum { LONG_LIST = 2 * SY_MAX_JOINED }; // a list up to this length runs as one program

bool sy_joins_in_groups(const sy_context *context, const sy_call *call) {
  if (call->op->lower != sy_lower_cat && call->op->lower != sy_lower_stack) return false;
  return call->args[0].count > LONG_LIST && !call->capture && context->planned_for->groups_long_joins;
}

// The arguments of a group's program.
enum { TARGET, DIM, PARTS };

// A part that lacks the target's dimension is stacked.
static void lower_group(sy_lowering *l, const sy_arg *a) {
  const sy_arg *items = sy_items(l, &a[PARTS]);
  const sy_tensor *target = &a[TARGET].tensor;
  sy_node *parts[SY_MAX_JOINED];
  for (int i = 0; i < a[PARTS].count; i++) {
    parts[i] = sy_read_as(l, &items[i], target->dtype);
    if (items[i].tensor.rank < target->rank) parts[i] = sy_unsqueeze(parts[i], (int)a[DIM].integer);
  }
  sy_write_arg(l, &a[TARGET], sy_concatenate((int)a[PARTS].count, parts, (int)a[DIM].integer));
}

static sy_error *run_group(sy_context *context, const sy_arg *target, int dim, int count, const sy_arg *parts) {
  sy_arg args[PARTS + 1 + SY_MAX_JOINED] = {
      *target, {.kind = SY_ARG_INT, .integer = dim}, {.kind = SY_ARG_LIST, .count = count, .first_item = PARTS + 1}};
  args[TARGET].written = true;
  memcpy(args + PARTS + 1, parts, (size_t)count * sizeof *parts);
  sy_call call = {.name = "join_group", .args = args, .ninputs = PARTS + 1, .nargs = PARTS + 1 + count};
  sy_results none;
  return sy_run_request(context, &(sy_lower_request){.call = &call, .lower = lower_group}, SY_FIND_MOVABLE, &none);
}

// A piece is a temporary tensor that holds some of the parts.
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

// Every piece but the last holds a power of SY_MAX_JOINED parts, so that lists of any length use the same programs.
static sy_error *join_parts(sy_context *context, const sy_arg *target, int dim, int count, const sy_arg *parts) {
  if (count <= SY_MAX_JOINED) return run_group(context, target, dim, count, parts);
  int64_t each = SY_MAX_JOINED;
  while (each * SY_MAX_JOINED < count) each *= SY_MAX_JOINED;
  piece pieces[SY_MAX_JOINED];
  sy_arg made[SY_MAX_JOINED] = {0};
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
  sy_lower_request request = {.call = call, .lower = call->op->lower, .to_targets = true};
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

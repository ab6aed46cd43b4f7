#include "aten/call/collective.h"

#include "aten/program/lowering.h"
#include "aten/program/promote.h"
#include "ir/core/collective.h"
#include "ir/core/placement.h"
#include "ir/recipes/nodes.h"

// The indices of the arguments. A collective among processes has them all, and one among replicas has those before OUT.
enum { IN, KIND, REDUCTION, DIM, REPLICAS, COLUMNS, OUT, ROOT, WIDENS_ITSELF, DEVICES, LABEL, NARGS };

static const sy_func *combiner(const sy_node *x, sy_reduction reduction) {
  static const sy_op on_numbers[] = {SY_OP_ADD, SY_OP_ADD, SY_OP_MULTIPLY, SY_OP_MINIMUM, SY_OP_MAXIMUM};
  static const sy_op on_bools[] = {SY_OP_OR, SY_OP_OR, SY_OP_AND, SY_OP_AND, SY_OP_OR};
  return sy_combiner(x->func->module, (x->type.dtype == SY_BOOL ? on_bools : on_numbers)[reduction], x->type.dtype);
}

// A broadcast is built as the sum of the root's bits and the other ranks' zeros, so that a plugin needs no op for it.
static sy_node *broadcast(sy_node *x, sy_rows_of_replicas group, int64_t root) {
  static const sy_dtype words[] = {[1] = SY_U8, [2] = SY_U16, [4] = SY_U32, [8] = SY_U64};
  sy_dtype dtype = x->type.dtype;
  sy_node *bits = sy_is_float(dtype) ? sy_bitcast(x, words[sy_dtype_bytes(dtype)]) : x, *id = sy_replica_id(x->func);
  bits = sy_select(sy_compare(SY_EQ, id, sy_like_int(id, root)), bits, sy_like_int(bits, 0));
  bits = sy_all_reduce(bits, group, combiner(bits, SY_SUM));
  return sy_is_float(dtype) ? sy_bitcast(bits, dtype) : bits;
}

// Narrow floats are combined in f32 and rounded once, because a ring of chips would round them at every hop. They can
// travel narrow if there is only one hop, or if the plugin is known to widen them itself.
static sy_node *reduce(sy_node *x, bool scatters, sy_reduction reduction, sy_rows_of_replicas rows, int dim,
                       bool widens_itself) {
  sy_dtype dtype = x->type.dtype;
  bool rounds_again = reduction == SY_AVERAGE || (reduction <= SY_PRODUCT && rows.columns > 2 && !widens_itself);
  if (rounds_again && sy_is_float(dtype) && sy_dtype_bytes(dtype) < 4) x = sy_convert(x, SY_F32);
  const sy_func *body = combiner(x, reduction);
  x = scatters ? sy_reduce_scatter(x, rows, dim, body) : sy_all_reduce(x, rows, body);
  return sy_convert(reduction == SY_AVERAGE ? sy_div(x, sy_like_int(x, rows.columns)) : x, dtype);
}

static sy_node *build(sy_lowering *l, const sy_arg *a, sy_node *x, bool widens_itself) {
  sy_rows_of_replicas rows = {a[REPLICAS].count / sy_max64(1, a[COLUMNS].integer), a[COLUMNS].integer,
                              a[REPLICAS].ints};
  sy_reduction reduction = (sy_reduction)a[REDUCTION].integer;
  int dim = sy_wrap_dim(l, a[DIM].integer, x->type.rank);
  switch ((sy_collective_kind)a[KIND].integer) {
  case SY_ALL_REDUCE: return reduce(x, false, reduction, rows, dim, widens_itself);
  case SY_REDUCE_SCATTER: return reduce(x, true, reduction, rows, dim, widens_itself);
  case SY_ALL_GATHER: return sy_all_gather(sy_at_least_1d(x), rows, dim);
  case SY_ALL_TO_ALL: return sy_all_to_all(x, rows, dim, dim);
  case SY_BROADCAST: return broadcast(x, rows, a[ROOT].integer);
  default: return sy_collective_permute(x, rows);
  }
}

static void lower_cross_replica(sy_lowering *l, const sy_arg *a) {
  bool reads = a[KIND].integer != SY_REPLICA_ID;
  sy_yield(l, reads ? build(l, a, sy_read(l, &a[IN]), false) : sy_convert(sy_replica_id(sy_main(l)), SY_I32));
}

static void lower_in_group(sy_lowering *l, const sy_arg *a) {
  const sy_tensor *out = &a[OUT].tensor;
  sy_placement *placement = sy_module_place(sy_main(l)->module, (int)a[DEVICES].count, 1, a[DEVICES].ints);
  memcpy(placement->label, a[LABEL].text, (size_t)a[LABEL].count);
  sy_node *result = build(l, a, sy_flatten(sy_read(l, &a[IN])), a[WIDENS_ITSELF].integer);
  sy_write_arg(l, &a[OUT], sy_reshape(result, sy_sizes(out)));
}

static sy_arg int_arg(int64_t value) { return (sy_arg){.kind = SY_ARG_INT, .integer = value}; }
static sy_arg ints_arg(int64_t count, const int64_t *ints) {
  return (sy_arg){.kind = SY_ARG_INTS, .count = count, .ints = ints};
}

static void describe(const sy_cross_replica *op, const sy_tensor *in, sy_arg *args) {
  if (in) args[IN] = (sy_arg){.kind = SY_ARG_TENSOR, .tensor = *in};
  args[KIND] = int_arg(op->kind);
  args[REDUCTION] = int_arg(op->reduction);
  args[DIM] = int_arg(op->dim);
  args[REPLICAS] = ints_arg(op->rows * op->columns, op->replicas);
  args[COLUMNS] = int_arg(op->columns);
}

sy_error *sy_aten_cross_replica(sy_context *context, sy_capture *capture, const sy_cross_replica *op,
                                const sy_tensor *in, sy_results *out) {
  static const sy_aten_op row = {.lower = lower_cross_replica};
  sy_arg args[OUT] = {0};
  describe(op, in, args);
  sy_call call = {.op = &row, .name = "cross_replica", .args = args, .ninputs = OUT, .nargs = OUT, .capture = capture};
  return sy_aten_call(context, &call, out);
}

sy_error *sy_collective_check(const sy_group *group, const sy_collective *collective, const sy_tensor *in,
                              const sy_tensor *out) {
  SY_TRY(sy_rank_check(sy_max64(in->rank, out->rank)));
  if (in->dtype != out->dtype)
    return sy_errorf(SY_INVALID, "the input is %s and the output %s", sy_dtype_name(in->dtype),
                     sy_dtype_name(out->dtype));
  if (in->dtype == SY_BOOL && collective->reduction == SY_AVERAGE)
    return sy_errorf(SY_INVALID, "bools have no average");
  int64_t count = sy_numel(in);
  if ((collective->kind == SY_REDUCE_SCATTER || collective->kind == SY_ALL_TO_ALL) && count % group->size)
    return sy_errorf(SY_INVALID, "an input of %" PRId64 " elements does not divide into %d parts", count, group->size);
  if (collective->kind == SY_REDUCE_SCATTER) count /= group->size;
  if (collective->kind == SY_ALL_GATHER) count *= group->size;
  if (count == sy_numel(out)) return NULL;
  return sy_errorf(SY_INVALID, "the output must have %" PRId64 " elements, not %" PRId64, count, sy_numel(out));
}

sy_error *sy_aten_collective(sy_context *context, const sy_group *group, const sy_collective *collective,
                             const sy_tensor *in, const sy_tensor *out) {
  static const sy_aten_op row = {.lower = lower_in_group};
  bool is_pair = collective->kind == SY_PERMUTE;
  int size = is_pair ? 2 : group->size;
  int64_t replicas[SY_MAX_REPLICAS], pair[] = {group->ids[collective->source], group->ids[collective->target]};
  for (int i = 0; i < size; i++) replicas[i] = i;
  sy_arg args[NARGS] = {0};
  describe(&(sy_cross_replica){collective->kind, collective->reduction, 0, 1, size, replicas}, in, args);
  args[OUT] = (sy_arg){.kind = SY_ARG_TENSOR, .written = true, .tensor = *out};
  args[ROOT] = int_arg(collective->source);
  args[WIDENS_ITSELF] = int_arg(group->linked); // only the host plugin is linked, and it widens
  args[DEVICES] = ints_arg(size, is_pair ? pair : group->ids);
  args[LABEL] = (sy_arg){
      .kind = SY_ARG_STRING, .count = (int64_t)strnlen(collective->name, SY_LABEL_BYTES - 1), .text = collective->name};
  sy_results none;
  return sy_aten_call(
      context, &(sy_call){.op = &row, .name = "collective", .args = args, .ninputs = NARGS, .nargs = NARGS}, &none);
}

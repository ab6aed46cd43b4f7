#include "aten/call/collective.h"

#include "aten/call/transfer.h"
#include "aten/launch/launch.h"
#include "aten/program/lowering.h"
#include "aten/program/promote.h"
#include "aten/record/deferred.h"
#include "aten/tensor/cell.h"
#include "ir/algorithms/nodes.h"
#include "ir/core/collective.h"
#include "ir/core/placement.h"

// The indices of the arguments. All collectives start alike. Those among the replicas of a capture go on with the
// second list, and those among processes with the third.
enum { IN, KIND, REDUCTION, COMMON_ARGS };
enum { DIM = COMMON_ARGS, REPLICAS, COLUMNS, REPLICA_ARGS };
enum { ROOT = COMMON_ARGS, DEVICES, CHIPS, SLICE_SIZE, LABEL, GROUP_ARGS };

static const sy_func *combiner(const sy_node *x, sy_reduction reduction) {
  static const sy_op on_numbers[] = {SY_OP_ADD, SY_OP_ADD, SY_OP_MULTIPLY, SY_OP_MINIMUM, SY_OP_MAXIMUM};
  static const sy_op on_bools[] = {SY_OP_OR, SY_OP_OR, SY_OP_AND, SY_OP_AND, SY_OP_OR};
  return sy_combiner(x->func->module, (x->type.dtype == SY_BOOL ? on_bools : on_numbers)[reduction], x->type.dtype);
}

// A broadcast is built as the sum of the root's bits and the other ranks' zeros, so that a plugin needs no op for it.
static sy_node *broadcast(sy_node *x, sy_rows_of_replicas group, int64_t root) {
  sy_dtype dtype = x->type.dtype;
  sy_node *bits = sy_is_float(dtype) ? sy_bitcast(x, sy_bits_dtype(dtype)) : x, *id = sy_replica_id(x->func);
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

// Who takes part in a collective, and how.
typedef struct exchange {
  sy_rows_of_replicas rows;
  int dim;      // that is split or joined
  int64_t root; // the replica that a broadcast comes from
  bool widens_itself;
} exchange;

static sy_node *build(const sy_arg *a, sy_node *x, const exchange *e) {
  sy_reduction reduction = (sy_reduction)a[REDUCTION].integer;
  switch ((sy_collective_kind)a[KIND].integer) {
  case SY_ALL_REDUCE: return reduce(x, false, reduction, e->rows, e->dim, e->widens_itself);
  case SY_REDUCE_SCATTER: return reduce(x, true, reduction, e->rows, e->dim, e->widens_itself);
  case SY_ALL_GATHER: return sy_all_gather(sy_at_least_1d(x), e->rows, e->dim);
  case SY_ALL_TO_ALL: return sy_all_to_all(x, e->rows, e->dim, e->dim);
  case SY_BROADCAST: return broadcast(x, e->rows, e->root);
  default: return sy_collective_permute(x, e->rows);
  }
}

static sy_arg int_arg(int64_t value) { return (sy_arg){.kind = SY_ARG_INT, .integer = value}; }

static sy_arg ints_arg(int64_t count, const int64_t *ints) {
  return (sy_arg){.kind = SY_ARG_INTS, .count = count, .ints = ints};
}

// ---- Among the replicas of a capture

static void lower_cross_replica(sy_lowering *l, const sy_arg *a) {
  if (a[KIND].integer == SY_REPLICA_ID) {
    sy_yield(l, sy_convert(sy_replica_id(sy_main(l)), SY_I32));
    return;
  }
  sy_node *x = sy_read(l, &a[IN]);
  sy_rows_of_replicas rows = {a[REPLICAS].count / sy_max64(1, a[COLUMNS].integer), a[COLUMNS].integer,
                              a[REPLICAS].ints};
  sy_yield(l, build(a, x, &(exchange){.rows = rows, .dim = sy_wrap_dim(l, a[DIM].integer, x->type.rank)}));
}

sy_error *sy_aten_cross_replica(sy_context *context, sy_capture *capture, const sy_cross_replica *op,
                                const sy_tensor *in, sy_results *out) {
  static const sy_aten_op row = {.lower = lower_cross_replica};
  sy_arg args[REPLICA_ARGS] = {[KIND] = int_arg(op->kind),
                               [REDUCTION] = int_arg(op->reduction),
                               [DIM] = int_arg(op->dim),
                               [REPLICAS] = ints_arg(op->rows * op->columns, op->replicas),
                               [COLUMNS] = int_arg(op->columns)};
  if (in) args[IN] = sy_tensor_arg(in, false);
  sy_call call = {.op = &row,
                  .name = "cross_replica",
                  .args = args,
                  .ninputs = REPLICA_ARGS,
                  .nargs = REPLICA_ARGS,
                  .capture = capture};
  return sy_aten_call(context, &call, out);
}

// ---- Among processes: the program

// Takes the chips at `first` plus each offset, unless one of them is outside the slice or taken already.
static bool take_pattern(sy_ints offsets, int64_t first, int slice_size, bool *taken, int64_t *row) {
  for (int i = 0; i < offsets.n; i++) {
    row[i] = first + offsets.v[i];
    if (row[i] >= slice_size || taken[row[i]]) return false;
  }
  for (int i = 0; i < offsets.n; i++) taken[row[i]] = true;
  return true;
}

// Divides the whole slice into groups, one of which is `own`. The others repeat its pattern where they can, so the
// groups along one axis of a device mesh all arrive at the same list.
static void divide_slice(sy_ints own, int slice_size, int64_t *rows) {
  bool taken[SY_MAX_REPLICAS] = {0};
  int64_t offsets[SY_MAX_REPLICAS], lowest = slice_size;
  for (int i = 0; i < own.n; i++) {
    taken[own.v[i]] = true;
    lowest = sy_min64(lowest, own.v[i]);
  }
  for (int i = 0; i < own.n; i++) offsets[i] = own.v[i] - lowest;
  for (int64_t first = 0; first < slice_size; first++) {
    if (first == lowest) {
      memcpy(rows, own.v, (size_t)own.n * sizeof *rows);
    } else if (taken[first]) {
      continue;
    } else if (!take_pattern((sy_ints){own.n, offsets}, first, slice_size, taken, rows)) {
      for (int64_t chip = first, count = 0; count < own.n; chip++) {
        if (!taken[chip]) rows[count++] = chip;
        taken[chip] = true;
      }
    }
    rows += own.n;
  }
}

// Places the module on its devices, and returns the groups in terms of those. Normally the devices are the group's own,
// in the order of its ranks. On a TPU a subgroup's program names the whole slice, as TorchTPU's does.
static exchange place(sy_lowering *l, const sy_arg *a) {
  const sy_target *target = sy_lowering_target(l);
  sy_ints devices = sy_ints_of(&a[target->dump_only ? CHIPS : DEVICES]);
  int size = devices.n, slice_size = (int)a[SLICE_SIZE].integer;
  bool spans =
      target->collectives_span_slice && a[KIND].integer != SY_PERMUTE && slice_size > size && slice_size % size == 0;
  int count = spans ? slice_size : size;
  int64_t *counting = sy_lowering_zalloc(l, 2 * (int64_t)count, sizeof *counting);
  if (!counting) return (exchange){0};
  for (int i = 0; i < count; i++) counting[i] = i;
  sy_placement *placement = sy_module_place(sy_main(l)->module, count, 1, spans ? counting : devices.v);
  memcpy(placement->label, a[LABEL].text, (size_t)a[LABEL].count);
  if (spans) divide_slice(devices, slice_size, counting + count);
  return (exchange){.rows = {count / size, size, spans ? counting + count : counting},
                    .root = spans ? devices.v[a[ROOT].integer] : a[ROOT].integer,
                    .widens_itself = target->widens_collectives};
}

// The array keeps its shape, because flattening it would change its layout on a TPU. Splitting or joining its first
// dimension does the same as splitting or joining its elements in row-major order.
static void lower_in_group(sy_lowering *l, const sy_arg *a) {
  exchange e = place(l, a);
  sy_node *x = sy_read(l, &a[IN]);
  if (sy_failed(l)) return;
  bool splits = a[KIND].integer == SY_REDUCE_SCATTER || a[KIND].integer == SY_ALL_TO_ALL;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a group has at least one rank
  if (splits && (x->type.rank == 0 || x->type.dims[0] % e.rows.columns)) x = sy_flatten(x);
  sy_node *result = build(a, x, &e);
  if (a[IN].written) {
    sy_write_arg(l, &a[IN], result);
  } else {
    sy_yield(l, result);
  }
}

// ---- Among processes: staging
//
// The ranks of a launch must run the same program, but each has tensors of its own strides, offset and history. So the
// collective's program takes one dense buffer in the input's shape and gives one dense buffer. Where a rank's tensors
// are not like that, it copies them with programs of its own, before and after.

// Gives a cell whose buffer has the input's elements and type. It is the input's own cell only if `may_use_own`.
static sy_error *stage(sy_context *context, const sy_tensor *in, bool may_use_own, sy_cell **out) {
  sy_type type = sy_tensor_type(in);
  sy_buffer *buffer = in->cell->buffer;
  if (!buffer || !sy_is_dense(in) || !sy_type_equal(&buffer->type, &type)) return sy_copy_view(context, in, out);
  if (may_use_own) {
    *out = sy_cell_retain(in->cell);
    return NULL;
  }
  SY_TRY(sy_cell_create(in->cell->bytes, out));
  sy_cell_replace(*out, sy_buffer_share(buffer));
  return NULL;
}

static sy_error *unstage(sy_context *context, sy_cell *result, const sy_tensor *out) {
  if (result == out->cell) return NULL;
  if (sy_is_dense(out)) {
    sy_cell_replace(out->cell, sy_buffer_share(result->buffer));
    return NULL;
  }
  int64_t strides[SY_MAX_RANK];
  sy_type type = sy_tensor_type(out);
  sy_tensor source = sy_dense_tensor(result, &type, strides);
  return sy_write_view(context, out, &source);
}

// An all-reduce or broadcast updates the staged cell in place, and the others make a new one.
static bool runs_in_place(const sy_collective *collective) {
  return collective->kind == SY_ALL_REDUCE || collective->kind == SY_BROADCAST;
}

static sy_error *launch(sy_context *context, const sy_group *group, const sy_collective *collective,
                        const sy_tensor *staged, sy_results *results) {
  bool is_pair = collective->kind == SY_PERMUTE;
  int source = collective->source, target = collective->target;
  const int64_t pair[] = {group->ids[source], group->ids[target]},
                chips[] = {group->chip_ids[source], group->chip_ids[target]};
  int64_t label_bytes = (int64_t)strnlen(collective->name, SY_LABEL_BYTES - 1);
  sy_arg args[GROUP_ARGS] = {
      [IN] = sy_tensor_arg(staged, runs_in_place(collective)),
      [KIND] = int_arg(collective->kind),
      [REDUCTION] = int_arg(collective->reduction),
      [ROOT] = int_arg(source),
      [DEVICES] = is_pair ? ints_arg(2, pair) : ints_arg(group->size, group->ids),
      [CHIPS] = is_pair ? ints_arg(2, chips) : ints_arg(group->size, group->chip_ids),
      [SLICE_SIZE] = int_arg(group->slice_size),
      [LABEL] = {.kind = SY_ARG_STRING, .count = label_bytes, .text = collective->name},
  };
  return sy_run_internal(context, "collective", lower_in_group, GROUP_ARGS, args, results);
}

static sy_error *run_staged(sy_context *context, const sy_group *group, const sy_collective *collective,
                            const sy_tensor *in, const sy_tensor *out) {
  SY_TRY(sy_flush(context));
  SY_TRY(sy_flush_cell(context, in->cell));
  SY_TRY(sy_flush_cell(context, out->cell));
  sy_cell *cell = NULL;
  SY_TRY(stage(context, in, !runs_in_place(collective) || (in->cell == out->cell && sy_is_dense(out)), &cell));
  int64_t strides[SY_MAX_RANK];
  sy_type type = sy_tensor_type(in);
  sy_tensor staged = sy_dense_tensor(cell, &type, strides);
  sy_results results;
  sy_error *error = launch(context, group, collective, &staged, &results);
  if (!error) {
    error = unstage(context, results.count ? results.items[0].cell : cell, out);
    sy_discard_results(&results);
  }
  sy_cell_release(cell);
  return error;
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
  SY_TRY(sy_context_enter(context));
  sy_error *error = run_staged(context, group, collective, in, out);
  pthread_mutex_unlock(&context->lock);
  return error;
}

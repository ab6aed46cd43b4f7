// Collectives, each as one or two exchanges of dense pieces with ordinary loops around them.
//
// The pieces go from and to the arrays themselves. Every device combines them in the order of its group, so all get the
// same bits. The groups must be listed, and only those of an all_reduce may differ in size.
#include "host/exec/collective.h"
#include "host/core/nested.h"
#include "host/fusion/region.h"
#include "host/lower/ops.h"
#include "ir/core/collective.h"
#include "ir/core/placement.h"

// Up to this size a second round trip costs an all-reduce more than sending everything to everyone does.
enum { ONE_ROUND_BYTES = 32 << 10 };

// An exchange may wait for other processes. This estimate is high enough to keep it off the caller's thread.
static const double EXCHANGE_NANOSECONDS = 1e6;

sy_address sy_peers_address(sy_compiler *c) {
  const sy_placement *placement = sy_module_placement(c->node->func->module);
  if (!c->replicas || placement->replicas * placement->cores <= 1) return (sy_address){0};
  return sy_slot_view(c, c->slab_slot + 1, &(sy_type){.dtype = SY_U8}).at;
}

// Emits a step that reads this device's entry of `numbers`, and returns that as a uniform u32.
static sy_expr *look_up(sy_compiler *c, const uint32_t *numbers) {
  sy_array_view to = sy_temporary(c, SY_U32, 1);
  sy_draft_step *step =
      sy_emit(c, sy_run_device_lookup, numbers, (size_t)c->replicas * (size_t)c->cores * sizeof *numbers, 1, 2, 0);
  step->operands[0] = to.at;
  step->operands[1] = sy_peers_address(c);
  return sy_expr_load(c, &to);
}

// The node's groups or pairs as numbers of devices. Groups of replicas are repeated for each core, and groups of cores
// for each replica.
static sy_rows_of_replicas device_rows(sy_compiler *c, const sy_node *node) {
  sy_rows_of_replicas given = sy_node_replicas(node);
  sy_collective_scope scope = sy_scope_of(node);
  if (scope == SY_AMONG_DEVICES) return given;
  int64_t copies = scope == SY_AMONG_CORES ? c->replicas : c->cores, count = given.rows * given.columns;
  int64_t *devices = SY_NEW(c, int64_t, copies *count);
  for (int64_t copy = 0; copy < copies; copy++) {
    for (int64_t i = 0; i < count; i++) {
      int64_t device = scope == SY_AMONG_CORES ? copy * c->cores + given.v[i] : given.v[i] * c->cores + copy;
      devices[scope == SY_AMONG_WHOLE_REPLICAS ? i * copies + copy : copy * count + i] = sy_max64(-1, device);
    }
  }
  if (scope == SY_AMONG_WHOLE_REPLICAS) return (sy_rows_of_replicas){given.rows, given.columns * copies, devices};
  return (sy_rows_of_replicas){given.rows * copies, given.columns, devices};
}

// A broadcast is a permutation whose sources repeat.
static sy_rows_of_replicas pairs_of(sy_compiler *c, sy_rows_of_replicas groups) {
  int64_t count = groups.rows * groups.columns, *pairs = SY_NEW(c, int64_t, 2 * count);
  for (int64_t i = 0; i < count; i++) {
    pairs[2 * i] = groups.v[i - i % groups.columns];
    pairs[2 * i + 1] = groups.v[i];
  }
  return (sy_rows_of_replicas){count, 2, pairs};
}

static bool permutes(const sy_node *node) {
  return node->op == SY_OP_COLLECTIVE_PERMUTE || node->op == SY_OP_COLLECTIVE_BROADCAST;
}

// Sends x, in pieces of `piece` elements out of `total`.
static void emit_exchange(sy_compiler *c, const sy_node *node, const sy_array_view *to, sy_value *x, int64_t piece,
                          int64_t total, bool scatters) {
  int width = sy_dtype_bytes(node->type.dtype);
  sy_array_view from = sy_value_dense_view(c, x, node->type.dtype);
  sy_exchange_step *e = SY_NEW(c, sy_exchange_step, 1);
  e->rows = device_rows(c, node);
  if (node->op == SY_OP_COLLECTIVE_BROADCAST) e->rows = pairs_of(c, e->rows);
  if (e->rows.rows) e->rows.v = sy_keep(c, e->rows.v, (size_t)(e->rows.rows * e->rows.columns) * sizeof(int64_t));
  e->piece = piece * width;
  e->total = total * width;
  e->scatters = scatters;
  sy_step_fn run = permutes(node) ? sy_run_permute : sy_run_exchange;
  sy_draft_step *step = sy_emit(c, run, e, sizeof *e, 1, 3, EXCHANGE_NANOSECONDS);
  step->operands[0] = to->at;
  step->operands[1] = from.at;
  step->operands[2] = sy_peers_address(c);
}

// Views x as [a, b, rest], and transposes it to [b, a, rest].
static sy_value swap_outer(sy_compiler *c, const sy_value *x, int64_t a, int64_t b) {
  if (a <= 1 || b <= 1) return *x;
  sy_value box = sy_value_reshape(x, SY_INTS(a, b, sy_type_count(&x->type) / a / b));
  sy_move move = sy_move_transpose(&box.type, SY_INTS(1, 0, 2));
  return sy_value_move(c, &box, &move);
}

static int64_t outside(const sy_type *type, int64_t dim) { return sy_product((int)dim, type->dims); }

static bool is_ragged(const sy_compiler *c, sy_rows_of_replicas groups) {
  return groups.rows * groups.columns > (int64_t)c->replicas * c->cores;
}

// The size of this device's group, or NULL if none is short.
static sy_expr *own_group_size(sy_compiler *c, sy_rows_of_replicas groups) {
  if (!is_ragged(c, groups)) return NULL;
  uint32_t *sizes = SY_NEW(c, uint32_t, c->replicas * c->cores);
  for (const int64_t *row = groups.v; row < groups.v + groups.rows * groups.columns; row += groups.columns) {
    int64_t size = groups.columns;
    while (row[size - 1] < 0) size--;
    for (int64_t i = 0; i < size; i++) sizes[row[i]] = (uint32_t)size;
  }
  return look_up(c, sizes);
}

static sy_expr *if_member(sy_compiler *c, int64_t place, sy_expr *group_size, sy_expr *yes, sy_expr *no) {
  const sy_kernels *kernels = c->machine->kernels;
  sy_expr *sides[] = {sy_expr_int(c, SY_U32, place), group_size};
  sy_expr *args[] = {sy_expr_call(c, sy_vector_compare(kernels, SY_LT, SY_U32), SY_BOOL, 2, sides), yes,
                     sy_expr_as(c, no, yes->dtype)};
  return sy_expr_call(c, sy_vector_select(kernels, sy_dtype_bytes(yes->dtype)), yes->dtype, 3, args);
}

// `parts` has a piece from each member of the group.
static sy_value combine(sy_compiler *c, const sy_node *node, const sy_array_view *parts, int64_t piece) {
  sy_rows_of_replicas groups = device_rows(c, node);
  int64_t members = groups.columns;
  sy_expr *group_size = own_group_size(c, groups);
  sy_type type = sy_type_of(node->type.dtype, SY_INTS(members, piece));
  sy_value all = sy_value_load(c, &type, parts), sum = {0};
  for (int64_t p = 0; p < members; p++) {
    sy_move move = sy_move_slice(&type, 0, p, 1, 1);
    sy_value next = sy_value_move(c, &all, &move);
    if (p) next.expr = *sy_apply_region(c, node->body, (sy_expr *[]){sum.expr, next.expr}, piece);
    if (p && group_size) next.expr = if_member(c, p, group_size, next.expr, sum.expr);
    sum = next;
    sum.type.dtype =
        sum.expr->dtype; // so that a partial sum of f16 or bf16 is stored in the f32 that it is computed in
    sy_limit_size(c, &sum, SY_LARGEST_EXPRESSION / 2);
  }
  sum.type.dtype = type.dtype;
  return sum;
}

static sy_expr *lower_all_reduce(sy_compiler *c, const sy_node *node) {
  sy_rows_of_replicas groups = device_rows(c, node);
  int64_t members = groups.columns, count = sy_type_count(&node->type);
  bool one_round = members <= 2 || sy_type_bytes(&node->type) <= ONE_ROUND_BYTES || is_ragged(c, groups);
  int64_t piece = one_round ? count : sy_ceil_div(count, members);
  sy_array_view parts = sy_temporary(c, node->type.dtype, members * piece);
  emit_exchange(c, node, &parts, sy_operand(c, node, 0), piece, one_round ? members * count : count, !one_round);
  sy_value sum = combine(c, node, &parts, piece);
  if (one_round) return sum.expr;
  sy_array_view whole = sy_dense_destination(c, node);
  emit_exchange(c, node, &whole, &sum, piece, count, false);
  return sy_expr_load(c, &whole);
}

// The other collectives of a group split their operand, join the pieces that they get, or both.
static sy_expr *lower_in_pieces(sy_compiler *c, const sy_node *node, int64_t members) {
  sy_value *x = sy_operand(c, node, 0), split;
  bool splits = node->op != SY_OP_ALL_GATHER, joins = node->op != SY_OP_REDUCE_SCATTER;
  if (splits) split = swap_outer(c, x, outside(&x->type, sy_attr(node, SY_SPLIT_DIM)), members);
  int64_t piece = sy_type_count(&x->type) / (splits && members > 1 ? members : 1);
  int64_t outer = joins ? outside(&node->type, sy_attr(node, SY_JOIN_DIM)) : 0;
  sy_array_view parts = outer == 1 ? sy_dense_destination(c, node) : sy_temporary(c, node->type.dtype, members * piece);
  emit_exchange(c, node, &parts, splits ? &split : x, piece, members * piece, splits);
  if (!joins) return combine(c, node, &parts, piece).expr;
  sy_value joined = sy_value_load(c, &node->type, &parts);
  return swap_outer(c, &joined, members, outer).expr;
}

// On a single device a collective is the identity, or zeros if nothing is sent to that device.
static sy_expr *lower_alone(sy_compiler *c, const sy_node *node) {
  if (node->nargs && sy_node_replicas(node).rows) return sy_operand(c, node, 0)->expr;
  return sy_expr_int(c, node->type.dtype, 0);
}

static sy_expr *lower_id(sy_compiler *c, const sy_node *node) {
  uint32_t *ids = SY_NEW(c, uint32_t, c->replicas * c->cores);
  for (int d = 0; d < c->replicas * c->cores; d++)
    ids[d] = (uint32_t)(node->op == SY_OP_REPLICA_ID ? d / c->cores : d % c->cores);
  return look_up(c, ids);
}

sy_expr *sy_lower_collective(sy_compiler *c, const sy_node *node) {
  sy_require_real(c, node);
  if (!c->replicas) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "%s cannot be in a region on scalars", sy_ops[node->op].name));
  }
  if (c->replicas * c->cores == 1) return lower_alone(c, node);
  if (!node->nargs) return lower_id(c, node);
  c->owner->may_stall |= c->in_control_flow;
  if (node->op == SY_OP_ALL_REDUCE) return lower_all_reduce(c, node);
  if (!permutes(node)) return lower_in_pieces(c, node, sy_node_replicas(node).columns);
  sy_array_view to = sy_dense_destination(c, node);
  emit_exchange(c, node, &to, sy_operand(c, node, 0), 0, sy_type_count(&node->type), false);
  return sy_expr_load(c, &to);
}

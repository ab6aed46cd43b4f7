// The collectives' builders and shape rules.
#include "ir/core/collective.h"

#include "ir/core/module.h"
#include "ir/core/shape.h"

static sy_node *build(sy_node *x, sy_node key, sy_rows_of_replicas rows) {
  int64_t count = rows.rows * rows.columns;
  int64_t *attr = sy_module_zalloc(x->func->module, (size_t)(1 + count) * sizeof *attr);
  if (!attr) return sy_func_placeholder(x->func);
  attr[0] = rows.columns;
  for (int64_t i = 0; i < count; i++) attr[1 + i] = rows.v[i];
  key.attrs[SY_REPLICAS] = (sy_ints){(int)(1 + count), attr};
  key.nargs = 1;
  key.args = &x;
  return sy_intern(x->func, &key);
}

sy_node *sy_replica_id(sy_func *func) { return sy_intern(func, &(sy_node){.op = SY_OP_REPLICA_ID}); }

sy_node *sy_all_reduce(sy_node *x, sy_rows_of_replicas groups, const sy_func *body) {
  return build(x, (sy_node){.op = SY_OP_ALL_REDUCE, .body = body}, groups);
}

sy_node *sy_reduce_scatter(sy_node *x, sy_rows_of_replicas groups, int dim, const sy_func *body) {
  return build(x, (sy_node){.op = SY_OP_REDUCE_SCATTER, .attrs[SY_SPLIT_DIM] = SY_INTS(dim), .body = body}, groups);
}

sy_node *sy_all_gather(sy_node *x, sy_rows_of_replicas groups, int dim) {
  return build(x, (sy_node){.op = SY_OP_ALL_GATHER, .attrs[SY_JOIN_DIM] = SY_INTS(dim)}, groups);
}

sy_node *sy_all_to_all(sy_node *x, sy_rows_of_replicas groups, int split_dim, int concat_dim) {
  sy_node key = {.op = SY_OP_ALL_TO_ALL,
                 .attrs = {[SY_SPLIT_DIM] = SY_INTS(split_dim),
                           [SY_JOIN_DIM] = SY_INTS(concat_dim),
                           [SY_SPLIT_COUNT] = SY_INTS(groups.columns)}};
  return build(x, key, groups);
}

sy_node *sy_collective_permute(sy_node *x, sy_rows_of_replicas pairs) {
  return build(x, (sy_node){.op = SY_OP_COLLECTIVE_PERMUTE}, pairs);
}

static bool is_padding(sy_rows_of_replicas rows, int64_t i) {
  return rows.v[i] == -1 && i % rows.columns && ((i + 1) % rows.columns == 0 || rows.v[i + 1] == -1);
}

// Every `step`th entry, from `first` on, must name a different replica, below `limit`.
static sy_error *need_distinct(sy_rows_of_replicas rows, int first, int step, int64_t limit, bool ragged) {
  bool seen[SY_MAX_REPLICAS] = {0};
  for (int64_t i = first; i < rows.rows * rows.columns; i += step) {
    int64_t replica = rows.v[i];
    if (ragged && is_padding(rows, i)) continue;
    SY_NEED(replica >= 0 && replica < sy_min64(limit, SY_MAX_REPLICAS), "there is no replica %" PRId64, replica);
    SY_NEED(!seen[replica], "replica %" PRId64 " is named twice", replica);
    seen[replica] = true;
  }
  return NULL;
}

static bool needs_everyone(const sy_node *node) {
  return node->op != SY_OP_COLLECTIVE_PERMUTE && node->op != SY_OP_COLLECTIVE_BROADCAST;
}

static sy_error *need_groups(const sy_node *node) {
  SY_NEED(node->attrs[SY_REPLICAS].n > 1 && sy_attr(node, SY_REPLICAS) > 0, "the groups of replicas must be listed");
  sy_rows_of_replicas groups = sy_node_replicas(node);
  return need_distinct(groups, 0, 1, needs_everyone(node) ? groups.rows * groups.columns : SY_MAX_REPLICAS,
                       node->op == SY_OP_ALL_REDUCE);
}

static sy_error *split(sy_node *node) {
  int64_t dim = sy_attr(node, SY_SPLIT_DIM), parts = sy_node_replicas(node).columns;
  SY_TRY(sy_need_dim(dim, node->type.rank));
  SY_NEED(parts > 0 && node->type.dims[dim] % parts == 0, "size %" PRId64 " does not divide into %" PRId64,
          node->type.dims[dim], parts);
  node->type.dims[dim] /= parts;
  return NULL;
}

static sy_error *join(sy_node *node) {
  SY_TRY(sy_need_dim(sy_attr(node, SY_JOIN_DIM), node->type.rank));
  node->type.dims[sy_attr(node, SY_JOIN_DIM)] *= sy_node_replicas(node).columns;
  return NULL;
}

sy_error *sy_rule_replica_id(sy_draft *draft) {
  draft->node.type.dtype = SY_U32;
  return NULL;
}

sy_error *sy_rule_collective(sy_draft *draft) {
  sy_node *node = &draft->node;
  sy_op op = node->op;
  SY_TRY(need_groups(node));
  if (node->body) SY_TRY(sy_need_combiner(node, 1));
  SY_NEED(op != SY_OP_ALL_TO_ALL || sy_attr(node, SY_SPLIT_COUNT) == sy_node_replicas(node).columns,
          "split_count must be the size of a group");
  if (op == SY_OP_REDUCE_SCATTER || op == SY_OP_ALL_TO_ALL) SY_TRY(split(node));
  return op == SY_OP_ALL_GATHER || op == SY_OP_ALL_TO_ALL ? join(node) : NULL;
}

sy_error *sy_rule_permute(sy_draft *draft) {
  const sy_node *node = &draft->node;
  SY_NEED(node->attrs[SY_REPLICAS].n > 0 && sy_attr(node, SY_REPLICAS) == 2, "the replicas must come in pairs");
  SY_TRY(need_distinct(sy_node_replicas(node), 0, 2, SY_MAX_REPLICAS, false));
  return need_distinct(sy_node_replicas(node), 1, 2, SY_MAX_REPLICAS, false);
}

sy_collective_scope sy_scope_of(const sy_node *collective) {
  bool may_be_global = collective->attrs[SY_GLOBAL_IDS].n > 0;
  if (may_be_global && sy_attr(collective, SY_GLOBAL_IDS)) return SY_AMONG_DEVICES;
  if (sy_attr(collective, SY_CHANNEL) <= 0) return SY_AMONG_REPLICAS;
  return may_be_global ? SY_AMONG_WHOLE_REPLICAS : SY_AMONG_CORES;
}

bool sy_names_cores(const sy_func *func) {
  bool found = false;
  for (int id = 0; id < func->nnodes && !found; id++) {
    const sy_node *node = func->nodes[id];
    bool exchanges = sy_ops[node->op].traits & SY_COLLECTIVE && node->nargs;
    found = node->op == SY_OP_PARTITION_ID || (exchanges && sy_scope_of(node) != SY_AMONG_REPLICAS) ||
            (node->op == SY_OP_COMPOSITE && sy_names_cores(node->body));
    for (int i = 0; i < node->nregions && !found; i++) found = sy_names_cores(node->regions[i]);
  }
  return found;
}

static sy_error *check_members(const sy_node *node, int replicas, int cores) {
  sy_collective_scope scope = sy_scope_of(node);
  int present = scope == SY_AMONG_CORES ? cores : scope == SY_AMONG_DEVICES ? replicas * cores : replicas;
  const char *kind = scope == SY_AMONG_CORES ? "partitions" : scope == SY_AMONG_DEVICES ? "devices" : "replicas";
  sy_rows_of_replicas rows = sy_node_replicas(node);
  int64_t count = 0, highest = -1;
  for (int64_t i = 0; i < rows.rows * rows.columns; i++) {
    count += rows.v[i] >= 0;
    highest = sy_max64(highest, rows.v[i]);
  }
  SY_NEED(highest < present && (!needs_everyone(node) || count == present),
          "%s is written for %" PRId64 " %s, and the program has %d", sy_ops[node->op].name, highest + 1, kind,
          present);
  SY_NEED(scope != SY_AMONG_WHOLE_REPLICAS || cores == 1 || node->op == SY_OP_ALL_REDUCE,
          "%s over several partitions needs use_global_device_ids", sy_ops[node->op].name);
  return NULL;
}

sy_error *sy_collectives_check(const sy_func *func, int replicas, int cores) {
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    if (node->body) SY_TRY(sy_collectives_check(node->body, replicas, cores));
    for (int i = 0; i < node->nregions; i++) SY_TRY(sy_collectives_check(node->regions[i], replicas, cores));
    if (sy_ops[node->op].traits & SY_COLLECTIVE && node->nargs) SY_TRY(check_members(node, replicas, cores));
  }
  return NULL;
}

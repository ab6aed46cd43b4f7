// The ops that the devices of a program run together. The builders make them for replicas, with no channel.
#pragma once

#include "ir/core/ir.h"

// Rows of replica numbers: the groups that a collective runs in, or the (source, target) pairs of a permutation.
typedef struct sy_rows_of_replicas {
  int64_t rows, columns;
  const int64_t *v;
} sy_rows_of_replicas;

// The attribute has the number of columns, and then the entries. A group of an all_reduce may end in some of -1.
static inline sy_rows_of_replicas sy_node_replicas(const sy_node *node) {
  sy_ints attr = node->attrs[SY_REPLICAS];
  int64_t columns = attr.v[0];
  return (sy_rows_of_replicas){columns ? (attr.n - 1) / columns : 0, columns, attr.v + 1};
}

// What the numbers in a collective's rows stand for, by its channel and use_global_device_ids.
typedef enum sy_collective_scope {
  SY_AMONG_REPLICAS,       // replicas; the like cores of those work together
  SY_AMONG_CORES,          // cores, within each replica
  SY_AMONG_WHOLE_REPLICAS, // replicas, each with all its cores
  SY_AMONG_DEVICES,        // devices, counted by replica and then by core
} sy_collective_scope;

sy_collective_scope sy_scope_of(const sy_node *collective);
bool sy_names_cores(const sy_func *func); // other than in a manual computation

// Whether each collective of the function names only devices that exist, and each of them where it takes groups.
sy_error *sy_collectives_check(const sy_func *func, int replicas, int cores);

sy_node *sy_replica_id(sy_func *func); // a ui32
sy_node *sy_all_reduce(sy_node *x, sy_rows_of_replicas groups, const sy_func *body);
sy_node *sy_reduce_scatter(sy_node *x, sy_rows_of_replicas groups, int dim, const sy_func *body);
sy_node *sy_all_gather(sy_node *x, sy_rows_of_replicas groups, int dim);
sy_node *sy_all_to_all(sy_node *x, sy_rows_of_replicas groups, int split_dim, int concat_dim);
sy_node *sy_collective_permute(sy_node *x, sy_rows_of_replicas pairs); // a replica that is no target gets zeros

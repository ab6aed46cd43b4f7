// Collectives on tensors: among the processes of a group, or among the replicas of a capture.
#pragma once

#include "aten/aten.h"
#include "runtime/ranks/group.h"

typedef enum sy_collective_kind {
  SY_ALL_REDUCE,
  SY_REDUCE_SCATTER,
  SY_ALL_GATHER,
  SY_ALL_TO_ALL,
  SY_BROADCAST,
  SY_PERMUTE,
  SY_REPLICA_ID,
} sy_collective_kind;

typedef enum sy_reduction { SY_SUM, SY_AVERAGE, SY_PRODUCT, SY_MINIMUM, SY_MAXIMUM } sy_reduction;

typedef struct sy_collective {
  sy_collective_kind kind;
  sy_reduction reduction;
  int source,
      target;       // ranks: the root of a broadcast, or the two ends of SY_PERMUTE, which no other rank takes part in
  const char *name; // the user's call, such as "broadcast from rank 0"; see sy_placement's label
} sy_collective;

// Finds the caller's mistakes, so that a rank can refuse a call before the others hear of it.
sy_error *sy_collective_check(const sy_group *group, const sy_collective *collective, const sy_tensor *in,
                              const sy_tensor *out);
// Launches a collective that has passed sy_collective_check. Its program is the same on every rank, provided that their
// inputs have the same sizes and type. It splits and joins the elements in row-major order, so the shape of `out` does
// not matter, only its number of elements.
sy_error *sy_aten_collective(sy_context *context, const sy_group *group, const sy_collective *collective,
                             const sy_tensor *in, const sy_tensor *out);

typedef struct sy_cross_replica {
  sy_collective_kind kind;
  sy_reduction reduction;
  int dim;
  int64_t rows, columns; // of `replicas`: the groups, or the (source, target) pairs
  const int64_t *replicas;
} sy_cross_replica;

// Records a collective in a capture that is to be replicated. `in` is NULL for SY_REPLICA_ID.
sy_error *sy_aten_cross_replica(sy_context *context, sy_capture *capture, const sy_cross_replica *op,
                                const sy_tensor *in, sy_results *out);

// Checks the attributes of TensorFlow's TPUReplicateMetadata, and chooses the devices of this process that they name.
#pragma once

#include "runtime/client/runtime.h"

// The fields have the attributes' names. For attributes that are always refused, only the length is kept.
typedef struct sy_replication {
  int64_t num_replicas, num_cores_per_replica;
  const void *topology; // a serialized TopologyProto
  size_t topology_bytes;
  const int64_t *device_assignment;
  size_t device_assignment_length;
  bool use_tpu, use_spmd_for_xla_partitioning;
  const char *step_marker_location;
  size_t computation_shape_length, host_compute_core_length, padding_map_length, tpu_compile_options_proto_bytes;
} sy_replication;

// Checks the attributes, and gives the ids of the devices by replica and then by core: at most one for each device.
sy_error *sy_replication_devices(const sy_client *client, const sy_replication *replication, int64_t *ids);

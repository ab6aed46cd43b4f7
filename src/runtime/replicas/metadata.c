#include "runtime/replicas/metadata.h"

#include <inttypes.h>

#include "base/wire.h"
#include "ir/core/ir.h"
#include "runtime/client/state.h"

#define NEED(code, condition, ...)                         \
  do {                                                     \
    if (!(condition)) return sy_errorf(code, __VA_ARGS__); \
  } while (0)

enum { AXES = 4 };                                                        // x, y, z, core
enum { MESH_SHAPE = 1, NUM_TASKS, DEVICES_PER_TASK, DEVICE_COORDINATES }; // TopologyProto

typedef struct topology {
  int64_t mesh[AXES], coordinates[SY_MAX_REPLICAS * AXES];
} topology;

static sy_error *check_step_marker(const char *location) {
  bool in_loop = !strcmp(location, "STEP_MARK_AT_TOP_LEVEL_WHILE_LOOP") ||
                 !strcmp(location, "STEP_MARK_AT_SECOND_LEVEL_WHILE_LOOP");
  NEED(SY_UNIMPLEMENTED, !in_loop, "step_marker_location %s is refused: a recorded function has no while loop",
       location);
  NEED(SY_INVALID, !strcmp(location, "STEP_MARK_AT_ENTRY") || !strcmp(location, "STEP_MARK_NONE"),
       "step_marker_location must be STEP_MARK_AT_ENTRY or STEP_MARK_NONE, not \"%s\"", location);
  return NULL;
}

static sy_error *check_meaning(const sy_client *client, const sy_replication *r) {
  NEED(SY_UNIMPLEMENTED, !r->computation_shape_length, "computation_shape is deprecated: use num_cores_per_replica");
  NEED(SY_UNIMPLEMENTED, !r->padding_map_length, "padding_map is deprecated, and every shape here is static");
  NEED(SY_UNIMPLEMENTED, !r->host_compute_core_length,
       "host_compute_core is refused: no part of a replicated program runs on the host");
  NEED(SY_UNIMPLEMENTED, !r->tpu_compile_options_proto_bytes,
       "tpu_compile_options_proto is refused: it configures TensorFlow's own compiler, which PJRT does not have");
  NEED(SY_UNIMPLEMENTED, r->use_tpu || sy_device_is_cpu(client->devices),
       "use_tpu=False asks for the CPU, and this process uses the %s plugin: set SYSTOLIC_PLUGIN=host",
       client->plugin.name);
  NEED(SY_UNIMPLEMENTED, r->num_cores_per_replica <= 1 || r->use_spmd_for_xla_partitioning,
       "num_cores_per_replica above 1 needs use_spmd_for_xla_partitioning, since ops cannot be placed one by one");
  return check_step_marker(r->step_marker_location);
}

// The first of `count` coordinates that equals `wanted`, or `count`.
static int64_t find(const int64_t *coordinates, int64_t count, const int64_t *wanted) {
  int64_t i = 0;
  while (i < count && memcmp(coordinates + i * AXES, wanted, AXES * sizeof *wanted) != 0) i++;
  return i;
}

#define COORDINATE "(%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ")"
#define PARTS(at) (at)[0], (at)[1], (at)[2], (at)[3]

static sy_error *check_coordinates(const topology *t, const int64_t *coordinates, int64_t count, const char *name) {
  for (int64_t i = 0; i < count; i++) {
    const int64_t *at = coordinates + i * AXES;
    for (int axis = 0; axis < AXES; axis++) {
      NEED(SY_INVALID, at[axis] >= 0 && at[axis] < t->mesh[axis], "%s has " COORDINATE ", outside the mesh " COORDINATE,
           name, PARTS(at), PARTS(t->mesh));
    }
    NEED(SY_INVALID, find(coordinates, i, at) == i, "%s has " COORDINATE " twice", name, PARTS(at));
  }
  return NULL;
}

static sy_error *read_topology(const sy_replication *r, int ndevices, topology *t) {
  bool sound;
  sy_wire message = sy_wire_open(r->topology, r->topology_bytes, &sound);
  int64_t axes = sy_wire_ints(message, MESH_SHAPE, t->mesh, AXES);
  int64_t length = sy_wire_ints(message, DEVICE_COORDINATES, t->coordinates, SY_COUNT(t->coordinates));
  uint64_t tasks = sy_wire_last(message, NUM_TASKS).number, each = sy_wire_last(message, DEVICES_PER_TASK).number;
  NEED(SY_INVALID, sound, "topology is not a serialized TopologyProto");
  NEED(SY_INVALID, axes == AXES, "topology's mesh_shape must have %d entries, not %" PRId64, AXES, axes);
  NEED(SY_INVALID, tasks == 1 && each == (uint64_t)ndevices,
       "topology has %" PRIu64 " tasks of %" PRIu64 " devices, and this process is one task of %d", tasks, each,
       ndevices);
  NEED(SY_INVALID, length == (int64_t)ndevices * AXES && length <= SY_COUNT(t->coordinates),
       "topology's device_coordinates must have %d entries, not %" PRId64, ndevices * AXES, length);
  return check_coordinates(t, t->coordinates, ndevices, "topology");
}

static sy_error *assign(const sy_client *client, const sy_replication *r, int64_t count, int64_t *ids) {
  topology t = {0};
  SY_TRY(read_topology(r, client->ndevices, &t));
  NEED(SY_INVALID, r->device_assignment_length == (size_t)count * AXES,
       "device_assignment must have num_replicas * num_cores_per_replica * %d = %" PRId64 " entries, not %zu", AXES,
       count * AXES, r->device_assignment_length);
  SY_TRY(check_coordinates(&t, r->device_assignment, count, "device_assignment"));
  for (int64_t i = 0; i < count; i++) {
    const int64_t *at = r->device_assignment + i * AXES;
    int64_t index = find(t.coordinates, client->ndevices, at);
    NEED(SY_INVALID, index < client->ndevices, "device_assignment has " COORDINATE ", where topology has no device",
         PARTS(at));
    ids[i] = client->devices[index].id;
  }
  return NULL;
}

sy_error *sy_replication_devices(const sy_client *client, const sy_replication *r, int64_t *ids) {
  SY_TRY(check_meaning(client, r));
  NEED(SY_INVALID, r->num_replicas >= 0, "num_replicas must be at least 0, not %" PRId64, r->num_replicas);
  NEED(SY_INVALID, r->num_cores_per_replica >= 1, "num_cores_per_replica must be at least 1, not %" PRId64,
       r->num_cores_per_replica);
  NEED(SY_INVALID, r->num_replicas <= client->ndevices / r->num_cores_per_replica,
       "%" PRId64 " replicas of %" PRId64 " cores need more than the %d devices of this process%s", r->num_replicas,
       r->num_cores_per_replica, client->ndevices, client->plugin.kind == SY_PLUGIN_TPU ? "" : " (see SYSTOLIC_CHIPS)");
  int64_t count = r->num_replicas * r->num_cores_per_replica;
  if (r->topology_bytes) return assign(client, r, count, ids);
  NEED(SY_INVALID, !r->device_assignment_length, "device_assignment must not be given without topology");
  for (int64_t i = 0; i < count; i++) ids[i] = client->devices[i].id;
  return NULL;
}

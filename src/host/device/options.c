// Reading the few fields of CompileOptionsProto that matter here.
#include <inttypes.h>

#include "host/device/settings.h"

enum { BUILD_OPTIONS = 3 }; // CompileOptionsProto
enum {
  DEVICE_ORDINAL = 1,
  REPLICAS = 4,
  PARTITIONS = 5,
  USE_SPMD = 6,
  DEVICE_ASSIGNMENT = 9
}; // ExecutableBuildOptionsProto
enum { COMPUTATION_DEVICES = 3 }; // DeviceAssignmentProto
enum { REPLICA_DEVICE_IDS = 1 };  // ComputationDevice

// The message lists the replicas of each core in turn. Without one, the devices are taken in order.
static bool read_devices(sy_wire assignment, sy_assignment *out) {
  int core = 0;
  for (sy_wire_field field; sy_wire_next(&assignment, COMPUTATION_DEVICES, &field); core++) {
    int64_t ids[SY_MAX_REPLICAS];
    if (core == out->cores || sy_wire_ints(field.bytes, REPLICA_DEVICE_IDS, ids, SY_COUNT(ids)) != out->replicas) {
      return false;
    }
    for (int replica = 0; replica < out->replicas; replica++) out->devices[replica * out->cores + core] = ids[replica];
  }
  return core == 0 || core == out->cores;
}

sy_wire sy_options_assignment(sy_wire options) {
  return sy_wire_last(sy_wire_last(options, BUILD_OPTIONS).bytes, DEVICE_ASSIGNMENT).bytes;
}

sy_error *sy_options_read(const char *options, size_t bytes, sy_assignment *out) {
  bool sound;
  sy_wire build = sy_wire_last(sy_wire_open(options, bytes, &sound), BUILD_OPTIONS).bytes;
  int64_t replicas = sy_max64(1, (int64_t)sy_wire_last(build, REPLICAS).number);
  int64_t cores = sy_max64(1, (int64_t)sy_wire_last(build, PARTITIONS).number);
  if (replicas > SY_MAX_REPLICAS / cores) {
    return sy_errorf(SY_INVALID, "%" PRId64 " replicas of %" PRId64 " partitions are more than %d devices", replicas,
                     cores, SY_MAX_REPLICAS);
  }
  if (cores > 1 && !sy_wire_last(build, USE_SPMD).number) {
    return sy_errorf(SY_UNIMPLEMENTED, "the host plugin runs several partitions only with use_spmd_partitioning");
  }
  out->replicas = (int)replicas;
  out->cores = (int)cores;
  for (int i = 0; i < replicas * cores; i++) out->devices[i] = i;
  if (replicas * cores == 1) out->devices[0] = sy_max64(0, (int64_t)sy_wire_last(build, DEVICE_ORDINAL).number);
  bool fits = read_devices(sy_wire_last(build, DEVICE_ASSIGNMENT).bytes, out);
  if (!sound) return sy_errorf(SY_INVALID, "the compile options are not a serialized CompileOptionsProto");
  return fits ? NULL : sy_errorf(SY_INVALID, "the device assignment does not list each replica of each partition");
}

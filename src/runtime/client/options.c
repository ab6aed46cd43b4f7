#include "runtime/client/options.h"

static void put_varint(sy_message *to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) to->bytes[to->length++] = (char)(value | 0x80);
  to->bytes[to->length++] = (char)value;
}

static void put_int(sy_message *to, unsigned field, int64_t value) {
  put_varint(to, field << 3);
  put_varint(to, (uint64_t)value);
}

static void put_bytes(sy_message *to, unsigned field, const char *bytes, size_t length) {
  put_varint(to, field << 3 | 2);
  put_varint(to, length);
  memcpy(to->bytes + to->length, bytes, length);
  to->length += length;
}

static void put_message(sy_message *to, unsigned field, const sy_message *inner) {
  put_bytes(to, field, inner->bytes, inner->length);
}

// Overrides one of XLA's flags for this compilation.
static void turn_off(sy_message *options, const char *flag) {
  enum { ENV_OPTION_OVERRIDES = 7 };
  enum { KEY = 1, VALUE = 2 };
  enum { BOOL_FIELD = 2 };
  sy_message value = {0}, entry = {0};
  put_int(&value, BOOL_FIELD, false);
  put_bytes(&entry, KEY, flag, strlen(flag));
  put_message(&entry, VALUE, &value);
  put_message(options, ENV_OPTION_OVERRIDES, &entry);
}

sy_message sy_compile_options(const sy_device *device, const sy_placement *placement) {
  enum { BUILD_OPTIONS = 3 };
  enum { DEVICE_ORDINAL = 1, NUM_REPLICAS = 4, NUM_PARTITIONS = 5, USE_SPMD = 6, DEVICE_ASSIGNMENT = 9 };
  enum { REPLICA_COUNT = 1, COMPUTATION_COUNT = 2, COMPUTATION_DEVICES = 3 };
  enum { REPLICA_DEVICE_IDS = 1 };
  const sy_placement alone = {.replicas = 1, .cores = 1, .devices = (int64_t[]){device->id}};
  if (!placement || !placement->devices) placement = &alone;
  sy_message ids = {0}, devices = {0}, assignment = {0}, build = {0}, options = {0};
  put_int(&assignment, REPLICA_COUNT, placement->replicas);
  put_int(&assignment, COMPUTATION_COUNT, placement->cores);
  for (int core = 0; core < placement->cores; core++) {
    ids.length = devices.length = 0;
    for (int i = core; i < placement->replicas * placement->cores; i += placement->cores) {
      put_varint(&ids, (uint32_t)placement->devices[i]);
    }
    put_message(&devices, REPLICA_DEVICE_IDS, &ids);
    put_message(&assignment, COMPUTATION_DEVICES, &devices);
  }
  put_int(&build, DEVICE_ORDINAL, -1); // left out, it would mean device 0 rather than "see the assignment"
  put_int(&build, NUM_REPLICAS, placement->replicas);
  put_int(&build, NUM_PARTITIONS, placement->cores);
  if (placement->cores > 1) put_int(&build, USE_SPMD, true);
  put_message(&build, DEVICE_ASSIGNMENT, &assignment);
  put_message(&options, BUILD_OPTIONS, &build);
  if (sy_device_is_cpu(device)) {
    turn_off(&options, "xla_cpu_enable_fast_min_max"); // which drops NaNs
    turn_off(&options, "xla_cpu_use_xnnpack");         // which takes an operand at the same address to be unchanged
  }
  return options;
}

// Reading the few fields of CompileOptionsProto that matter here, from the protobuf wire format.
#include <inttypes.h>

#include "host/pjrt/settings.h"

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };
enum { BUILD_OPTIONS = 3 };                                                       // CompileOptionsProto
enum { DEVICE_ORDINAL = 1, REPLICAS = 4, PARTITIONS = 5, DEVICE_ASSIGNMENT = 9 }; // ExecutableBuildOptionsProto
enum { COMPUTATION_DEVICES = 3 };                                                 // DeviceAssignmentProto
enum { REPLICA_DEVICE_IDS = 1 };                                                  // ComputationDevice

typedef struct message {
  const unsigned char *at, *end;
} message;

typedef struct field {
  bool found;
  uint64_t number;
  message bytes;
} field;

static bool read_varint(message *m, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && m->at < m->end; shift += 7) {
    *value |= (uint64_t)(*m->at & 0x7f) << shift;
    if (!(*m->at++ & 0x80)) return true;
  }
  return false;
}

// The last field with this number. Clears *sound if the message is malformed.
static field find(message m, uint64_t wanted, bool *sound) {
  field last = {0};
  while (m.at != m.end) {
    uint64_t tag, value = 0;
    bool read = read_varint(&m, &tag);
    uint64_t kind = tag & 7;
    read = read && (kind == VARINT || kind == BYTES ? read_varint(&m, &value) : kind == FIXED64 || kind == FIXED32);
    uint64_t length = kind == BYTES ? value : kind == FIXED64 ? 8 : kind == FIXED32 ? 4 : 0;
    if (!read || length > (uint64_t)(m.end - m.at)) {
      *sound = false;
      break;
    }
    if (tag >> 3 == wanted) last = (field){true, value, {m.at, m.at + length}};
    m.at += length;
  }
  return last;
}

sy_error *sy_options_device(const char *options, size_t bytes, int64_t *device) {
  bool sound = true;
  message all = {(const unsigned char *)options, (const unsigned char *)options};
  if (bytes) all.end += bytes;
  message build = find(all, BUILD_OPTIONS, &sound).bytes;
  uint64_t replicas = find(build, REPLICAS, &sound).number, partitions = find(build, PARTITIONS, &sound).number;
  *device = sy_max64(0, (int64_t)find(build, DEVICE_ORDINAL, &sound).number);
  message computation = find(find(build, DEVICE_ASSIGNMENT, &sound).bytes, COMPUTATION_DEVICES, &sound).bytes;
  field ids = find(computation, REPLICA_DEVICE_IDS, &sound);
  if (ids.bytes.at != ids.bytes.end) sound &= read_varint(&ids.bytes, &ids.number); // a packed list
  if (ids.found) *device = (int64_t)ids.number;
  if (!sound) return sy_errorf(SY_INVALID, "the compile options are not a serialized CompileOptionsProto");
  if (replicas > 1 || partitions > 1) {
    return sy_errorf(SY_UNIMPLEMENTED,
                     "the host plugin runs a program on one device, not as %" PRIu64 " replicas of %" PRIu64
                     " partitions",
                     replicas, partitions);
  }
  return NULL;
}

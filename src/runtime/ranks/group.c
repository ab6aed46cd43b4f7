#include "runtime/ranks/group.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/pjrt_link.h"
#include "ir/core/ir.h"
#include "runtime/client/state.h"
#include "runtime/discovery/rendezvous.h"

static const sy_pjrt_link_extension *link_extension(const sy_device *device) {
  return (const sy_pjrt_link_extension *)sy_api_extension(device->api, SY_PJRT_EXTENSION_LINK,
                                                          sizeof(sy_pjrt_link_extension));
}

bool sy_device_needs_transport(const sy_device *device) { return link_extension(device) != NULL; }

bool sy_device_needs_chip_ids(const sy_device *device) {
  return !sy_device_needs_transport(device) || device->client->dump_target.dump_only;
}

int sy_chip_id(const sy_device *device) {
  sy_rank self;
  if (!sy_device_needs_transport(device)) return device->id;
  return sy_rank_read(&self) ? self.rank : -1;
}

// How many devices all the processes have, or 0 unless their ids count from 0 without a gap.
static int count_chips(const sy_device *device) {
  const PJRT_Api *api = device->api;
  if (!SY_API_HAS(api, PJRT_Client_Devices)) return 0;
  PJRT_Client_Devices_Args all = SY_ARGS(PJRT_Client_Devices, .client = device->client->handle);
  sy_error *error = SY_CALL(api, PJRT_Client_Devices, &all);
  for (int id = 0; !error && id < (int)all.num_devices; id++)
    error = SY_DO(api, PJRT_Client_LookupDevice, .client = device->client->handle, .id = id);
  sy_error_release(error);
  return error ? 0 : (int)all.num_devices;
}

// The slice stays unknown unless the ids name distinct chips of it. A linked group then numbers its chips by rank.
static void place_in_slice(sy_group *group, const int64_t *chip_ids, int slice_size) {
  bool taken[SY_MAX_REPLICAS] = {0}, known = chip_ids && slice_size <= SY_MAX_REPLICAS;
  for (int rank = 0; known && rank < group->size; rank++) {
    known = chip_ids[rank] >= 0 && chip_ids[rank] < slice_size && !taken[chip_ids[rank]];
    if (known) taken[chip_ids[rank]] = true;
  }
  group->slice_size = known ? slice_size : 0;
  for (int rank = 0; rank < group->size; rank++)
    group->chip_ids[rank] = known || (chip_ids && !group->linked) ? chip_ids[rank] : rank;
}

static sy_error *allocate(sy_device *device, int rank, int size, sy_group **out) {
  SY_TRY(sy_device_check(device));
  if (rank < 0 || rank >= size) return sy_errorf(SY_INVALID, "there is no rank %d among %d", rank, size);
  *out = malloc(sizeof **out + 2 * (size_t)size * sizeof(int64_t));
  if (!*out) return sy_out_of_memory();
  **out = (sy_group){device, rank, size, .chip_ids = (*out)->ids + size};
  return NULL;
}

static void note_failure(void *device, const char *message) {
  sy_queue_fail(&((sy_device *)device)->queue, sy_errorf(SY_UNAVAILABLE, "%s", message));
}

sy_error *sy_group_link(sy_device *device, const sy_transport *transport, const int64_t *chip_ids, sy_group **out) {
  const sy_pjrt_link_extension *extension = link_extension(device);
  if (!extension) return sy_errorf(SY_UNIMPLEMENTED, "the plugin takes no transport");
  sy_group *group = NULL;
  SY_TRY(allocate(device, transport->rank, transport->size, &group));
  int64_t first = 0;
  sy_error *error = sy_api_check(device->api, extension->link(device->handle, transport, note_failure, device, &first));
  if (error) {
    free(group);
    return error;
  }
  group->linked = true;
  for (int rank = 0; rank < group->size; rank++) group->ids[rank] = first + rank;
  sy_rank self;
  place_in_slice(group, chip_ids, sy_rank_read(&self) ? self.size : 0);
  *out = group;
  return NULL;
}

// Whether the plugin knows of a device with this id that belongs to another process.
static bool is_remote(const sy_device *device, int64_t id) {
  for (int i = 0; i < device->client->ndevices; i++) {
    if (device->client->devices[i].id == id) return false;
  }
  sy_error *error = SY_DO(device->api, PJRT_Client_LookupDevice, .client = device->client->handle, .id = (int)id);
  sy_error_release(error);
  return !error;
}

sy_error *sy_group_create(sy_device *device, int rank, int size, const int64_t *ids, sy_group **out) {
  for (int other = 0; other < size; other++) {
    if (other == rank || is_remote(device, ids[other])) continue;
    return sy_errorf(SY_FAILED_PRECONDITION,
                     "the %s plugin has no link to rank %d, whose device is %" PRId64
                     ". Start the ranks with 'systolic run --chips N' or torchrun; on a CPU, use SYSTOLIC_PLUGIN=host",
                     device->client->plugin.name, other, ids[other]);
  }
  SY_TRY(allocate(device, rank, size, out));
  memcpy((*out)->ids, ids, (size_t)size * sizeof *ids);
  place_in_slice(*out, ids, count_chips(device));
  return NULL;
}

void sy_group_destroy(sy_group *group) {
  if (group && group->linked && sy_client_alive(group->device->client)) {
    link_extension(group->device)->unlink(group->device->handle, group->ids[0]);
  }
  free(group);
}

#include "runtime/ranks/group.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/pjrt_link.h"
#include "runtime/client/state.h"

static const sy_pjrt_link_extension *link_extension(const sy_device *device) {
  return (const sy_pjrt_link_extension *)sy_api_extension(device->api, SY_PJRT_EXTENSION_LINK,
                                                          sizeof(sy_pjrt_link_extension));
}

bool sy_device_needs_transport(const sy_device *device) { return link_extension(device) != NULL; }
int sy_device_id(const sy_device *device) { return device->id; }

static sy_error *allocate(sy_device *device, int rank, int size, sy_group **out) {
  SY_TRY(sy_device_check(device));
  if (rank < 0 || rank >= size) return sy_errorf(SY_INVALID, "there is no rank %d among %d", rank, size);
  *out = malloc(sizeof **out + (size_t)size * sizeof(int64_t));
  if (!*out) return sy_out_of_memory();
  **out = (sy_group){device, rank, size, false};
  return NULL;
}

static void note_failure(void *device, const char *message) {
  sy_queue_fail(&((sy_device *)device)->queue, sy_errorf(SY_UNAVAILABLE, "%s", message));
}

sy_error *sy_group_link(sy_device *device, const sy_transport *transport, sy_group **out) {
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
  return NULL;
}

void sy_group_destroy(sy_group *group) {
  if (group && group->linked && sy_client_alive(group->device->client)) {
    link_extension(group->device)->unlink(group->device->handle, group->ids[0]);
  }
  free(group);
}

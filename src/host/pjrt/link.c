#include "host/pjrt/link.h"

#include <stdio.h>
#include <stdlib.h>

enum { FIRST_LINKED_ID = 1 << 16 }; // far above the chips' own

PJRT_Error *sy_host_link(PJRT_Device *device, const sy_transport *transport,
                         void (*fail)(void *listener, const char *message), void *listener, int64_t *first_id) {
  if (transport->rank < 0 || transport->rank >= transport->size || transport->size > SY_MAX_REPLICAS) {
    return (PJRT_Error *)sy_errorf(SY_INVALID, "cannot be rank %d of %d: a group has at most %d", transport->rank,
                                   transport->size, SY_MAX_REPLICAS);
  }
  PJRT_Client *client = device->client;
  sy_link *link = malloc(sizeof *link);
  sy_error *error = link ? sy_stream_enter(&client->stream) : sy_out_of_memory();
  if (error) {
    free(link);
    return (PJRT_Error *)error;
  }
  sy_link *last = client->links;
  *first_id = last ? last->first_id + last->transport.size : FIRST_LINKED_ID;
  *link = (sy_link){last, device, *first_id, *transport, fail, .listener = listener};
  client->links = link;
  sy_stream_leave(&client->stream);
  return NULL;
}

sy_link *sy_link_of(PJRT_Client *client, int64_t device_id) {
  sy_link *link = device_id < FIRST_LINKED_ID ? NULL : client->links;
  while (link && link->first_id > device_id) link = link->next;
  return link && device_id < link->first_id + link->transport.size ? link : NULL;
}

void sy_host_unlink(PJRT_Device *device, int64_t first_id) {
  sy_stream *stream = sy_stream_of(device);
  sy_error *error = sy_stream_enter(stream);
  if (error) {
    sy_error_release(error);
    return;
  }
  sy_link *link = sy_link_of(device->client, first_id);
  if (link) link->unlinked = true;
  sy_stream_wait(stream, stream->submitted);
  sy_stream_leave(stream);
}

static int rank_of(const sy_spmd *spmd, int replica) {
  return (int)(spmd->placement.devices[replica] - spmd->link->first_id);
}

static void report(const sy_spmd *spmd, const char *prefix) {
  char message[5 * SY_LABEL_BYTES];
  (void)snprintf(message, sizeof message, "%s failed on rank %d: %s%s", spmd->placement.label,
                 spmd->link->transport.rank, prefix, spmd->link->fault);
  spmd->link->fail(spmd->link->listener, message);
}

static void give_up(const sy_spmd *spmd) {
  spmd->link->transport.close(spmd->link->transport.user);
  report(spmd, "");
}

void sy_link_exchange(const sy_spmd *spmd, int count, sy_parcel *parcels) {
  sy_link *link = spmd->link;
  if (*link->fault || count == 0) return;
  for (int i = 0; i < count; i++) parcels[i].peer = rank_of(spmd, parcels[i].peer);
  const char *reason = link->transport.exchange(link->transport.user, count, parcels);
  if (!reason) return;
  (void)snprintf(link->fault, sizeof link->fault, "another rank has died or given up (%s)", reason);
  give_up(spmd);
}

// A transport may fail badly on a parcel of the wrong size. So every launch starts with a parcel of fixed size, which
// shows whether all ranks run the same program.
void sy_link_greet(const sy_spmd *spmd, char *labels) {
  sy_link *link = spmd->link;
  const sy_placement *placement = &spmd->placement;
  if (*link->fault) {
    report(spmd, "the group is unusable since an earlier failure: ");
    return;
  }
  sy_parcel parcels[2 * SY_MAX_REPLICAS];
  int count = 0;
  for (int replica = 0; replica < placement->replicas; replica++) {
    char *theirs = memcpy(labels + (size_t)replica * SY_LABEL_BYTES, placement->label, SY_LABEL_BYTES);
    if (replica == spmd->first_replica) continue;
    parcels[count++] = (sy_parcel){replica, false, theirs, SY_LABEL_BYTES};
    parcels[count++] = (sy_parcel){replica, true, (char *)placement->label, SY_LABEL_BYTES};
  }
  sy_link_exchange(spmd, count, parcels);
  for (int replica = 0; replica < placement->replicas && !*link->fault; replica++) {
    const char *theirs = labels + (size_t)replica * SY_LABEL_BYTES;
    if (memcmp(theirs, placement->label, SY_LABEL_BYTES) == 0) continue;
    (void)snprintf(link->fault, sizeof link->fault, "rank %d called %.*s instead", rank_of(spmd, replica),
                   SY_LABEL_BYTES, theirs);
    give_up(spmd);
  }
}

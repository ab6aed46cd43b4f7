// A link joins one chip of this process with one chip in each of several others, through a transport that the client
// provides.
#pragma once

#include "base/pjrt_link.h"
#include "host/pjrt/objects.h"

// It lasts as long as the client, since executables point to it. Only the stream's thread uses the transport.
typedef struct sy_link {
  struct sy_link *next;
  PJRT_Device *device;
  int64_t first_id;
  sy_transport transport;
  void (*fail)(void *listener, const char *message);
  void *listener;
  bool unlinked;
  char fault[3 * SY_LABEL_BYTES]; // once it is not empty, every launch fails
} sy_link;

PJRT_Error *sy_host_link(PJRT_Device *device, const sy_transport *transport,
                         void (*fail)(void *listener, const char *message), void *listener, int64_t *first_id);
void sy_host_unlink(PJRT_Device *device, int64_t first_id);
sy_link *sy_link_of(PJRT_Client *client, int64_t device_id); // NULL for an id that no link has given out

// These run on the stream's thread. The peers of the parcels are replicas; they are transposed into ranks.
void sy_link_greet(const sy_spmd *spmd, char *labels); // fails unless all ranks run the same; room for each's label
void sy_link_exchange(const sy_spmd *spmd, int count, sy_parcel *parcels);

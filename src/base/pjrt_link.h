// An optional PJRT extension for a plugin that has no links of its own between processes. The client gives it a
// transport, through which the plugin moves the data of its collectives.
#pragma once

#include "base/pjrt.h"
#include "base/transport.h"

// NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): far from the numbers that PJRT assigns
#define SY_PJRT_EXTENSION_LINK ((PJRT_Extension_Type)0x53790010)

typedef struct sy_pjrt_link_extension {
  PJRT_Extension_Base base;
  // From here on, the id *first_id + r in a device assignment stands for rank r's device, and this rank's is `device`.
  // `fail` is told why a launch on those devices went wrong, on any thread, before that launch is complete.
  PJRT_Error *(*link)(PJRT_Device *device, const sy_transport *transport,
                      void (*fail)(void *listener, const char *message), void *listener, int64_t *first_id);
  void (*unlink)(PJRT_Device *device, int64_t first_id); // waits for the launches that use the transport
} sy_pjrt_link_extension;

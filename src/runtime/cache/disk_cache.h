// Keeps a plugin's serialized executables between processes. A fault in it costs a compile and, once in a process, a
// line on stderr.
#pragma once

#include <stdatomic.h>

#include "base/pjrt.h"
#include "runtime/cache/store.h"
#include "runtime/client/runtime.h"

// A zeroed one is off.
typedef struct sy_disk_cache {
  char *compiler; // what every key starts with; NULL when the cache is off
  size_t compiler_size;
  atomic_bool unwritable;
  sy_store store;
} sy_disk_cache;

// Follows SYSTOLIC_CACHE and SYSTOLIC_CACHE_SIZE, once the client has its devices. Only a malformed size is an error.
sy_error *sy_disk_cache_open(sy_client *client, const sy_search *search);
void sy_disk_cache_close(sy_disk_cache *cache);

PJRT_LoadedExecutable *sy_disk_cache_load(const sy_device *device, sy_bytes text); // NULL if it must be compiled
void sy_disk_cache_save(const sy_device *device, sy_bytes text, PJRT_LoadedExecutable *executable);

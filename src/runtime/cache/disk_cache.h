// Keeps a plugin's serialized executables between processes, so that a second process compiles nothing.
//
// An entry's key has the program's text, its compile options, the device's description, the plugin's file (path, size
// and time), XLA_FLAGS and LIBTPU_INIT_ARGS, and for a plugin on the CPU the processor's model and features.
//
// A fault in the cache is never an error. It costs a compile, and the first one in a process prints a line on stderr.
// A damaged entry is replaced. After a write has failed, entries still load and the process writes no more.
#pragma once

#include <stdatomic.h>

#include "runtime/cache/store.h"
#include "runtime/pjrt/api.h"

// A zeroed one is off.
typedef struct sy_disk_cache {
  const PJRT_Api *api;
  PJRT_Client *client;
  char *compiler; // what every key starts with; NULL when the cache is off
  size_t compiler_size;
  atomic_bool unwritable;
  sy_store store;
} sy_disk_cache;

// The parts of a key that differ within a client.
typedef struct sy_executable_key {
  sy_bytes device, options, text;
} sy_executable_key;

// Follows SYSTOLIC_CACHE and SYSTOLIC_CACHE_SIZE. Only a malformed size is an error. The caller has set the cache's
// `api` and `client`. `on_cpu` says that the plugin generates code for this machine's processor.
sy_error *sy_disk_cache_open(sy_disk_cache *cache, const sy_search *search, const sy_plugin *plugin, bool on_cpu);
void sy_disk_cache_close(sy_disk_cache *cache);

PJRT_LoadedExecutable *sy_disk_cache_load(const sy_disk_cache *cache, const sy_executable_key *parts); // NULL on a miss
void sy_disk_cache_save(sy_disk_cache *cache, const sy_executable_key *parts, PJRT_LoadedExecutable *executable);

// These two keep values that belong to no plugin, such as exported kernels, in the same folder and under the same
// limit. The caller frees what it reads, which is NULL on a miss.
char *sy_disk_cache_read(sy_bytes key, size_t *size);
void sy_disk_cache_write(sy_bytes key, sy_bytes value);

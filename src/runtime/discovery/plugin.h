// Chooses a PJRT plugin without loading it. Only local files are read. libtpu is never chosen on a machine without
// chips, even by its path, because outside Google Cloud it hangs while it asks the metadata server.
#pragma once

#include <stdbool.h>

#include "runtime/discovery/search.h"
#include "runtime/system/files.h"

typedef enum sy_plugin_kind {
  SY_PLUGIN_TPU,
  SY_PLUGIN_CUDA,
  SY_PLUGIN_XLA_CPU,
  SY_PLUGIN_HOST,
  SY_PLUGIN_PATH,
} sy_plugin_kind;

typedef struct sy_plugin {
  sy_plugin_kind kind;
  const char *name; // "tpu", "cuda", "xla-cpu", "host" or "path"
  char library[SY_PATH_BYTES];
  char reason[512]; // why this one, in a few words
  bool by_default;  // SYSTOLIC_PLUGIN did not name it
} sy_plugin;

// Follows SYSTOLIC_PLUGIN, PJRT_DEVICE and TPU_LIBRARY_PATH. It makes no network call.
sy_error *sy_plugin_choose(const sy_search *search, sy_plugin *out);
int sy_count_tpu_chips(const sy_search *search); // from PCI ids; one of v7x counts twice

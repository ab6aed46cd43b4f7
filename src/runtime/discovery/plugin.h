// Choosing a PJRT plugin, without loading it.
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef enum sy_plugin_kind {
  SY_PLUGIN_TPU,
  SY_PLUGIN_CUDA,
  SY_PLUGIN_XLA_CPU,
  SY_PLUGIN_HOST,
  SY_PLUGIN_PATH,
} sy_plugin_kind;

// Where to look.
typedef struct sy_search {
  int nfolders;
  const char *const *folders; // folders that hold Python packages
  const char *host_library;   // the path of our own plugin
  const char *root;           // stands in front of /sys, /dev and /proc; NULL for the machine's own
} sy_search;

static inline const char *sy_search_root(const sy_search *search) { return search->root ? search->root : ""; }

enum { SY_PATH_BYTES = 4096 };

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

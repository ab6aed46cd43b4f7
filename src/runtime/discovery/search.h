// Where to look for plugins and for hardware.
#pragma once

typedef struct sy_search {
  int nfolders;
  const char *const *folders; // folders that hold Python packages
  const char *host_library;   // the path of our own plugin
  const char *root;           // stands in front of /sys, /dev and /proc; NULL for the machine's own
} sy_search;

static inline const char *sy_search_root(const sy_search *search) { return search->root ? search->root : ""; }

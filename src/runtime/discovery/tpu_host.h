// Finds the TPU chips of this machine by their PCI ids, without opening them.
#pragma once

#include "base/chip.h"
#include "runtime/discovery/search.h"

typedef struct sy_tpu_host {
  const sy_chip *chip; // NULL if the machine has none
  int ranks;           // how many processes its chips can serve: one for each PCI function
} sy_tpu_host;

sy_tpu_host sy_tpu_host_find(const sy_search *search);

// The mesh of a slice with this many ranks on this many hosts, such as "2,4,1", in libtpu's form. It is
// TORCH_TPU_TOPOLOGY, or else what the host's own variables say, or else the usual one for the chip.
enum { SY_TOPOLOGY_BYTES = 64 };
sy_error *sy_tpu_topology(const sy_tpu_host *host, int ranks, int hosts, char out[SY_TOPOLOGY_BYTES]);

// Consumes an error of libtpu's from opening the chips, and adds what to do about it. NULL stays NULL.
sy_error *sy_tpu_advise(const sy_search *search, sy_error *error);

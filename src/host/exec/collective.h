// The steps in which the devices of a program exchange data. Between the chips of one process an exchange is a copy,
// and between processes it goes to the transport.
#pragma once

#include "base/transport.h"
#include "host/exec/plan.h"
#include "ir/core/collective.h"

// What a plan with collectives finds in the slot after its slab: which device runs it, and a way to reach the others.
typedef struct sy_peers {
  int device; // counted by replica, and then by core
  // The parcels may be changed. They are delivered before this device's next step.
  void (*exchange)(struct sy_peers *peers, int count, sy_parcel *parcels);
  void *context;
  bool stalled; // set by a step whose own devices did not meet
} sy_peers;

// An array of `total` bytes has one piece for each member of the group; the last ones may be short. Scattering sends
// piece p of the input to member p, and takes this member's piece from each. Gathering is the reverse.
typedef struct sy_exchange_step {
  sy_rows_of_replicas rows;
  int64_t piece, total;
  bool scatters;
} sy_exchange_step;

// The operands are the output, the input and the sy_peers. The rows of a permutation are pairs of a source and a
// target.
void sy_run_exchange(const sy_machine *machine, const void *params, char *const *operands);
void sy_run_permute(const sy_machine *machine, const void *params, char *const *operands);

// Writes this device's entry of a table of u32. The operands are the output and the sy_peers.
void sy_run_device_lookup(const sy_machine *machine, const void *params, char *const *operands);

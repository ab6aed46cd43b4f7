// A cooperative scheduler that runs one plan on several virtual devices of this process.
//
// Each device runs, with all the threads, until it has to wait for another one's data, and then the next device runs.
// So the devices may take different paths through loops and branches, as long as they meet in each collective.
#pragma once

#include "host/exec/collective.h"

size_t sy_scheduler_bytes(int devices); // a multiple of 8
// `slots` has the slots of each device in turn, as sy_plan_run takes them, and this fills in the sy_peers. `room` has
// sy_scheduler_bytes. Returns false if a device was left waiting in a collective that the others never reached.
bool sy_scheduler_run(const sy_plan *plan, const sy_machine *machine, int devices, char **slots, void *room);

// The operands of a manual computation's step. Its values are the results and then the arguments, each with its shards
// side by side.
enum { SY_MANUAL_TABLE, SY_MANUAL_SLOTS, SY_MANUAL_SCHEDULER, SY_MANUAL_SLABS, SY_MANUAL_PEERS, SY_MANUAL_VALUES };

typedef struct sy_manual_step {
  const sy_plan *plan;
  const int64_t *offsets; // [core][argument, then result]
  int64_t cores, slab_bytes;
} sy_manual_step;

void sy_run_manual(const sy_machine *machine, const void *params, char *const *operands);

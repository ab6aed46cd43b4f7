// Running while, case and callbacks. Each is one step, and one line in a profile.
//
// The regions of a while or a case are plans of their own, which take the step's operands as their slots. A carried
// value lies where its result belongs. A region updates it in place if it can, so a scan writes only the new slice of
// its stacked output. Otherwise the region writes a spare array, and the two change roles.
#pragma once

#include "host/exec/plan.h"

// The operands of a while or case step. The carried values are followed by their spares, the other results, and the
// operands that are only read.
enum { SY_FLOW_TABLE, SY_FLOW_SLAB, SY_FLOW_PEERS, SY_FLOW_CARRIED };

typedef struct sy_control_flow {
  const sy_plan *const *plans;
  const int64_t *bytes; // of each carried value
  int nplans, ncarried;
  int64_t selector; // the slot of the condition's result, or of the index
} sy_control_flow;

const sy_plan *sy_next_of_while(const void *params, char **table, int64_t stage);
const sy_plan *sy_next_of_case(const void *params, char **table, int64_t stage);

enum { SY_CALLBACK_TABLE, SY_CALLBACK_RESULTS }; // the callback's operands follow its results

typedef struct sy_callback_site {
  int64_t id, nresults;
} sy_callback_site;

// Hands the arrays to whoever runs the plan. The machine must be that of an sy_caller.
void sy_run_callback(const sy_machine *machine, const void *params, char *const *operands);

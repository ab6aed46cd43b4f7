#include "host/exec/control.h"

#include "host/exec/index.h"
#include "ir/core/control.h"

static void swap_with_spares(const sy_control_flow *flow, char **table) {
  for (char **carried = table + SY_FLOW_CARRIED; carried < table + SY_FLOW_CARRIED + flow->ncarried; carried++) {
    char *spare = carried[flow->ncarried];
    carried[flow->ncarried] = *carried;
    *carried = spare;
  }
}

// After an odd number of swaps the values lie in the spare arrays, and this copies them to where the results belong.
static void copy_back(const sy_control_flow *flow, char *const *table) {
  for (int i = 0; i < flow->ncarried; i++) {
    char *value = table[SY_FLOW_CARRIED + i], *destination = table[SY_FLOW_CARRIED + flow->ncarried + i];
    if (value != destination) memcpy(destination, value, (size_t)flow->bytes[i]);
  }
}

const sy_plan *sy_next_of_while(const void *params, char **table, int64_t stage) {
  const sy_control_flow *flow = params;
  if (stage % 2 == 0) {
    if (stage) swap_with_spares(flow, table);
    return flow->plans[SY_WHILE_CONDITION];
  }
  if (*table[flow->selector]) return flow->plans[SY_WHILE_BODY];
  if (stage / 2 % 2) copy_back(flow, table);
  return NULL;
}

const sy_plan *sy_next_of_case(const void *params, char **table, int64_t stage) {
  const sy_control_flow *flow = params;
  if (stage) {
    swap_with_spares(flow, table);
    copy_back(flow, table);
    return NULL;
  }
  int64_t index = sy_load_index(SY_I32, table[flow->selector]);
  const sy_plan *branch = flow->plans[index >= 0 && index < flow->nplans ? index : flow->nplans - 1];
  for (int i = 0; i < flow->ncarried; i++) {
    if (branch->reuses[i] >= 0) table[SY_FLOW_CARRIED + flow->ncarried + i] = table[SY_FLOW_CARRIED + i];
  }
  return branch;
}

void sy_run_callback(const sy_machine *machine, const void *params, char *const *operands) {
  sy_caller *caller = (sy_caller *)machine;
  const sy_callback_site *call = params;
  caller->call(caller, call->id, operands + SY_CALLBACK_RESULTS + call->nresults, operands + SY_CALLBACK_RESULTS);
}

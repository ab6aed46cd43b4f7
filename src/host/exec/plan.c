#include "host/exec/plan.h"

#include <stdlib.h>

#include "host/exec/index.h"

static char *resolve(const sy_place *place, char *const *slots) {
  if (place->slot >= 0) return slots[place->slot] + place->offset;
  if (place->slot == SY_PLACE_FIXED) return (char *)place->fixed;
  const sy_dynamic_place *shift = place->shifted;
  int64_t index = sy_load_index(shift->dtype, resolve(&shift->index, slots));
  return resolve(&shift->base, slots) + sy_clamp_index(index, shift->limit) * shift->bytes;
}

char **sy_plan_step_table(const sy_plan_step *call, char *const *slots, int64_t stage) {
  char **table = (char **)resolve(call->operands, slots);
  for (int i = 0; stage == 0 && i < call->noperands; i++) table[i] = resolve(&call->operands[i], slots);
  return table;
}

static void run_tabled(const sy_plan_step *call, const sy_machine *machine, char *const *slots) {
  char **table = sy_plan_step_table(call, slots, 0);
  if (!call->next_plan) {
    call->run(machine, call->params, table);
    return;
  }
  const sy_plan *inner;
  for (int64_t stage = 0; (inner = call->next_plan(call->params, table, stage)); stage++)
    sy_plan_run(inner, machine, table);
}

void sy_plan_run_step(const sy_plan *plan, int step, const sy_machine *machine, char *const *slots,
                      char *const *packed) {
  const sy_plan_step *call = &plan->steps[step];
  if (call->tabled) {
    run_tabled(call, machine, slots);
    return;
  }
  const sy_machine alone = {machine->kernels, NULL};
  char *operands[SY_MAX_STEP_OPERANDS];
  for (int i = 0; i < call->noperands; i++) {
    const sy_place *place = &call->operands[i];
    operands[i] = place->slot != SY_PLACE_PACKED ? resolve(place, slots) : packed ? packed[place->offset] : NULL;
  }
  call->run(call->alone ? &alone : machine, call->params, operands);
}

void sy_plan_run(const sy_plan *plan, const sy_machine *machine, char *const *slots) {
  for (int i = 0; i < plan->nsteps; i++) sy_plan_run_step(plan, i, machine, slots, NULL);
}

void sy_plan_pack(const sy_plan *plan, const sy_machine *machine, char *const *slots, char *const *to) {
  for (int i = 0; i < plan->npackings; i++) {
    const sy_packing *packing = &plan->packings[i];
    if (!to[i]) continue;
    const sy_product_operands operands = {.right = slots[packing->param] + packing->offset,
                                          .scratch = slots[plan->nparams + plan->nresults]};
    sy_product_pack(packing->product, machine->pool, &operands, to[i]);
  }
}

const char *sy_plan_step_name(const sy_plan *plan, int step) { return plan->steps[step].name; }

void sy_plan_destroy(sy_plan *plan) {
  if (!plan) return;
  sy_plan_destroy(plan->next_part);
  sy_arena_destroy(&plan->arena);
  free(plan);
}

#include "host/exec/scheduler.h"

// One frame of a device's call stack: its position in one plan.
typedef struct progress {
  const sy_plan *plan;
  char *const *slots;
  int step;
  int64_t stage;
} progress;

typedef struct device_state {
  sy_peers peers;
  int depth, undelivered;
  progress stack[SY_MAX_NESTING + 1];
} device_state;

typedef struct scheduler {
  int size;
  device_state *states;
  sy_parcel *posted; // [source][target]: the side that came first, or one of no bytes
} scheduler;

size_t sy_scheduler_bytes(int devices) {
  return (size_t)devices * (sizeof(device_state) + (size_t)devices * sizeof(sy_parcel));
}

static void exchange(sy_peers *peers, int count, sy_parcel *parcels) {
  const scheduler *all = peers->context;
  for (const sy_parcel *p = parcels; p < parcels + count; p++) {
    sy_parcel *other =
        &all->posted[p->outgoing ? peers->device * all->size + p->peer : p->peer * all->size + peers->device];
    if (other->bytes == p->bytes) {
      memcpy(p->outgoing ? other->data : p->data, p->outgoing ? p->data : other->data, (size_t)p->bytes);
      all->states[p->peer].undelivered--;
      other->bytes = 0;
    } else {
      // If the other side has posted another size, both wait for ever, and the run is reported as stalled.
      if (!other->bytes) *other = *p;
      all->states[peers->device].undelivered++;
    }
  }
}

static void take_step(device_state *m, const sy_machine *machine) {
  progress *at = &m->stack[m->depth - 1];
  if (at->step == at->plan->nsteps) {
    m->depth--;
    return;
  }
  const sy_plan_step *call = &at->plan->steps[at->step];
  if (!call->next_plan) {
    sy_plan_run_step(at->plan, at->step++, machine, at->slots, NULL);
    return;
  }
  char **table = sy_plan_step_table(call, at->slots, at->stage);
  const sy_plan *inner = call->next_plan(call->params, table, at->stage++);
  if (inner) {
    m->stack[m->depth++] = (progress){.plan = inner, .slots = table};
  } else {
    at->step++;
    at->stage = 0;
  }
}

bool sy_scheduler_run(const sy_plan *plan, const sy_machine *machine, int devices, char **slots, void *room) {
  device_state *states = memset(room, 0, sy_scheduler_bytes(devices));
  scheduler all = {devices, states, (sy_parcel *)(states + devices)};
  int nslots = plan->nparams + plan->nresults + 2;
  for (int d = 0; d < devices; d++, slots += nslots) {
    states[d].peers = (sy_peers){.device = d, .exchange = exchange, .context = &all};
    states[d].stack[states[d].depth++] = (progress){.plan = plan, .slots = slots};
    slots[nslots - 1] = (char *)&states[d].peers;
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (device_state *m = states; m < states + devices; m++) {
      for (; m->depth && !m->undelivered; moved = true) take_step(m, machine);
    }
  }
  bool finished = true;
  for (const device_state *m = states; m < states + devices; m++) finished &= !m->depth && !m->peers.stalled;
  return finished;
}

void sy_run_manual(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_manual_step *m = params;
  int nparams = m->plan->nparams, nvalues = nparams + m->plan->nresults;
  char **slots = (char **)operands[SY_MANUAL_SLOTS];
  for (int64_t core = 0; core < m->cores; core++, slots += nvalues + 2) {
    for (int i = 0; i < nvalues; i++) {
      char *parts = operands[SY_MANUAL_VALUES + (i < nparams ? m->plan->nresults + i : i - nparams)];
      slots[i] = parts ? parts + m->offsets[core * nvalues + i] : NULL;
    }
    slots[nvalues] = m->slab_bytes ? operands[SY_MANUAL_SLABS] + core * m->slab_bytes : NULL;
  }
  bool met = sy_scheduler_run(m->plan, machine, (int)m->cores, (char **)operands[SY_MANUAL_SLOTS],
                              operands[SY_MANUAL_SCHEDULER]);
  ((sy_peers *)operands[SY_MANUAL_PEERS])->stalled |= !met;
}

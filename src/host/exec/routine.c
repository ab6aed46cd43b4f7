#include "host/exec/routine.h"

void sy_routine_open_region(const sy_routine *routine, const char *const *constants, sy_frame *frame, int64_t n) {
  sy_routine_open(routine, frame);
  for (int i = 0; i < routine->nregs; i++) {
    if (constants[i]) frame->regs[i] = (char *)constants[i];
  }
  sy_routine_prepare(routine, frame, n);
}

void sy_call_plan(int64_t n, void *out, const void *a, const void *b, const void *c) {
  (void)n, (void)b, (void)c;
  sy_frame *frame = out;
  const sy_callee *called = a;
  const sy_plan *plan = called->plan;
  char *slots[3 * SY_MAX_RESULTS + 1], **results = slots + plan->nparams;
  memcpy((void *)slots, (void *)frame->regs, (size_t)plan->nparams * sizeof *slots);
  for (int64_t i = 0; i < plan->nresults; i++)
    results[i] = frame->bytes + SY_CALLEE_RESULTS_BYTES + i * SY_LARGEST_ELEMENT;
  results[plan->nresults] = frame->bytes + SY_CALLEE_SLAB_START;
  sy_plan_run(plan, &called->alone, slots);
  for (int i = 0; i < plan->nresults; i++) {
    memcpy(frame->regs[plan->nparams + i], results[i], (size_t)sy_dtype_bytes(plan->results[i].dtype));
  }
}

void sy_run_mapping(const sy_machine *machine, const void *params, char *const *operands) {
  (void)machine;
  const sy_mapping *m = params;
  sy_frame frame;
  sy_routine_open_region(&m->routine, m->constants, &frame, 1);
  for (int64_t element = 0; element < m->count; element++) {
    for (int i = 0; i < m->nresults + m->nparams; i++) {
      frame.regs[i < m->nresults ? m->routine.results[i] : i - m->nresults] = operands[i] + element * m->widths[i];
    }
    sy_routine_run(&m->routine, &frame, 1);
  }
}

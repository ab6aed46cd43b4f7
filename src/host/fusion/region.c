#include "host/fusion/region.h"

#include "host/core/nested.h"
#include "host/fusion/pointwise.h"
#include "host/fusion/routine.h"

enum { ELEMENT_NANOSECONDS = 100 };

static const sy_callee *compile_callee(sy_compiler *c, const sy_func *body) {
  sy_callee *called = SY_KEEP(c, sy_callee, 1);
  called->alone.kernels = c->machine->kernels;
  const sy_machine *machine = c->machine;
  int replicas = c->replicas;
  c->machine = &called->alone;
  c->replicas = 0;
  called->plan = sy_compile_function(c, body);
  c->machine = machine;
  c->replicas = replicas;
  if (called->plan->slab_bytes > SY_FRAME_BYTES - SY_CALLEE_SLAB_START) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "%s: its region needs more than %d bytes for one element",
                                  sy_ops[c->node->op].name, SY_FRAME_BYTES - SY_CALLEE_SLAB_START));
  }
  return called;
}

// The registers are the parameters, the results, the frame itself and the callee.
static sy_routine routine_of_plan(sy_compiler *c, const sy_func *body, const char *const **constants) {
  int frame = body->nparams + body->nresults, nregs = frame + 2;
  int32_t *places = SY_KEEP(c, int32_t, nregs);
  int *results = SY_KEEP(c, int, body->nresults);
  for (int i = 0; i < body->nresults; i++) {
    results[i] = body->nparams + i;
    places[results[i]] = i * SY_LARGEST_ELEMENT;
  }
  const char **fixed = SY_KEEP(c, const char *, nregs);
  fixed[frame + 1] = (const char *)compile_callee(c, body);
  *constants = fixed;
  sy_instruction *call = SY_KEEP(c, sy_instruction, 1);
  *call = (sy_instruction){.fn = sy_call_plan, .out = (uint16_t)frame, .a = (uint16_t)(frame + 1)};
  return (sy_routine){.block = 1, .nregs = nregs, .places = places, .nvectors = 1, .code = call, .results = results};
}

static void emit_mapping(sy_compiler *c, const sy_func *body, sy_expr *const *args, int64_t count, sy_expr **results) {
  int noperands = body->nresults + body->nparams;
  sy_address *operands = SY_NEW(c, sy_address, noperands);
  int *widths = SY_KEEP(c, int, noperands);
  for (int i = 0; i < noperands; i++) {
    int param = i - body->nresults;
    sy_dtype dtype = (param < 0 ? body->results[i] : body->params[param])->type.dtype;
    sy_array_view view =
        param < 0 ? sy_temporary(c, dtype, count)
                  : sy_value_dense_view(c, &(sy_value){sy_type_of(dtype, SY_INTS(count)), args[param]}, dtype);
    if (param < 0) results[i] = sy_expr_load(c, &view);
    operands[i] = view.at;
    widths[i] = sy_dtype_bytes(dtype);
  }
  sy_mapping *m = SY_NEW(c, sy_mapping, 1);
  *m = (sy_mapping){.widths = widths, .count = count, .nparams = body->nparams, .nresults = body->nresults};
  m->routine = routine_of_plan(c, body, &m->constants);
  sy_draft_step *step =
      sy_emit(c, sy_run_mapping, m, sizeof *m, body->nresults, noperands, (double)count * ELEMENT_NANOSECONDS);
  memcpy(step->operands, operands, (size_t)noperands * sizeof *operands);
}

sy_expr **sy_apply_region(sy_compiler *c, const sy_func *body, sy_expr *const *args, int64_t count) {
  sy_expr **exprs = sy_expr_region(c, body, args), **results = SY_NEW(c, sy_expr *, body->nresults);
  for (int i = 0; exprs && i < body->nresults; i++) results[i] = exprs[body->results[i]->id];
  if (!exprs) emit_mapping(c, body, args, count, results);
  return results;
}

sy_routine sy_routine_of_region(sy_compiler *c, const sy_func *body, const sy_dtype *params, const sy_dtype *results,
                                const char *const **constants) {
  sy_exprs inputs = {.n = body->nparams, .v = SY_NEW(c, sy_expr *, body->nparams)};
  for (int i = 0; i < body->nparams; i++) inputs.v[i] = sy_expr_input(c, params[i]);
  sy_expr **exprs = sy_expr_region(c, body, inputs.v);
  if (!exprs) return routine_of_plan(c, body, constants);
  sy_expr **roots = SY_NEW(c, sy_expr *, body->nresults);
  for (int i = 0; i < body->nresults; i++) roots[i] = sy_expr_as(c, exprs[body->results[i]->id], results[i]);
  sy_routine routine = sy_routine_build(c, body->nresults, roots, &inputs);
  const char **found = SY_KEEP(c, const char *, routine.nregs);
  for (int i = body->nparams; i < inputs.n; i++) found[i] = sy_expr_scalar(inputs.v[i]);
  *constants = found;
  return routine;
}

// Telling the client how each argument and result is divided. At our version of PJRT, XLA reads that from the
// attributes of the "optimized program". Ours is an outline: one custom call with the types that a core has.
#include <stdlib.h>

#include "host/pjrt/spmd.h"
#include "ir/print/placement_text.h"

static void write_shardings(sy_writer *w, const sy_spmd *spmd, const sy_plan *plan) {
  sy_write(w, "mhlo.spmd_parameters_shardings = [");
  for (int i = 0; i < plan->nparams; i++) {
    sy_write(w, i ? ", \"" : "\"");
    sy_write_sharding(w, sy_spmd_sharding(spmd, plan, i), spmd->sharers);
    sy_write(w, "\"");
  }
  sy_write(w, plan->nresults == 1 ? "], mhlo.spmd_output_sharding = \"" : "], mhlo.spmd_output_sharding = \"{");
  for (int i = 0; i < plan->nresults; i++) {
    sy_write_comma(w, i);
    sy_write_sharding(w, sy_spmd_sharding(spmd, plan, plan->nparams + i), spmd->sharers);
  }
  sy_write(w, plan->nresults == 1 ? "\"" : plan->nresults ? "}\"" : "replicated}\"");
}

enum { NAMES = 1, TYPES = 2 };

static void write_values(sy_writer *w, const PJRT_Executable *e, int first, int count, int what) {
  for (int i = 0; i < count; i++) {
    sy_write_comma(w, i);
    if (what & NAMES) {
      sy_write(w, "%v");
      sy_write_int(w, first + i);
    }
    if (what == (NAMES | TYPES)) sy_write(w, ": ");
    sy_type part = sy_spmd_part(e->spmd, e->plan, first + i);
    if (what & TYPES) sy_write_type(w, &part);
  }
}

static void write_outline(sy_writer *w, const PJRT_Executable *e) {
  int nparams = e->plan->nparams, nresults = e->plan->nresults;
  sy_write(w, "module @main attributes {");
  write_shardings(w, e->spmd, e->plan);
  sy_write(w, "} {\n  func.func @main(");
  write_values(w, e, 0, nparams, NAMES | TYPES);
  sy_write(w, ") -> (");
  write_values(w, e, nparams, nresults, TYPES);
  sy_write(w, ") {\n    ");
  write_values(w, e, nparams, nresults, NAMES);
  sy_write(w, nresults ? " = stablehlo.custom_call @systolic_plan(" : "stablehlo.custom_call @systolic_plan(");
  write_values(w, e, 0, nparams, NAMES);
  sy_write(w, ") : (");
  write_values(w, e, 0, nparams, TYPES);
  sy_write(w, ") -> (");
  write_values(w, e, nparams, nresults, TYPES);
  sy_write(w, ")\n    return ");
  write_values(w, e, nparams, nresults, NAMES);
  if (nresults) sy_write(w, " : ");
  write_values(w, e, nparams, nresults, TYPES);
  sy_write(w, "\n  }\n}\n");
}

// A call with no room for the code only asks for its size.
sy_error *sy_host_executable_outline(PJRT_Executable_OptimizedProgram_Args *args) {
  const sy_spmd *spmd = args->executable->spmd;
  if (!spmd || spmd->sharers == 1) {
    return sy_errorf(SY_UNIMPLEMENTED, "PJRT_Executable_OptimizedProgram is offered only for partitioned programs");
  }
  sy_writer w = {0};
  write_outline(&w, args->executable);
  PJRT_Program *program = args->program;
  sy_error *error = w.failed ? sy_out_of_memory() : NULL;
  if (!error && program->code && program->code_size < w.length) {
    error = sy_errorf(SY_INVALID, "the program has %zu bytes, and there is room for %zu", w.length, program->code_size);
  }
  if (!error && program->code) memcpy(program->code, w.text, w.length);
  program->code_size = w.length;
  sy_answer_text("mlir", &program->format, &program->format_size);
  free(w.text);
  return error;
}

// A compiled program: a list of steps over its arguments, its results and one scratch slab.
#pragma once

#include "host/kernels/kernels.h"
#include "ir/core/ir.h"

typedef struct sy_plan {
  int nparams, nresults;
  sy_type *params, *results;
  int *donations; // for each parameter, the result that it is donated to, or -1
  int *reuses;    // for each result, the donated parameter whose memory it may take over, or -1
  int64_t slab_bytes;
  int64_t own_bytes;  // what the plan itself takes
  double nanoseconds; // a rough guess at one run on one core
  bool per_core;      // it names cores outside any manual computation, so each runs all of it, on arrays of its own
  bool may_stall;     // it has collectives under control flow, which its devices might not all reach
  bool calls_back;    // it must run on the machine of an sy_caller
  int nsteps;
  const struct sy_call *steps;
  struct sy_plan *next_part; // the list of small plans that its steps run, which it owns
  const char *text;          // of such a part's program
  sy_arena arena;
} sy_plan;

// Who answers a plan's callbacks. The operands and the results to fill are dense arrays; an empty one is NULL.
// A plan owns nothing while it runs, so `call` may leave it by longjmp.
typedef struct sy_caller {
  sy_machine machine;
  void (*call)(struct sy_caller *caller, int64_t id, char *const *operands, char *const *results);
} sy_caller;

// Compiles the module's main function, and may add functions to the module. The plan does not refer to the module.
sy_error *sy_plan_create(const sy_machine *machine, sy_module *module, sy_plan **out);
void sy_plan_destroy(sy_plan *plan);

// `slots` holds the arguments, then the results, then the slab, which is aligned to SY_SCRATCH_ALIGNMENT. They do not
// overlap, except that a result may be the argument that `reuses` names. The machine is the one compiled for. A program
// of several devices takes an sy_peers after the slab.
void sy_plan_run(const sy_plan *plan, const sy_machine *machine, char *const *slots); // each step in turn
void sy_plan_run_step(const sy_plan *plan, int step, const sy_machine *machine, char *const *slots);
const char *sy_plan_step_name(const sy_plan *plan, int step); // borrowed from plan

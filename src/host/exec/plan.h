// A compiled program, and the code that runs it. Nothing under exec/ knows of the compiler.
//
// A plan is a list of steps. Each step calls one function with constant parameters and a list of addresses. An address
// is an offset into one of the run's slots: an argument, a result or the scratch slab. Running allocates nothing and
// cannot fail.
#pragma once

#include "host/kernels/kernels.h"
#include "ir/core/ir.h"

enum { SY_MAX_STEP_OPERANDS = 512 };

typedef void (*sy_step_fn)(const sy_machine *machine, const void *params, char *const *operands);

struct sy_plan;

// Drives a step of control flow. It returns the plan to run next, with `table` as that plan's slots, or NULL when the
// step is over. `stage` counts the calls within one run of the step, from 0.
typedef const struct sy_plan *(*sy_next_plan_fn)(const void *params, char **table, int64_t stage);

enum { SY_PLACE_FIXED = -1, SY_PLACE_DYNAMIC = -2, SY_PLACE_PACKED = -3 };

// An address that is resolved when the step runs. `slot` is the index of a slot, or one of the kinds above.
// SY_PLACE_PACKED is the packed weight whose number is `offset`.
typedef struct sy_place {
  int slot;
  union {
    int64_t offset;
    const char *fixed;
    const struct sy_dynamic_place *shifted;
  };
} sy_place;

// `base` plus `bytes` times an index that is read from memory and clamped to 0 .. limit.
typedef struct sy_dynamic_place {
  sy_place base, index;
  sy_dtype dtype;
  int64_t limit, bytes;
} sy_dynamic_place;

typedef struct sy_plan_step {
  sy_step_fn run;
  const void *params;
  const sy_place *operands;
  int noperands;
  bool alone;       // it runs without the thread pool
  bool tabled;      // operand 0 is scratch for the table of all its addresses, so there may be any number of them
  const char *name; // in a profile
  sy_next_plan_fn next_plan; // control flow has this in place of `run`
} sy_plan_step;

// A product whose right factor lies in an argument, and takes long enough to pack that the packed form is worth
// keeping.
typedef struct sy_packing {
  const sy_product_plan *product;
  int param;
  int64_t offset;
} sy_packing;

typedef struct sy_plan {
  int nparams, nresults;
  sy_type *params, *results;
  int *donations; // for each parameter, the result that it is donated to, or -1
  int *reuses;    // for each result, the donated parameter whose memory it may take over, or -1
  int64_t slab_bytes;
  int64_t own_bytes;  // what the plan itself takes
  double nanoseconds; // an estimate of one run on one core
  bool per_core;      // it uses partition ids outside a manual computation, so each core runs all of it
  bool may_stall;     // it has collectives under control flow, which its devices might not all reach
  bool calls_back;    // it must run on the machine of an sy_caller
  int nsteps, npackings;
  const sy_packing *packings;
  const sy_plan_step *steps;
  struct sy_plan *next_part; // the list of the small plans that dequantise its weights, which it owns
  const char *text;          // the program of such a small plan, by which equal ones are found
  sy_arena arena;
} sy_plan;

// Answers a plan's callbacks. The operands and the results to fill are dense arrays, and an empty one is NULL. A plan
// owns nothing while it runs, so `call` may leave it by longjmp.
typedef struct sy_caller {
  sy_machine machine;
  void (*call)(struct sy_caller *caller, int64_t id, char *const *operands, char *const *results);
} sy_caller;

void sy_plan_destroy(sy_plan *plan);

// `slots` holds the arguments, then the results, then the slab, which is aligned to SY_SCRATCH_ALIGNMENT. They do not
// overlap, except that a result may be the argument that `reuses` names. The machine is the one compiled for. A program
// of several devices takes an sy_peers after the slab.
void sy_plan_run(const sy_plan *plan, const sy_machine *machine, char *const *slots); // each step in turn
// `packed` is NULL, or has for each of the plan's packings the packed form or NULL.
void sy_plan_run_step(const sy_plan *plan, int step, const sy_machine *machine, char *const *slots,
                      char *const *packed);
// Makes each packed form for which `to` has room and not NULL. It works in the slab, so it comes before the steps.
void sy_plan_pack(const sy_plan *plan, const sy_machine *machine, char *const *slots, char *const *to);
const char *sy_plan_step_name(const sy_plan *plan, int step); // borrowed from plan

// Returns the table of addresses of a tabled step. At stage 0 it also fills the table in.
char **sy_plan_step_table(const sy_plan_step *call, char *const *slots, int64_t stage);

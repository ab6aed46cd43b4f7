// A program under construction, with its inputs, and ways to run it.
#pragma once

#include "host/passes/pipeline.h"
#include "ir/core/build.h"

enum { TRIAL_ARRAYS = 512 };

typedef struct trial {
  sy_module *module;
  sy_func *func;
  int ninputs, noutputs;
  char *inputs[TRIAL_ARRAYS];
  sy_node *outputs[TRIAL_ARRAYS];
  sy_node *donors[TRIAL_ARRAYS]; // for each output, the parameter that is donated to it
  const char *source;            // if the module was read from this text, XLA is given that instead
} trial;

void random_seed(uint64_t seed);
int64_t random_in(int64_t low, int64_t high); // both included

void trial_open(trial *t);
void trial_close(trial *t);
// A parameter of random multiples of `unit`, from low to high times it.
sy_node *trial_input(trial *t, sy_dtype dtype, sy_ints dims, int64_t low, int64_t high, double unit);
void trial_output(trial *t, sy_node *x, sy_node *donor);

sy_error *trial_plan(trial *t, const sy_machine *machine, sy_plan **out);
// Runs in arrays of exactly the right size, in place where the plan allows. The caller frees the results.
void trial_run(const trial *t, const sy_plan *plan, const sy_machine *machine, char **results);
const sy_machine *test_machine(bool threaded);

typedef struct trial_cost {
  int steps;
  int64_t slab, own_bytes;
  bool in_place; // the first result takes over its donor
} trial_cost;

// What the plan for one thread costs, with `result` as the last output. Checks trial_agrees too.
trial_cost trial_measure(trial *t, sy_node *result, sy_node *donor, double tolerance);

// Whether the host compiler gives XLA's results, to within tolerance * (1 + |result|), and the same bits with one
// thread and with several. Closes the trial.
bool trial_agrees(trial *t, double tolerance);

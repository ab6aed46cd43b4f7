// Runs a recipe: gathers its buffers, launches its program, and gives the outputs to their cells. The caller holds the
// context's lock.
#pragma once

#include "aten/launch/lookup.h"

sy_error *sy_launch(sy_context *context, const sy_recipe *recipe, const sy_feed *feed);
// This is the last step of sy_launch. It gives each output to its cell, and watches the flags that report mistakes.
void sy_assign_outputs(const sy_context *context, const sy_recipe *recipe, const sy_feed *feed, sy_buffer **outputs);

// Describes the recipe's results and creates their cells. It creates none if an out= tensor must first be resized.
sy_error *sy_prepare_results(const sy_recipe *recipe, sy_results *out);
void sy_discard_results(sy_results *results);

// Finds the program of one call and launches it.
sy_error *sy_run_request(sy_context *context, const sy_lower_request *request, sy_lookup lookup, sy_results *out);
// Does the same for a program of our own that is no ATen op. `lower` receives the arguments as they are.
sy_error *sy_run_internal(sy_context *context, const char *name, sy_lower_fn lower, int nargs, sy_arg *args,
                          sy_results *out);

// Compiling a function as a plan inside the program's plan: the body of a loop, a branch or a manual computation.
#pragma once

#include "host/core/step.h"

// A dense view of the array in a slot.
sy_array_view sy_slot_view(sy_compiler *c, int slot, const sy_type *type);
// Views of the nodes in consecutive slots. *types gets their types, in the plan's memory.
sy_array_view *sy_open_slots(sy_compiler *c, int count, sy_node *const *nodes, int first_slot, sy_type **types);
// Lets the result take over the argument's memory, if the memory plan finds that safe.
void sy_offer_argument(const sy_array_view *argument, const sy_array_view *result);

// The caller chooses the slots of the parameters, the results and the slab.
sy_plan *sy_compile_inner(sy_compiler *c, const sy_func *func, const sy_array_view *params,
                          const sy_array_view *results, int slab_slot);
// The slots are those that sy_plan_run describes.
sy_plan *sy_compile_function(sy_compiler *c, const sy_func *func);

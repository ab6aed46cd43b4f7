// The inside of an sy_lowering, for the files that build one and turn it into a recipe. Lowerings do not see it.
#pragma once

#include "aten/program/lowering.h"
#include "aten/program/recipe.h"

// A cell as the program sees it. Whoever opens the lowering sets `stored` and `dropped`.
typedef struct sy_base {
  const sy_type *stored; // the type of its buffer; NULL if it has none
  bool dropped;          // nothing reads the cell afterwards, so its new contents are no output
  sy_node *parameter;    // once it has been read
  sy_node *written;      // its new contents
} sy_base;

typedef struct sy_yielded {
  sy_node *value;
  sy_list order;
} sy_yielded;

struct sy_lowering {
  sy_recipe *recipe; // its inputs and outputs grow as the lowering goes
  int input_room, output_room;
  const sy_target *target;
  const struct sy_user_options *options; // of its calls, which all have the same
  sy_module *module;
  int nslots;
  sy_base *bases;
  sy_node **values; // of the recipe's outputs
  bool literal;     // every scalar is a constant of the program
  bool fused;       // a result may feed another call in the same program

  // The call that is being lowered.
  const sy_lower_request *request;
  int first_place;
  int nyielded;
  sy_yielded yielded[SY_MAX_RETURNS];
};

// `offsets` has `nplaces` entries, which are copied. After success, sy_lowering_close must follow.
sy_error *sy_lowering_open(sy_lowering *l, const sy_target *target, int nslots, int nplaces, const int64_t *offsets);
// Each defined result takes a slot of its own, from `first_result` on.
void sy_lower_call(sy_lowering *l, const sy_lower_request *request, int first_place, int first_result);
// Completes the module: the written cells become its results, and take over the buffers of their old contents. If the
// recipe has no outputs afterwards, there is nothing to compile.
sy_error *sy_lowering_finish(sy_lowering *l);
sy_recipe *sy_lowering_close(sy_lowering *l); // frees the module, and gives the caller the recipe

// Returns the parameter that `input` feeds, and adds it on first use.
sy_node *sy_add_input(sy_lowering *l, const sy_recipe_input *input, const sy_type *type);
void sy_add_output(sy_lowering *l, const sy_recipe_output *output, sy_node *value);
sy_node *sy_read_view(sy_lowering *l, const sy_arg *arg);

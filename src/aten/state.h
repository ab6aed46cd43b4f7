// The inside of an sy_lowering, for the files that build one and turn it into a recipe. Lowerings do not see it.
#pragma once

#include "aten/lowering.h"
#include "aten/recipe.h"

// A cell as the program sees it.
typedef struct sy_base {
  sy_node *parameter; // once it has been read
  sy_node *written;   // its new contents
} sy_base;

typedef struct sy_yielded {
  sy_node *value;
  sy_list order;
} sy_yielded;

struct sy_lowering {
  const sy_request *request;
  sy_recipe *recipe; // its inputs and outputs grow as the lowering goes
  int input_room, output_room;
  sy_module *module;
  sy_base *bases;   // by the first place of each cell
  sy_node **values; // of the recipe's outputs
  int nyielded;
  sy_yielded yielded[SY_MAX_RETURNS];
};

// The parameter that `input` feeds, added on first use.
sy_node *sy_add_input(sy_lowering *l, const sy_input *input, const sy_type *type);
void sy_add_output(sy_lowering *l, const sy_output *output, sy_node *value);
sy_node *sy_read_view(sy_lowering *l, const sy_arg *arg);

// A recipe is the result of lowering one or more calls: their program, and the rules by which any later calls with the
// same key supply its inputs and receive its outputs.
#pragma once

#include "aten/program/op.h"
#include "base/arena.h"
#include "ir/algorithms/list.h"
#include "runtime/client/runtime.h"

// The values for one launch of a recipe. A slot is an index into `cells`, and a place is an index into `numbers`. A
// call has a place for each argument, which holds a scalar's value or a view's offset, and then one for its random key.
typedef struct sy_feed {
  sy_cell **cells;
  sy_scalar *numbers;
} sy_feed;

typedef enum sy_input_source {
  SY_FROM_CELL,
  SY_FROM_NUMBER,
  SY_FROM_IMAGINARY, // that part of a number
  SY_FROM_DIGIT,     // number / unit % extent
} sy_input_source;

typedef struct sy_recipe_input {
  sy_input_source source;
  int index; // a slot or a place
  sy_dtype dtype;
  uint64_t unit, extent;
} sy_recipe_input;

// Returns the bits of the scalar that an input takes from a number.
uint64_t sy_input_bits(const sy_recipe_input *input, const sy_scalar *number);

// An output is the new contents of a cell or, if it has a message, a flag that reports a mistake.
typedef struct sy_recipe_output {
  int slot;
  sy_code code;
  const char *message;
} sy_recipe_output;

// A list of offsets has, for each place, the offset that a program was built for, or one of these.
#define SY_OFFSET_VARIES INT64_C(-1) // it is an input of the program
#define SY_NO_OFFSET INT64_C(-2)     // the place is no partial view

typedef struct sy_recipe {
  sy_arena arena;
  int users;           // changed only under the context's lock
  sy_program *program; // NULL when there is nothing to run, and in a signature
  int ninputs, noutputs;
  sy_recipe_input *inputs;
  sy_recipe_output *outputs;
  int64_t *offsets;

  // These describe the results of a single call.
  int nresults;
  bool resize;
  sy_result *results; // without cells; an undefined one has a negative rank

  // A signature is a recipe that was not compiled. It tells a recording what the results are, and keeps the call so
  // that it can be lowered later.
  sy_call call;
  int64_t serial; // identifies the signature, and is never reused
} sy_recipe;

int64_t sy_recipe_bytes(const sy_recipe *recipe); // with its program
void sy_recipe_release(sy_recipe *recipe);
// Returns whether its program has failed to compile in the background. Whoever finds such a recipe compiles it again
// and waits, so that the call either works or fails at once.
bool sy_recipe_failed(const sy_recipe *recipe);
// Returns whether a recipe can be launched with these offsets. Each offset that differs from the recipe's is replaced
// by SY_OFFSET_VARIES, so an offset is a constant of the program until it has changed once, and an input from then on.
bool sy_recipe_serves(const sy_recipe *recipe, int count, int64_t *offsets);

// A call that is ready to be lowered: its arguments have their places, and its cells have their slots.
typedef struct sy_lower_request {
  const sy_call *call;
  sy_lower_fn lower;
  bool to_targets;
  sy_ints measured;
} sy_lower_request;

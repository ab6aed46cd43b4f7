// One or more lowered calls: their program, and how the arguments of any calls with the same key feed it.
#pragma once

#include "aten/tensor/aten.h"
#include "aten/tensor/list.h"
#include "base/arena.h"

// What a launch is given. Cells are found by slot, and numbers by place. A call has a place for each of its arguments,
// holding a scalar's value or a view's offset, and then one for its random key.
typedef struct sy_feed {
  sy_cell **cells;
  sy_scalar *numbers;
} sy_feed;

typedef enum sy_source {
  SY_FROM_CELL,
  SY_FROM_NUMBER,
  SY_FROM_IMAGINARY, // that part of a number
  SY_FROM_DIGIT,     // number / unit % extent
} sy_source;

typedef struct sy_input {
  sy_source source;
  int index; // a slot or a place
  sy_dtype dtype;
  uint64_t unit, extent;
} sy_input;

// The new contents of a cell or, if it has a message, a flag that reports a mistake.
typedef struct sy_output {
  int slot;
  sy_code code;
  const char *message;
} sy_output;

// A list of offsets has, for each place, the offset that a program was built for, or one of these.
#define SY_OFFSET_VARIES INT64_C(-1) // it is an input of the program
#define SY_NO_OFFSET INT64_C(-2)     // the place is no partial view

typedef struct sy_recipe {
  sy_arena arena;
  int users;           // changed only under the context's lock
  sy_program *program; // NULL when there is nothing to run, and in a signature
  int ninputs, noutputs;
  sy_input *inputs;
  sy_output *outputs;
  int64_t *offsets;

  // Of a single call.
  int nresults;
  bool resize;
  sy_result *results; // without cells; an undefined one has a negative rank

  // A signature is a recipe that was not compiled: it tells a recording the results, and keeps the call for later.
  sy_call call;
  int64_t serial; // never used twice

  // Kept by the cache.
  struct sy_recipe *older, *newer;
  const void *key;
  size_t key_bytes;
  int64_t bytes;
} sy_recipe;

int64_t sy_recipe_bytes(const sy_recipe *recipe); // with its program
void sy_recipe_release(sy_recipe *recipe);

// A call whose arguments have their places and whose cells have their slots, with what else decides its program.
typedef struct sy_request {
  const sy_call *call;
  sy_lower_fn lower;
  bool to_targets;
  sy_ints measured;
} sy_request;

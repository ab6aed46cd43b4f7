// A lowered call: its program, and how the arguments of any call with the same key feed it and receive its results.
#pragma once

#include "aten/aten.h"
#include "aten/list.h"
#include "base/arena.h"

typedef enum sy_source {
  SY_FROM_CELL,
  SY_FROM_SCALAR,
  SY_FROM_OFFSET, // the view's offset / unit % extent
  SY_FROM_SEED,   // word `place` of the key
} sy_source;

typedef struct sy_input {
  sy_source source;
  int place;
  sy_dtype dtype;
  int64_t unit, extent;
} sy_input;

typedef enum sy_sink { SY_TO_CELL, SY_TO_RESULT, SY_TO_WATCH } sy_sink;

typedef struct sy_output {
  sy_sink sink;
  int place; // of the argument or the result
  sy_code code;
  const char *message;
} sy_output;

// The offset of a view is either an input of the program or one of these values.
#define SY_OFFSET_VARIES INT64_C(-1)

typedef struct sy_recipe {
  sy_arena arena;
  sy_program *program; // NULL when there is nothing to run
  int ninputs, noutputs;
  sy_input *inputs;
  sy_output *outputs;
  int64_t *offsets; // for each argument; only those of partial views count
  int nresults;
  bool resize;
  sy_result *results; // without cells; an undefined one has a negative rank
} sy_recipe;

// A call whose arguments have their places, with what else decides its program.
typedef struct sy_request {
  const sy_call *call;
  sy_lower_fn lower;
  bool to_targets;
  sy_ints measured;
} sy_request;

// The cells' first_place must be those of this call. `offsets` is copied.
sy_error *sy_recipe_create(sy_device *device, const sy_request *request, const int64_t *offsets, sy_recipe **out);
void sy_recipe_destroy(sy_recipe *recipe);

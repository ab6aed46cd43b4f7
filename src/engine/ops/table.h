// The ops that a graph may call: every op in aten's table of lowerings, and those that the tables here build from them.
#pragma once

#include "engine/ops/term.h"

typedef struct sy_player sy_player; // see player.h

// The arguments have been checked against the row's declaration. Those past the last read as none.
typedef sy_term (*sy_play_fn)(sy_player *p, const sy_term *a);

// An op that has no lowering of its own, because PyTorch builds it from others or it only computes sizes.
typedef struct sy_engine_row {
  const char *names;       // overloads with the same parameters, separated by spaces
  const char *declaration; // of the parameters, as aten's schema.h describes it
  sy_play_fn play;
  const char *other; // the name of another op, for `play` to read
  int variant;       // for `play` to read
} sy_engine_row;

// Each table ends with an empty row.
extern const sy_engine_row sy_number_rows[], sy_view_rows[], sy_factory_rows[], sy_layer_rows[], sy_product_rows[],
    sy_arrangement_rows[];

// One overload. It has either a row or a lowering.
typedef struct sy_engine_op {
  const sy_schema *schema;
  const sy_engine_row *row;
  const sy_aten_op *lowering;
  bool is_view; // its in-place form changes only sizes and strides
} sy_engine_op;

typedef struct sy_op_form {
  const sy_engine_op *op; // NULL if there is none
  bool in_place;
} sy_op_form;

sy_op_form sy_op_form_named(const char *name);

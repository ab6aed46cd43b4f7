// The ops that a graph may call: those that have a lowering, and those that are worked out here.
#pragma once

#include "engine/ops/term.h"

typedef struct sy_player sy_player; // see player.h

// Its arguments have the kinds that the row's letters say. Those past the last read as none.
typedef sy_term (*sy_play_fn)(sy_player *p, const sy_term *a);

typedef struct sy_engine_row {
  const char *letters; // of the arguments; docs/engine-format.md lists them
  const char *names;   // separated by spaces
  sy_play_fn play;     // NULL if the lowering of each name does it
  const char *other;   // an op, for `play` to read
  int variant;         // likewise
} sy_engine_row;

// Each ends with an empty row.
extern const sy_engine_row sy_lowered_rows[], sy_number_rows[], sy_view_rows[], sy_factory_rows[], sy_layer_rows[],
    sy_product_rows[], sy_arrangement_rows[];

typedef struct sy_engine_op {
  const char *name, *label; // the second has "aten::" in front
  const sy_engine_row *row;
  const sy_aten_op *lowering;
  bool is_view; // so its in-place form only changes sizes and strides
} sy_engine_op;

typedef struct sy_form {
  const sy_engine_op *op; // NULL if there is none
  bool in_place;
} sy_form;

sy_form sy_form_named(const char *name);

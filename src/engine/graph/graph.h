// A graph, as it is read from its bytes. It never changes afterwards.
#pragma once

#include "base/arena.h"
#include "engine/engine.h"
#include "engine/ops/table.h"

enum { SY_MAX_GRAPH_BYTES = 256 << 20 };

typedef struct sy_graph_op {
  const char *name;
  sy_op_form form; // with no op if engines have none of that name
} sy_graph_op;

typedef struct sy_graph_call {
  const sy_graph_op *op;
  int nargs;
  const sy_term *args;
} sy_graph_call;

typedef struct sy_graph {
  sy_arena arena;
  sy_engine_info info;
  sy_dtype default_float;
  int nops;
  const sy_graph_op *ops;
  const sy_graph_call *calls;
  const int *output_values;
  const char *body; // its bytes after the metadata
  size_t body_bytes;
} sy_graph;

// `out` starts zeroed. Its arena is to be destroyed even after a failure.
sy_error *sy_graph_read(const void *bytes, size_t count, sy_graph *out);
sy_error *sy_graph_check_ops(const sy_graph *graph); // the error lists those that cannot run
sy_error *sy_find_port(const char *kind, const sy_port *ports, int count, const char *name, int *out);
bool sy_is_utf8(const char *text, size_t length); // it must also hold no zero byte
// Checks the inputs against their declarations, and works out the value of each dimension.
sy_error *sy_graph_bind(const sy_graph *graph, const sy_type *inputs, int64_t *dimensions);
// Consumes the error, and adds the value and the range of each dimension to it.
sy_error *sy_graph_add_dimensions_to_error(const sy_graph *graph, const int64_t *dimensions, sy_error *error);
sy_error *sy_graph_check_output(const sy_graph *graph, int index, const sy_type *type);

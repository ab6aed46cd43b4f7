// Replays a graph for inputs of one shape.
#pragma once

#include "aten/record/capture.h"
#include "engine/graph/graph.h"

typedef struct sy_graph_replay_args {
  sy_context *context;
  const sy_graph *graph;
  const sy_type *inputs;
  const int64_t *dimensions;
  sy_precisions precisions;
  // If not NULL, as for sy_engine_check.
  void (*refused)(void *user, int call, const char *op, const char *why, sy_expected *expected);
  void *user;
} sy_graph_replay_args;

// The capture takes the inputs and then the weights, and returns a dense cell for each output. If `out` is NULL nothing
// is compiled, and `outputs` is not used.
sy_error *sy_graph_replay(const sy_graph_replay_args *replay, sy_type *outputs, sy_capture **out);

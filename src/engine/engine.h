// Engines: ATen calls whose sizes are expressions of declared dimensions, with their weights. Each new shape is
// replayed through the lowerings into one program. docs/reference/engine-format.md defines a graph's bytes and the file
// around them.
//
// Every call is thread-safe.
#pragma once

#include "aten/aten.h"

enum { SY_ENGINE_VERSION = 1, SY_ENGINE_SHAPES = 64 }; // of the files that are written; how many shapes are kept

typedef struct sy_engine sy_engine;

// What an engine declares. It is all borrowed from the engine. Texts are UTF-8 and end with a zero.

typedef struct sy_dimension {
  const char *name;
  int64_t min, max; // INT64_MAX for no bound
} sy_dimension;

// scale * dimension + offset. Where `dimension` is -1 it is just `offset`, which for an output may be -1: it varies.
typedef struct sy_extent {
  int dimension;
  int64_t scale, offset;
} sy_extent;

typedef struct sy_port {
  const char *name;
  sy_dtype dtype;
  int rank;
  const sy_extent *sizes;
} sy_port;

typedef struct sy_weight {
  int nnames; // at least one; more if it is shared
  const char **names;
  sy_type type;
} sy_weight;

typedef struct sy_engine_info {
  int version, ndimensions, ninputs, nweights, noutputs, ncalls;
  const sy_dimension *dimensions;
  const sy_port *inputs, *outputs;
  const sy_weight *weights;
  int64_t weight_bytes;
  const char *metadata;
} sy_engine_info;

const sy_engine_info *sy_engine_describe(const sy_engine *engine);
// The least and the greatest size that an extent allows.
void sy_extent_range(const sy_engine_info *info, const sy_extent *extent, int64_t *min, int64_t *max);
sy_error *sy_engine_find_input(const sy_engine *engine, const char *name, int *out); // the error lists the inputs
sy_error *sy_engine_find_output(const sy_engine *engine, const char *name, int *out);
int sy_engine_dtype_number(sy_dtype dtype); // the format's, or 0 if it has none
bool sy_engine_dtype_from(int64_t number, sy_dtype *out);
const char *sy_engine_dtype_name(sy_dtype dtype); // "bfloat16"

// The schema of an op that engines can run, or NULL. An in-place form has the schema of its functional form.
const sy_schema *sy_engine_op_named(const char *name);
const sy_schema *sy_engine_op_at(int index); // NULL past the last; the in-place forms of these are not listed

// Where a weight's elements are: in `tensor` if that has a cell, or else dense and row-major at `elements`. Neither is
// copied where that can be avoided. The engine never sees later writes to a tensor. `elements` must not change, unless
// they are `transient`: then they are copied before the call returns. `release`, if not NULL, is called once when
// `elements` is no longer needed, on any thread, and also if the call that was given it fails.
typedef struct sy_weight_source {
  sy_tensor tensor; // for `elements` too it gives the dtype, the rank and the sizes
  const void *elements;
  void (*release)(void *owner);
  void *owner;
  bool transient;
} sy_weight_source;

// `graph` is copied. It may have ops that cannot run, for sy_engine_check to report. The context outlives the engine.
sy_error *sy_engine_create(sy_context *context, const void *graph, size_t bytes, int nweights,
                           const sy_weight_source *weights, sy_engine **out);
// Reads the weights into memory of the engine's own, and has no more use for the file. The graph's checksum is always
// checked, and with `verify` theirs. With a NULL context they stay in the file, and the engine can only be described,
// verified and saved.
sy_error *sy_engine_load(sy_context *context, const char *path, bool verify, sy_engine **out);
sy_error *sy_engine_verify(sy_engine *engine); // the checksums that loading left unchecked
sy_error *sy_engine_save(sy_engine *engine, const char *path, const char *metadata); // NULL keeps the engine's own
// Replaces the weights at these indices, all or none. Nothing is compiled again.
sy_error *sy_engine_refit(sy_engine *engine, int count, const int *indices, const sy_weight_source *weights);
void sy_engine_destroy(sy_engine *engine); // after its shapes

// What a failed call should have given, so that the calls that use it can be checked too.
typedef struct sy_expected {
  int count; // starts as 0, which skips them
  bool tuple;
  sy_type types[SY_MAX_RETURNS];
} sy_expected;

// Replays the graph for inputs of these types without compiling it, and calls `refused` for each call that cannot be
// lowered. It fails for inputs that are not as declared, and for outputs that are not.
sy_error *sy_engine_check(sy_engine *engine, const sy_type *inputs,
                          void (*refused)(void *user, int call, const char *op, const char *why, sy_expected *expected),
                          void *user);

// An engine's program for inputs of one shape.
typedef struct sy_shape sy_shape;

// Checks one type for each input against the declarations, and compiles unless the shape is among those kept.
sy_error *sy_engine_specialise(sy_engine *engine, const sy_type *inputs, sy_precisions precisions, sy_shape **out);
void sy_shape_release(sy_shape *shape);
const sy_type *sy_shape_outputs(const sy_shape *shape);
uint64_t sy_shape_draws(const sy_shape *shape); // how many of its calls are random
// Queues one run. The inputs have the types that were specialised, and any strides. Each of `outputs` receives a new
// cell, which is the caller's, with dense row-major elements.
sy_error *sy_shape_run(sy_shape *shape, const sy_tensor *inputs, uint64_t seed, uint64_t first_draw, sy_cell **outputs);

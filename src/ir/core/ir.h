// StableHLO in memory. A module owns functions and nodes in one arena; nodes are immutable and interned.
//
// Building does not report failure call by call. The first error sticks to the module, and from then on every builder
// returns a placeholder (an f32 scalar that is safe to read and to pass on), so callers nest calls freely and ask
// sy_module_check() once at the end.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/type.h"
#include "ir/core/ops.h"

typedef struct sy_module sy_module;
typedef struct sy_func sy_func;
typedef struct sy_node sy_node;

// Going past one of these is an error.
enum {
  SY_MAX_NODES = 1 << 22, // in a function, with its regions and decompositions counted at each use
  SY_MAX_NESTING = 24,    // of regions and decompositions
  SY_MAX_RESULTS = 64,    // of one node; WHILE, CASE and COMPOSITE may have more, which the placeholder lacks
  SY_MAX_SETTINGS = 64,
  SY_MAX_REPLICAS = 1024, // and devices of one program
};
#define SY_MAX_BYTES (INT64_C(1) << 50) // of an array, with empty dimensions counted as 1

typedef struct sy_ints {
  int n;
  const int64_t *v;
} sy_ints;

#define SY_INTS(...) \
  ((sy_ints){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (const int64_t[]){__VA_ARGS__}})
#define SY_NO_INTS ((sy_ints){0, NULL})

// An entry of a composite's attributes. All are numbers, written as f64.
typedef struct sy_setting {
  const char *name;
  double value;
} sy_setting;

// An attribute that holds arbitrary bytes, such as a custom call's backend_config. It is written as an escaped string.
typedef struct sy_bytes_attr {
  const char *name;
  const void *data;
  size_t size;
} sy_bytes_attr;

// One op. A node with several results is used only through its RESULT nodes, one for each, which follow it at once;
// its own `type` is that of the first.
struct sy_node {
  sy_op op;
  int id; // its place in func->nodes; operands come before their users
  sy_func *func;
  sy_type type;
  int nargs;
  sy_node *const *args;
  int nresults;
  sy_node *const *results; // the node itself when there is one
  sy_ints attrs[SY_MAX_ATTRS];
  const sy_func *body; // the region of SCATTER, REDUCE, REDUCE_WINDOW and SORT; a COMPOSITE's decomposition
  int nregions;        // WHILE and CASE: see control.h
  const sy_func *const *regions;
  const void *data; // CONSTANT: every element in row-major order, or just one if `splat`
  bool splat;
  const char *name; // of a COMPOSITE, or the target of a CUSTOM_CALL
  int nsettings;
  const sy_setting *settings;
  int nbytes_attrs; // CUSTOM_CALL
  const sy_bytes_attr *bytes_attrs;
  const sy_type *result_types; // CUSTOM_CALL: `nresults` of them, which the key gives
};

// A function or a region. It sees only its own nodes.
struct sy_func {
  sy_module *module;
  int nnodes;
  sy_node **nodes; // in creation order, unused ones included
  int nparams;
  sy_node **params;
  int *aliases; // for each parameter, the result that it is donated to, or -1
  int nresults;
  sy_node **results;
};

sy_error *sy_module_create(sy_module **out); // with an empty main function
void sy_module_destroy(sy_module *module);
sy_func *sy_module_main(const sy_module *module);
sy_arena *sy_module_arena(sy_module *module);
void sy_module_fail(sy_module *module, sy_error *error); // takes the error; only the first is kept
bool sy_module_failed(const sy_module *module);
sy_error *sy_module_check(const sy_module *module); // a copy of the first error

sy_func *sy_func_create(sy_module *module);
sy_node *sy_func_placeholder(sy_func *func); // what builders return after a failure
sy_node *sy_parameter(sy_func *func, const sy_type *type);
void sy_func_return(sy_func *func, int count, sy_node *const *results);
void sy_func_donate(sy_node *parameter, int result); // after sy_func_return; the two types must be equal

// Checks `key` against its op's shape rule and returns the equal node, new or existing, with everything copied into
// the arena. The key gives op, args, attrs, body, regions, data, splat, name, settings and the fields of a custom call,
// and as much of `type` as the rule cannot work out: the element type of CONVERT, BITCAST, DOT and CONVOLUTION, the
// sizes of BROADCAST and RESHAPE, and the whole of it for CONSTANT and IOTA. An attribute left empty gets its default.
// A body must have returned, and its parameters and results are fixed from then on.
sy_node *sy_intern(sy_func *func, const sy_node *key);

// Whether an array may have this type: a known element type, no negative size, and within the limits.
sy_error *sy_type_check(const sy_type *type);

// Sets live[id] for the nodes that the results depend on. `live` has func->nnodes entries.
void sy_func_mark_live(const sy_func *func, bool *live);

static inline int64_t sy_attr(const sy_node *node, int place) { return node->attrs[place].v[0]; }
static inline sy_ints sy_dims(const sy_node *node) { return (sy_ints){node->type.rank, node->type.dims}; }
double sy_node_setting(const sy_node *composite, const char *name, double absent);

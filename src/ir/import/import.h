// The importer turns a source tree into a module. Most ops have a node of their own; a handler expands each other one.
//
// A failure sticks to the module, as in the builders, so a handler carries on, and checks only before it relies on a
// size or a count. Tuples are flattened into their tensors, and a token is a tensor<0xi1>.
#pragma once

#include "base/map.h"
#include "ir/algorithms/nodes.h"
#include "ir/core/placement.h"
#include "ir/import/source.h"

typedef struct sy_values {
  int count;
  sy_node **at;
} sy_values;

// The values from outside that the regions of one op use. Each region takes them all, after its own parameters.
typedef struct sy_closure {
  sy_map places; // from a node to its place in `captured`
  sy_values captured;
} sy_closure;

// A function that is being built.
typedef struct sy_scope {
  sy_func *func;
  struct sy_scope *outer;
  int depth, own_params;
  sy_closure *closure; // if NULL, only constants and what is computed from them can come in
  sy_map copies;       // from a node of `outer` to the same value here
} sy_scope;

typedef struct sy_importer {
  sy_module *module;
  sy_arena arena;
  const sy_source_op *module_op;
  sy_map symbols;
  sy_scope *scope;
  int depth;     // of calls and regions
  int64_t work;  // see sy_import_charge
  int64_t draws; // rng ops so far
  bool keeps_kernels;
  bool blamed; // the module's error names its op
} sy_importer;

// An op that is being imported.
typedef struct sy_site {
  sy_importer *im;
  const sy_source_op *op;
  sy_func *func;
  int nargs, nresults;
  sy_node **args;
  const sy_source_type **types; // of the results, all tensors
  sy_node **results;            // for the handler to set
} sy_site;

// Lists of these end with one that has no name. A count of -1 is any number.
typedef struct sy_handler {
  const char *name; // with no "stablehlo." or "func."; or "@" and the target of a custom call
  void (*import)(sy_site *site);
  int nargs, nresults, nregions;
  bool moves; // it only hands values on, so those of a narrow type need no rounding
} sy_handler;

extern const sy_handler sy_control_handlers[], sy_pointwise_handlers[], sy_array_handlers[], sy_random_handlers[],
    sy_custom_handlers[], sy_device_handlers[];
extern const sy_handler sy_kernel_handler; // for tpu_custom_call

// ---- import.c

static inline bool sy_import_ok(const sy_importer *im) { return !sy_module_failed(im->module); }
#define SY_IMPORT_FAIL(im, code, ...) sy_module_fail((im)->module, sy_errorf((code), __VA_ARGS__))
// True if the condition holds and nothing has failed.
#define SY_SITE_NEED(site, condition, ...) \
  ((condition) ? sy_import_ok((site)->im) : (SY_IMPORT_FAIL((site)->im, SY_INVALID, __VA_ARGS__), false))

// Counts work, in units of about one op, against SY_MAX_IMPORT. False after any failure.
bool sy_import_charge(sy_importer *im, int64_t work);
void *sy_import_zalloc(sy_importer *im, int64_t count, size_t size); // lasts through the import; NULL on failure
sy_span sy_import_name(const sy_source_op *op);                      // as a handler has it
// Adds the region's ops to the function of the present scope, and gives what it returns. None on failure.
sy_values sy_import_inline(sy_importer *im, const sy_source_region *region, sy_values args);
void sy_site_return(sy_site *site, int count, sy_node *const *results);
void sy_import_identity(sy_site *site); // the handler of ops that return their operands
static inline const sy_type *sy_site_type(const sy_site *site, int result) { return &site->types[result]->tensor; }
static inline sy_ints sy_site_dims(const sy_site *site, int result) {
  return (sy_ints){sy_site_type(site, result)->rank, sy_site_type(site, result)->dims};
}

// ---- scope.c

typedef struct sy_leaves {
  int count;
  const sy_source_type **at;
} sy_leaves;

sy_leaves sy_import_leaves(sy_importer *im, int count, const sy_source_value *values);     // the tensors in their types
void sy_import_bind(sy_importer *im, int count, sy_source_value *values, sy_values nodes); // and checks their types
sy_values sy_import_operands(sy_importer *im, const sy_source_op *op); // as values of the present scope
// Builds a region into `func`, which has not returned yet, and gives its results. `closure` may be NULL.
sy_values sy_import_region(sy_importer *im, const sy_source_region *region, sy_func *func, sy_closure *closure);
// Gives the function those of the closure's first `count` values that it lacks as parameters.
void sy_import_take(sy_importer *im, sy_func *func, int own_params, const sy_closure *closure, int count);
const sy_func *sy_import_closed(sy_importer *im, const sy_source_region *region); // a function that has returned

// ---- control.c

void sy_import_symbols(sy_importer *im);
const sy_source_op *sy_import_symbol(sy_importer *im, sy_span name); // an op of the module; NULL on failure
const sy_func *sy_import_function(sy_importer *im, sy_span name);    // made once; NULL on failure
void sy_import_main(sy_importer *im);
static inline sy_node *sy_import_token(sy_func *func) { return sy_splat(func, SY_BOOL, SY_INTS(0), 0); }
// A node must have a result, so a region that gives none returns a token.
void sy_import_return(sy_func *func, sy_values results);

// ---- key.c. An attribute of the wrong kind is a failure, and gives what an absent one does.

const sy_source_attr *sy_site_attr(const sy_site *site, const char *name, sy_attr_kind kind); // NULL when absent
int64_t sy_site_int(const sy_site *site, const char *name, int64_t absent);
sy_span sy_site_string(const sy_site *site, const char *name);
sy_ints sy_site_ints(const sy_site *site, const char *name);
// The key for sy_intern of the site as this op: its operands, attributes, region and first result's type.
sy_node sy_site_key(const sy_site *site, sy_op op);
void sy_site_intern(sy_site *site, const sy_node *key); // and returns its results

// ---- shardy.c

void sy_import_constraint(sy_site *site);
void sy_import_manual(sy_site *site);
void sy_import_sharding(sy_importer *im, const sy_source_attr *attr, const sy_node *value, sy_sharding *out);

// ---- devices.c

// The donations and shardings of main, once it is built, and the module's own attributes.
void sy_import_placement(sy_importer *im, const sy_source_op *main_op);

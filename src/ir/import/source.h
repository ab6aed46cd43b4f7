// A program as MLIR has it: ops by name, with their operands, result types, attributes and regions. The readers of
// text and of bytecode only decode this tree, and sy_import alone knows what an op means.
//
// The tree may lie in any memory that lasts through sy_import, and may point into the program's bytes. Types and
// attributes may be shared. No pointer in it is NULL unless its comment says so.
#pragma once

#include "ir/core/ir.h"

// Going past one of these is an error.
enum {
  SY_MAX_PROGRAM = 1 << 30, // bytes
  SY_MAX_DEPTH = 64,        // of regions, of attributes, and of tuples
  SY_MAX_CALLS = 256,       // calls and regions within each other
  // The work of an import, with calls inlined: 1 for each op of the source, for each node that it becomes, and for
  // every SY_BYTES_PER_OP of a constant.
  SY_MAX_IMPORT = 1 << 21,
  SY_BYTES_PER_OP = 1024,
};

typedef struct sy_span {
  const char *text;
  int length;
} sy_span;

#define SY_SPAN(literal) ((sy_span){(literal), (int)sizeof(literal) - 1})
// Arguments for "%.*s" in a message.
#define SY_SHOW(span) ((span).length < 60 ? (span).length : 60), (span).text

static inline sy_span sy_span_of(const char *text) { return (sy_span){text, (int)strlen(text)}; }

static inline bool sy_span_is(sy_span span, const char *text) {
  return strlen(text) == (size_t)span.length && (!span.length || memcmp(text, span.text, (size_t)span.length) == 0);
}

typedef enum sy_source_kind {
  SY_SOURCE_OTHER, // anything that we do not take: an error only for the op that has it, which shows `name`
  SY_SOURCE_TENSOR,
  SY_SOURCE_TOKEN,
  SY_SOURCE_TUPLE,
} sy_source_kind;

typedef struct sy_source_type {
  sy_source_kind kind;
  sy_span name;                   // OTHER
  sy_type tensor;                 // TENSOR
  const struct sy_narrow *narrow; // TENSOR: NULL, or the element type that tensor.dtype stands in for
  int nmembers;                   // TUPLE
  const struct sy_source_type *const *members;
} sy_source_type;

// The type of a tensor whose element type MLIR spells `element`: "f32", "ui4", "complex<f64>". It is OTHER for an
// unknown element type, a negative (dynamic) size, or an array past our limits, in which case `dims` may be cut short.
sy_source_type sy_source_tensor(sy_span element, int64_t rank, const int64_t *dims);

typedef enum sy_attr_kind {
  SY_ATTR_OTHER,   // a unit, a type, or whatever the reader passed over; `text` may say what it was
  SY_ATTR_INTEGER, // also a bool
  SY_ATTR_FLOAT,
  SY_ATTR_STRING, // also a symbol, without its @, and an enum's word: "LT", "HIGHEST", "THREE_FRY"
  SY_ATTR_DENSE,
  SY_ATTR_LIST, // a list of integers may be this or DENSE
  SY_ATTR_DICTIONARY,
} sy_attr_kind;

typedef struct sy_source_attr sy_source_attr;

typedef struct sy_source_entry {
  sy_span name; // empty in a LIST
  const sy_source_attr *value;
} sy_source_entry;

typedef struct sy_source_entries {
  int count;
  const sy_source_entry *at;
} sy_source_entries;

struct sy_source_attr {
  sy_attr_kind kind;
  bool splat; // DENSE, as in sy_node
  int64_t integer;
  double real;
  sy_span text;               // STRING, OTHER
  sy_source_entries entries;  // LIST, DICTIONARY
  const sy_source_type *type; // DENSE
  const void *data;           // DENSE: elements of type->tensor.dtype, at any alignment
};

// Makes a DENSE attribute of the bytes that MLIR stores: every element or just one, and bools as bytes or packed. It
// points into `raw` where it can, and otherwise into the arena. For a type that is no TENSOR it is OTHER.
sy_error *sy_source_dense(sy_arena *arena, const sy_source_type *type, const void *raw, size_t bytes,
                          sy_source_attr *out);

const sy_source_attr *sy_source_find(sy_source_entries entries, const char *name); // NULL when absent

// An op's result or a region's parameter. A reader sets the type and zeroes the rest.
typedef struct sy_source_value {
  const sy_source_type *type;
  int count; // the importer's: what the value stands for at present
  sy_node *const *nodes;
} sy_source_value;

typedef struct sy_source_op sy_source_op;

// One block. Its last op is the return.
typedef struct sy_source_region {
  int nparams;
  sy_source_value *params;
  const sy_source_op *first; // NULL if it has no op
} sy_source_region;

// Attributes, inherent or not, are one flat list under VHLO's names, with or without the defaults: the fields of
// dimension numbers, `channel_id` and a dot's algorithm stand by themselves. `function_type` is not needed.
struct sy_source_op {
  sy_span name;             // as written: "stablehlo.add", "vhlo.add_v1", "func.call", "sdy.mesh"
  const sy_source_op *next; // in its region, or NULL
  int line;                 // of the text, or 0
  int nargs, nresults, nregions;
  sy_source_value *const *args; // the importer checks that each is defined by then
  sy_source_value *results;
  const sy_source_region *regions;
  sy_source_entries attrs;
};

// Builds the function "main" of a builtin.module op, with its calls inlined. It writes to the tree's values. A
// Pallas kernel for a TPU is an error, unless `keeps_kernels` asks for it as a custom call.
sy_error *sy_import(const sy_source_op *module_op, bool keeps_kernels, sy_module **out);
